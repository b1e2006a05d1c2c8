"""This process's place in an MPI job, and what keeps the job from hanging.

MPI pairs collective calls by their order alone, so ranks that take different paths wait for ever or mix up
their data. Hence every exchange starts with a *meeting*, in which each rank says what it is about to do, and
a rank that ends goes to meetings until all have ended.
"""

from __future__ import annotations

import atexit
import contextlib
import math
import os
import pickle
import signal
import sys
import time
from collections import Counter
from typing import Any

import numpy

from ... import _native
from ..errors import MXNetError
from ..extras import require

# Where launchers put the number of ranks. One may start another, as `mpiexec` does under Slurm, and then the
# first here is the inner one. A batch script has `SLURM_NTASKS` too, but is one process.
_SIZE_VARIABLES = (
    "PMI_SIZE",  # MPICH's, and those derived from it
    "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "DMLC_NUM_WORKER",  # MXNet's launch.py
    "WORLD_SIZE",  # torchrun, and the operators of Kubernetes
    "JSM_NAMESPACE_SIZE",  # LSF's jsrun
    "FLUX_JOB_SIZE",
    "SLURM_STEP_NUM_TASKS",  # srun
)
# Launchers that give no size still give this process's number, which proves the ranks before it.
_RANK_VARIABLES = ("PMIX_RANK", "PMI_RANK", "PALS_RANKID", "ALPS_APP_PE", "SLURM_PROCID")
# After a failure, the other ranks have this long to finish, say, a checkpoint.
GRACE_SECONDS = 10
# A rank that has waited this long for another stops spinning, and leaves the core to it.
_SPIN_SECONDS = 0.05

# What a rank does when the others have come to a meeting for something else.
_INSISTS, _YIELDS, _HAS_ENDED = range(3)


class RankError(MXNetError):
    """The ranks of a job disagree, or one of them has ended."""


def _are_independent() -> bool:
    return os.environ.get("MXGLUON_INDEPENDENT_RANKS", "0") not in ("", "0")


def _announced() -> tuple[int, str]:
    """At least how many ranks were launched, and the variable that says so."""
    for name in () if _are_independent() else (*_SIZE_VARIABLES, *_RANK_VARIABLES):
        if (text := os.environ.get(name, "")).isdecimal() and (name != "WORLD_SIZE" or "RANK" in os.environ):
            return max(int(text) + (name in _RANK_VARIABLES), 1), f"{name}={text}"
    return 1, ""


