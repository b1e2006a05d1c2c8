"""Races PyTorch on a GPU, within a time limit: ``python -m benchmarks.gpu``.

Each row is printed and saved as soon as it is measured. All rows against eager PyTorch come first, and
`torch.compile(mode="reduce-overhead")` gets the time that is left.
"""

from __future__ import annotations

import argparse
import itertools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.pipes import Connection
from benchmarks.worker import deviations
from benchmarks.workloads import GPU_WORKLOADS, REHEARSALS

Case = tuple[str, str]  # a workload and a precision
# How far a first output may be from eager PyTorch's, relative to its largest magnitude, and how far the
# change that training makes to it may be, relative to its norm.
TOLERANCES = {"float32": (1e-4, 0.05), "tf32": (3e-2, 0.3), "float16": (5e-2, 0.5), "bfloat16": (0.3, 0.9)}
# So many workers import their libraries and draw their weights while another has the GPU.
AHEAD = 4


class Worker:
    """One engine on one case. It leaves the GPU alone until it is started."""

    def __init__(self, engine: str, case: Case, folder: Path, options: argparse.Namespace) -> None:
        self.outputs, self._options = folder / f"{'-'.join(case)}-{engine}.npy", options
        self.samples: list[float] = []
        self.failure, self._stack = "", ExitStack()
        command = [sys.executable, "-m", "benchmarks.gpu_worker", engine, *case, self.outputs]
        command += ["--emulated"] * options.emulated
        self._connection = Connection(command, {"OMP_NUM_THREADS": "1", **os.environ}, self._stack)

    def ask(self, request: object) -> dict:
        if self.failure:
            return {}
        report = self._connection.ask(request, self._patience())
        self.failure = report.get("reason", "")
        self.samples += report.get("samples", [])
        return report

    def profile(self) -> str:
        """It comes last, so its failure does not count against the times."""
        if self.failure:
            return self.failure
        report = self._connection.ask("profile", self._patience())
        return report.get("profile") or report["reason"]

    def _patience(self) -> float:
        return min(self._options.patience, seconds_left(self._options))

    def messages(self) -> list[str]:
        """What mxgluon said of libraries that gave way to generated kernels."""
        return [line for line in self._connection.log().splitlines() if "generated kernel" in line]

    @property
    def milliseconds(self) -> float:
        return statistics.median(self.samples) * 1e3

    def close(self) -> None:
        self._stack.close()


def seconds_left(options: argparse.Namespace) -> float:
    return max(options.started + options.limit - time.time(), 0)


