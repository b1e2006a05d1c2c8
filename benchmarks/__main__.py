"""Races mxgluon against its peers. `make bench` installs them and runs this."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks import options, report
from benchmarks.race import prepared, race


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    options.add_to(parser)
    add = parser.add_argument
    add("--busy", action="store_true", help="also measure the slowdown beside one busy process")
    add("--prepare", action="store_true", help="only fill the cache, and time nothing")
    add("--output", type=Path, help="a folder for results.md and results.png")
    chosen = parser.parse_args(arguments)
    settings = replace(options.settings(parser, chosen), busy=chosen.busy)
    if chosen.prepare:
        for workload in chosen.workloads:
            print(f"{workload}: {prepared(workload, settings)}", flush=True)
        return 0

    machine, results = report.machine(settings), {}
    for workload in chosen.workloads:
        print(f"{workload} ...", file=sys.stderr, flush=True)
        results[workload] = race(workload, settings)
        # After each workload, so that an interrupted run keeps what it has measured.
        if chosen.output:
            chosen.output.mkdir(parents=True, exist_ok=True)
            (chosen.output / "results.md").write_text(report.markdown(results, machine), encoding="utf-8")
    print(report.markdown(results, machine))
    if chosen.output and any(map(report.fastest_peer, results.values())):
        report.chart(results, machine, chosen.output / "results.png")
    return any(result.failed for row in results.values() for result in row.values())


if __name__ == "__main__":
    sys.exit(main())