def _share_of_threads(own: set[int], on_host: list[set[int]], allowed: int) -> int:
    """A rank's threads, from the cores that it and each rank of its host may run on.

    `allowed` is what it would take alone. If that is fewer than its cores, the limit is a quota for all
    ranks.
    """
    if allowed < len(own):
        allowed //= len(on_host)
    sharers = Counter(core for cores in on_host for core in cores)
    return max(1, min(allowed, len(own) // max(sharers[core] for core in own)))


def _start_mpi() -> Any:
    """The first call returns when all ranks have made it."""
    try:
        return require("mpi4py.MPI")
    except RuntimeError as error:
        raise ImportError("mpi4py found no MPI library: `pip install mpich` supplies one") from error


class Job:
    """The ranks of `MPI.COMM_WORLD`. All of them make the same calls in the same order, from one thread."""

    joined: Job | None = None
    was_taken_for_one = False  # by `expected_size`, before any had joined
    threads_are_chosen = False  # by `set_num_threads`

    def __init__(self, patience: float = math.inf) -> None:
        """Once all ranks have started MPI, it waits `patience` seconds for them to come here."""
        self.mpi = _start_mpi()
        world = self.mpi.COMM_WORLD
        self.rank: int = world.Get_rank()
        self.size: int = world.Get_size()
        announced, variable = _announced()
        if self.size < announced:
            seen = "this one alone" if self.size == 1 else f"only {self.size}"
            raise RankError(
                f"expected the {announced} ranks that were launched ({variable}), but MPI sees {seen}. Start "
                "the job with the mpiexec of the MPI library that mpi4py loads, or with srun and the --mpi "
                "that it needs. If the processes are separate runs, set MXGLUON_INDEPENDENT_RANKS=1."
            )
        # The program's own messages never mix with ours, nor a failed rank's meeting with the others' data.
        (self._meetings, request), deadline = world.Idup(), time.monotonic() + patience
        while not request.Test():
            if time.monotonic() > deadline:
                raise RankError(f"rank {self.rank} has waited {patience} s for the others to connect")
            time.sleep(0.0005)
        self.data = self._meetings.Dup()
        self._process = os.getpid()
        self._divide_threads()

    def _divide_threads(self) -> None:
        host = self.data.Split_type(self.mpi.COMM_TYPE_SHARED)
        own = os.sched_getaffinity(0) if sys.platform == "linux" else set(range(os.cpu_count() or 1))
        on_host = host.allgather(own)
        host.Free()
        self._is_crowded = len(on_host) > len(set().union(*on_host))
        if not (Job.threads_are_chosen or os.environ.get("OMP_NUM_THREADS")):
            _native.set_num_threads(_share_of_threads(own, on_host, _native.num_threads()))

    def wait(self, request: Any, patient: bool = False) -> None:
        """Completes a request. MPI only promises progress during its calls, so data is polled with no sleep.

        A yield can cost a whole time slice, which pays only if the awaited rank needs this core.
        """
        start = time.monotonic()
        while not request.Test():
            if patient and time.monotonic() - start > _SPIN_SECONDS:
                time.sleep(0.0005)
            elif self._is_crowded:
                os.sched_yield()

    def _meet(self, manner: int, doing: str, note: Any) -> list[tuple[int, str, Any]]:
        """What each rank brought. When all bring the same, that costs one reduction of 16 bytes."""
        import hashlib  # Only here, since it loads OpenSSL.

        if os.getpid() != self._process:
            raise RankError(f"{doing} needs all ranks, but was called in a process that one of them forked")
        own = manner, doing, note
        digest = int.from_bytes(hashlib.blake2b(pickle.dumps(own), digest_size=7).digest(), "little")
        extremes = numpy.array([digest, -digest], numpy.int64)
        self.wait(self._meetings.Iallreduce(self.mpi.IN_PLACE, extremes, self.mpi.MAX), patient=True)
        return [own] * self.size if extremes[0] == -extremes[1] else self._meetings.allgather(own)

    def gather(self, doing: str, note: Any = None) -> list[Any]:
        """Each rank's `note`, a small value. It is an error if a rank is `doing` something else."""
        while True:
            brought = self._meet(_INSISTS, doing, note)
            for rank, (manner, other, _) in enumerate(brought):
                if manner == _HAS_ENDED:
                    raise RankError(f"rank {rank} {other}, while rank {self.rank} waits for it in {doing}")
            for rank, (manner, other, _) in enumerate(brought):
                if manner == _INSISTS and other != doing:
                    raise RankError(
                        f"expected all ranks to make the same calls, but rank {self.rank} is in {doing} and "
                        f"rank {rank} in {other}. Do they run the same model, for the same number of steps?"
                    )
            if all(manner == _INSISTS for manner, _, _ in brought):
                return [note for _, _, note in brought]

    def agree(self, doing: str, what: str, value: Any) -> None:
        """Raises on every rank unless all have the same `value`, which the message calls `what`."""
        check_same(what, self.gather(doing, value))

    def coincide(self, doing: str, note: Any) -> bool:
        """Whether all ranks are `doing` this next, with the same note.

        If not, the others wait for this one.
        """
        brought = self._meet(_YIELDS, doing, note)
        return all(other == brought[0] for other in brought)

    def leave(self, how: str) -> None:
        """Tells each rank that comes for an exchange `how` this one ended, until all have ended."""
        while any(manner != _HAS_ENDED for manner, _, _ in self._meet(_HAS_ENDED, how, None)):
            pass


def check_same(what: str, values: list[Any]) -> None:
    """Takes the value of each rank."""
    for rank, value in enumerate(values):
        if value != values[0]:
            raise RankError(
                f"expected the same {what} on all ranks, but rank 0 has {values[0]} "
                f"and rank {rank} has {value}"
            )


def join() -> Job:
    """The job, which the first call starts MPI for. With no launcher, it has one rank."""
    if Job.joined is None:
        Job.joined = Job()
        if Job.joined.size > 1:
            _Ending.watch()
    if Job.was_taken_for_one and Job.joined.size > 1:
        raise RankError(
            f"the job has {Job.joined.size} ranks, but its launcher did not say so, and a ShardSampler or a "
            "SyncBatchNorm has already worked as if there were one. Call mx.kv.create('mpi') before those."
        )
    return Job.joined


def expected_size() -> int:
    """The number of ranks, as far as it is known without starting MPI."""
    if Job.joined is not None:
        return Job.joined.size
    if _are_independent():
        return 1
    mpi = sys.modules.get("mpi4py.MPI")  # The program may have started it.
    started = mpi.COMM_WORLD.Get_size() if mpi and mpi.Is_initialized() and not mpi.Is_finalized() else 1
    size = max(started, _announced()[0])
    Job.was_taken_for_one |= size == 1
    return size


class _Ending:
    """Makes the end of this process known to the other ranks, also if it comes before `join`."""

    process: int | None = None
    is_announced = False

    @classmethod
    def watch(cls) -> None:
        if cls.process is not None:
            return
        cls.process, report = os.getpid(), sys.excepthook

        def on_error(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
            try:
                report(kind, error, traceback)
            finally:
                if os.getpid() == cls.process and not hasattr(sys, "ps1"):
                    cls.announce(f"failed with {kind.__name__}: {error}", has_failed=True)

        sys.excepthook = on_error
        atexit.register(cls.announce, "has exited")

    @classmethod
    def announce(cls, how: str, has_failed: bool = False) -> None:
        if os.getpid() != cls.process or cls.is_announced:
            return
        cls.is_announced = True
        for stream in sys.stdout, sys.stderr:
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()
        # Where MPI is missing or does not fit the launcher, no other rank can be waiting for this one.
        with contextlib.suppress(ImportError, RankError):
            # Ranks that never use MPI start it as they end, so until then nothing disturbs them.
            mpi = _start_mpi()
            if mpi.Is_finalized() or not mpi.Is_initialized():
                return
            if has_failed:
                # A signal ends the process even inside MPI, and the launcher then ends the others.
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(GRACE_SECONDS)
            # A program that uses MPI by itself may have ranks without mxgluon, which never come.
            (Job.joined or Job(math.inf if has_failed else GRACE_SECONDS)).leave(how)


# MPICH's launcher, which sets this variable, does not notice a rank that ends while the others wait for it in
# `MPI_Init`. It makes each rank the leader of a process group. Their children inherit only the variables.
if "MPI_LOCALNRANKS" in os.environ and _announced()[0] > 1 and os.getpgrp() == os.getpid():
    _Ending.watch()
