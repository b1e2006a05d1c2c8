"""Shows how mxgluon and PyTorch scale from one thread to all, in about two minutes and with no network."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace

from benchmarks import options, report
from benchmarks.engines import OURS
from benchmarks.race import Result, race

WORKLOADS = ["resnet50-b1", "mobilenetv2-b1", "bert-base-s128", "train-resnet18"]
ENGINES = [OURS, "pytorch"]
# Each count starts its processes anew, so their number sets the length of a run.
MOST_COUNTS = 4


def thread_counts(most: int) -> list[int]:
    """One, `most`, and powers of two that are evenly spread between them."""
    doublings = (most - 1).bit_length()
    powers = (round(doublings * step / (MOST_COUNTS - 1)) for step in range(MOST_COUNTS))
    return sorted({min(2**power, most) for power in powers})


def _cells(row: dict[str, Result], alone: dict[str, Result]) -> list[str]:
    cells = []
    for engine, result in row.items():
        timed = result.status == alone[engine].status == "ok"
        gain = f"{alone[engine].median / result.median:.2f}×" if timed else ""
        cells += [report.cell(result, lambda result: result.median * 1e3), gain]
    return [*cells, report.speedup(row)]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.threads", description=__doc__)
    options.add_to(parser, WORKLOADS, ENGINES, bursts=2, seconds=0.3)
    chosen = parser.parse_args(arguments)
    settings = options.settings(parser, chosen)
    titles = [text for engine in chosen.engines for text in (f"{report.TITLES[engine]}, ms", "gain")]
    rows, failed = [["workload", "threads", *titles, "against the peer"]], False
    for workload in chosen.workloads:
        results = {}
        for threads in thread_counts(settings.threads):
            print(f"{workload} on {threads} ...", file=sys.stderr, flush=True)
            results[threads] = race(workload, replace(settings, threads=threads))
            rows.append([workload, str(threads), *_cells(results[threads], results[1])])
            failed |= any(result.failed for result in results[threads].values())
    print(f"{report.machine(settings)}. A gain is over the same engine on one thread.\n")
    print(report.aligned(rows))
    return failed


if __name__ == "__main__":
    sys.exit(main())
