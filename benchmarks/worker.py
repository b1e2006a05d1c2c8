"""One engine on one workload: ``worker ENGINE WORKLOAD FOLDER THREADS``.

It checks its outputs, warms up and reports. Then it answers each duration on its input with a burst of that
length. Reports are lines of JSON.
"""

from __future__ import annotations

import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.engines import LOADERS, Case
from benchmarks.pipes import reporter
from benchmarks.timing import burst
from benchmarks.workloads import TOLERANCES, WORKLOADS

# Rounding flips a few ReLUs, so training drifts further than one forward pass does.
LEARNING_TOLERANCE = 0.03
WARM_UP_SECONDS = 0.3
# Shorter calls are timed in groups, so that the clock's own cost does not show.
SAMPLE_SECONDS = 2e-4


def deviations(outputs: np.ndarray, expected: np.ndarray, precision: str = "float32") -> tuple[float, float]:
    """The relative errors of the first step's output, and of the change that later steps make to it."""
    first = np.abs(outputs[0] - expected[0]).max() / np.abs(expected[0]).max()
    if len(expected) == 1:
        return first, 0.0
    # The change alone: the outputs themselves would agree even if nothing were learnt.
    change = expected[-1] - expected[0]
    error = outputs[-1] - outputs[0] - change
    if precision == "bfloat16":
        # Rounding moves the outputs by half as much as these few steps do, under PyTorch's autocast too. It
        # points every way, so only the error along the expected change counts.
        return first, abs(np.vdot(error, change) / np.vdot(change, change))
    return first, np.linalg.norm(error) / np.linalg.norm(change)


def disagreement(outputs: np.ndarray, expected: np.ndarray, precision: str = "float32") -> str | None:
    """How the outputs of successive steps differ from PyTorch's, if they do."""
    if outputs.shape != expected.shape:
        return f"its output has the shape {outputs.shape[1:]}, not {expected.shape[1:]}"
    first, learnt = deviations(outputs, expected, precision)
    if not first <= TOLERANCES[precision]:
        return f"its output is off by {first:.1e} of the largest"
    if not learnt <= LEARNING_TOLERANCE:
        return f"what it learns in {len(expected) - 1} steps is off by {learnt:.1%}"
    return None


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def serve(engine: str, case: Case, report: Callable[..., None]) -> None:
    try:
        runner = LOADERS[engine](case)
    except NotImplementedError as reason:
        return report(status="not run", reason=str(reason))
    outputs = [np.array(runner.to_numpy(runner.step()))]
    first_result = time.perf_counter() - runner.started
    expected = case.array("expected")
    outputs += [np.array(runner.to_numpy(runner.step())) for _ in expected[1:]]
    if reason := disagreement(np.stack(outputs), expected, case.workload.precision):
        return report(status="disagrees", reason=reason)
    group = max(1, round(SAMPLE_SECONDS / min(burst(runner.step, WARM_UP_SECONDS, 1))))
    report(status="ok", version=runner.version, first_result=first_result)
    for line in sys.stdin:
        report(samples=burst(runner.step, float(line), group), peak_megabytes=peak_megabytes())


def main(engine: str, workload: str, folder: str, threads: str) -> None:
    with reporter() as report:
        serve(engine, Case(WORKLOADS[workload], Path(folder), int(threads)), report)


if __name__ == "__main__":
    main(*sys.argv[1:])
