"""MXNet's calls, which share one session."""

from __future__ import annotations

import atexit
import json
import numbers
import os
import threading
import warnings

from .._core.errors import MXNetError
from .._core.formats.files.atomic import Path
from .._core.ops.arguments import choice
from . import _report
from ._session import Session, run
from ._trace import write_trace


class _Control:
    def __init__(self) -> None:
        self.session = Session()
        self.filename: Path = "profile.json"
        self.period: float | None = None  # of continuous dumps
        self.stopped: threading.Event | None = None  # None unless it runs or is paused
        self.owner = os.getpid()
        self.paused: Session | None = None
        self.dumped = False  # whether the events are those of a finished trace
        self.writing = threading.Lock()

    def record(self, active: bool) -> None:
        self.session.open = active
        if active or Session.running is self.session:
            run(self.session if active else None)

    def start(self) -> None:
        if self.stopped is None:
            self.session.forget(totals=False, events=self.dumped)
            self.dumped = False
            self.stopped, self.owner = threading.Event(), os.getpid()
            if self.period is not None:
                threading.Thread(
                    target=self._keep_writing, args=(self.stopped, self.period), daemon=True
                ).start()
        self.record(True)

    def stop(self) -> None:
        self.record(False)
        stopped, self.stopped = self.stopped, None
        if stopped is not None:
            stopped.set()

    def write(self) -> None:
        with self.writing:
            write_trace(self.session, self.filename)

    def _keep_writing(self, stopped: threading.Event, period: float) -> None:
        while not stopped.wait(period):
            with self.writing:
                if not stopped.is_set():
                    write_trace(self.session, self.filename)


_control = _Control()


@atexit.register
def _dump_if_running() -> None:
    if _control.stopped is not None and _control.owner == os.getpid():
        dump()


def _require_worker(profile_process: str) -> None:
    if profile_process == "server":
        raise MXNetError("there are no parameter servers to profile; each process profiles itself")
    choice("profile_process", profile_process, ["worker"])


def set_config(
    *,
    filename: Path = "profile.json",
    profile_all: bool = False,
    profile_symbolic: bool = True,
    profile_imperative: bool = True,
    profile_memory: bool = True,
    profile_api: bool = True,
    continuous_dump: bool = False,
    dump_period: float = 30.0,
    aggregate_stats: bool = False,
    profile_process: str = "worker",
    gpu_memory_profile_filename_prefix: str = "",
) -> None:
    """Chooses what is recorded, and the file of the trace.

    `profile_imperative` is for eager operators, `profile_symbolic` for compiled programs, and `profile_all`
    overrides both and `profile_memory`. From the next start on, `continuous_dump` writes the file every
    `dump_period` seconds and on stopping. Totals are always kept and there is no C API, so `aggregate_stats`
    and `profile_api` change nothing. Nor does the prefix: a GPU's memory is in the trace, not in a file of
    its own.
    """
    _require_worker(profile_process)
    if not isinstance(filename, (str, os.PathLike)) or not os.fspath(filename):
        raise TypeError(f"expected a path for filename, but got {filename!r}")
    if not isinstance(dump_period, numbers.Real) or not 0 < dump_period < threading.TIMEOUT_MAX:
        raise ValueError(f"expected a positive number of seconds for dump_period, but got {dump_period!r}")
    _control.filename, _control.period = filename, float(dump_period) if continuous_dump else None
    eager, compiled, memory = (
        bool(profile_all or x) for x in (profile_imperative, profile_symbolic, profile_memory)
    )
    _control.session.records = eager, compiled, memory
    if Session.running is _control.session:
        run(_control.session)


def set_state(state: str = "stop", profile_process: str = "worker") -> None:
    """Starts recording with "run", and ends it with "stop". What was recorded is kept."""
    choice("state", state, ["run", "stop"])
    _require_worker(profile_process)
    if state == "run":
        return _control.start()
    was_running = _control.stopped is not None
    _control.stop()
    if was_running and _control.period is not None:
        _control.write()


def start() -> None:
    """The same as `set_state("run")`."""
    set_state("run")


def stop() -> None:
    """The same as `set_state("stop")`."""
    set_state("stop")


def pause(profile_process: str = "worker") -> None:
    """Records nothing until `resume`, also inside `profile`."""
    _require_worker(profile_process)
    _control.paused = Session.running or _control.paused
    if Session.running is _control.session:
        _control.session.open = False
    run(None)


def resume(profile_process: str = "worker") -> None:
    """Ends a `pause`. A profiler that is stopped stays so."""
    _require_worker(profile_process)
    paused, _control.paused = _control.paused, None
    if paused is _control.session and _control.stopped is not None:
        _control.record(True)
    elif paused is not None and paused.open:
        run(paused)


def dump(finished: bool = True, profile_process: str = "worker") -> None:
    """Writes the trace. If `finished`, it also stops the profiler, and the next trace starts afresh."""
    _require_worker(profile_process)
    if finished:
        _control.stop()
    _control.write()
    _control.dumped = finished


def dumps(reset: bool = False, format: str = "table", sort_by: str = "total", ascending: bool = False) -> str:
    """The totals so far as a "table" or as "json": by operator as in MXNet, and then by block and by kernel.

    MXNet's part is sorted by "total", "avg", "min", "max" or "count". With `reset` the totals start again.
    """
    choice("format", format, ["table", "json"])
    choice("sort_by", sort_by, _report.SORT_KEYS)
    session = _control.session
    sites = _report.sites_of(session)
    found = _report.statistics(session, sites, sort_by, ascending)
    if reset:
        session.forget(totals=True, events=False)
    if format == "table":
        return f"{_report.statistics_table(found)}\n\n{_report.tables(sites, None)}\n"
    found.update(Blocks=_report.rows_by(sites, "block"), Kernels=_report.rows_by(sites, "kernel"))
    return json.dumps({**found, "Notes": _report.notes(sites)}, indent=4)


def _deprecated(old: str, new: str) -> None:
    warnings.warn(f"profiler.{old} is deprecated; use profiler.{new}", stacklevel=3)


def profiler_set_config(mode: str = "symbolic", filename: Path = "profile.json") -> None:
    """An older form of `set_config`, with the mode "symbolic" or "all"."""
    _deprecated("profiler_set_config", "set_config")
    choice("mode", mode, ["symbolic", "all"])
    set_config(filename=filename, profile_imperative=False, profile_memory=False, profile_all=mode == "all")


def profiler_set_state(state: str = "stop") -> None:
    """An older name of `set_state`."""
    _deprecated("profiler_set_state", "set_state")
    set_state(state)


def dump_profile() -> None:
    """An older name of `dump`."""
    _deprecated("dump_profile", "dump")
    dump()