class Race:
    def __init__(self, options: argparse.Namespace, stack: ExitStack) -> None:
        self.options, self._stack = options, stack
        self.cases = [(name, precision) for precision in options.precisions for name in options.workloads]
        self.measured: dict[Case, tuple[Worker, Worker]] = {}  # ours, and eager PyTorch's
        self.is_sound = True
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        options.output.mkdir(parents=True, exist_ok=True)
        self._results = stack.enter_context(open(options.output / "results.md", "w", encoding="utf-8"))
        for name in options.workloads:
            (options.output / f"{name}.txt").unlink(missing_ok=True)

    def tell(self, text: str) -> None:
        for file in sys.stdout, self._results:
            print(text, file=file, flush=True)

    def _heats(self, cases: Sequence[Case], *engines: str) -> Iterator[tuple[Case, list[Worker]]]:
        """The workers of each case, for as long as there is time."""
        jobs, waiting = iter(itertools.product(cases, engines)), []
        for index, case in enumerate(cases):
            if not seconds_left(self.options):
                return self.tell("\nNo time was left for " + ", ".join(map(" in ".join, cases[index:])) + ".")
            ahead = 0 if self.options.emulated else AHEAD
            for later, engine in itertools.islice(jobs, len(engines) + ahead - len(waiting)):
                waiting.append(Worker(engine, later, self._folder, self.options))
                self._stack.callback(waiting[-1].close)
            workers, waiting = waiting[: len(engines)], waiting[len(engines) :]
            yield case, workers
            for worker in workers:
                worker.close()

    def _time(self, workers: Sequence[Worker]) -> None:
        for _, worker in itertools.product(range(self.options.bursts), workers):
            worker.ask(self.options.seconds)

    def _heading(self, title: str, peer: str) -> None:
        self.tell(
            f"{title}\n\n| workload | precision | mxgluon | {peer} | speed-up | differs by | at second |"
        )
        self.tell("|---|---|--:|--:|--:|---|--:|")

    def _row(self, case: Case, ours: Worker, peer: Worker, checked: Worker, eager: Worker) -> None:
        """The outputs of `checked` must be those of eager PyTorch."""
        cells = [worker.failure or f"{worker.milliseconds:.3g}" for worker in (ours, peer)] + ["", ""]
        if not (ours.failure or peer.failure):
            got, want = np.load(checked.outputs), np.load(eager.outputs)
            errors = deviations(got, want, case[1])[: len(want)]
            agrees = all(error <= allowed for error, allowed in zip(errors, TOLERANCES[case[1]]))
            cells[2] = f"{peer.milliseconds / ours.milliseconds:.2f}×" if agrees else "disagrees"
            cells[3] = ", ".join(f"{error:.0e}" for error in errors)
            self.is_sound &= agrees
        self.tell(f"| {' | '.join([*case, *cells])} | {time.time() - self.options.started:.0f} |")

    def against_eager(self) -> None:
        messages: dict[str, None] = {}
        for case, (ours, eager) in self._heats(self.cases, "mxgluon", "eager"):
            machine = {**ours.ask("start"), **eager.ask("start")}
            if case == self.cases[0]:
                self._heading(
                    f"Median ms on {machine.get('device')}, PyTorch {machine.get('torch')}", "eager"
                )
            self._time([ours, eager])
            self._row(case, ours, eager, ours, eager)
            if not (ours.failure or eager.failure):
                self.measured[case] = ours, eager
            messages |= dict.fromkeys(ours.messages())
            with open(self.options.output / f"{case[0]}.txt", "a", encoding="utf-8") as file:
                print(f"# {' in '.join(case)}", *ours.messages(), ours.profile(), sep="\n\n", file=file)
        self.is_sound &= len(self.measured) == len(self.cases)
        for message in messages:
            self.tell(f"\n{message}")

    def against_compiled(self) -> None:
        """A compilation that fails or takes too long costs only its row."""
        self._heading("\nThe same times of mxgluon, against torch.compile", "compiled")
        for case, (compiled,) in self._heats([*self.measured], "compiled"):
            compiled.ask("start")
            self._time([compiled])
            ours, eager = self.measured[case]
            self._row(case, ours, compiled, compiled, eager)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    listed = {"type": lambda text: list(dict.fromkeys(text.split(",")))}
    parser.add_argument(
        "-w", "--workloads", default=",".join(REHEARSALS), help=", ".join(GPU_WORKLOADS), **listed
    )
    parser.add_argument(
        "-p", "--precisions", default="float32,bfloat16,tf32", help=", ".join(TOLERANCES), **listed
    )
    parser.add_argument("--bursts", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=0.2, help="the length of a burst")
    parser.add_argument("--limit", type=float, default=470, help="seconds for the whole run")
    parser.add_argument(
        "--patience", type=float, default=100, help="seconds for one engine to start a workload"
    )
    parser.add_argument(
        "--started", type=float, default=time.time(), help="the Unix time that the limit runs from"
    )
    parser.add_argument(
        "--output", type=Path, default=Path("build/gpu/results"), help="for the table and profiles"
    )
    parser.add_argument("--emulated", action="store_true", help="rehearse with tiny models and no GPU")
    options = parser.parse_args(arguments)
    known = REHEARSALS if options.emulated else GPU_WORKLOADS
    if unknown := {*options.workloads}.difference(known) | {*options.precisions}.difference(TOLERANCES):
        parser.error(f"unknown workloads or precisions: {', '.join(sorted(unknown))}")
    if options.bursts < 1:
        parser.error("expected at least one burst")

    with ExitStack() as stack:
        race = Race(options, stack)
        race.against_eager()
        race.against_compiled()
    print(f"\nThis table and each workload's profile are in {options.output}.")
    return not race.is_sound


if __name__ == "__main__":
    sys.exit(main())
