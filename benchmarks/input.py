"""Input pipelines, tables, metrics and saving, beside MXNet's. The two take turns, on the same files.

An image pipeline is timed over whole passes, with the start of its workers. Its ratio is to the faster of
MXNet's `ImageRecordIter` and `DataLoader` for that recipe, with any number of workers.
"""

from __future__ import annotations

import argparse
import os
import re
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy

from benchmarks.input_cases import COLUMNS, IMAGE_CASES, OTHER_CASES, SPARSE_COLUMNS
from benchmarks.pipes import ROOT, Connection
from benchmarks.timing import PAUSE_SECONDS

SMALL_PER_PHOTO = 8  # A pass has this many times more small images.
ROWS = 40_000


def _photo(height: int, width: int, draws: Any) -> Any:
    """Noise whose amplitude falls with its frequency, as a photograph's does, so it compresses like one."""
    frequency = numpy.hypot(numpy.fft.fftfreq(height)[:, None], numpy.fft.rfftfreq(width)) + 1 / width
    noise = numpy.fft.rfft2(draws.normal(size=(4, height, width)))
    grey, *tints = (x / x.std() for x in numpy.fft.irfft2(noise / frequency**1.2, (height, width)))
    return (120 + 50 * grey[..., None] + 15 * numpy.stack(tints, -1)).clip(0, 255).astype("uint8")


def write_data(folder: Path, images: int, rows: int) -> None:
    from mxgluon import recordio

    draws = numpy.random.default_rng(0)
    for name, shape, count in ("photos", (375, 500), images), ("small", (32, 32), SMALL_PER_PHOTO * images):
        records = [recordio.pack_img((0, i, i, 0), _photo(*shape, draws)) for i in range(16)]
        with recordio.MXIndexedRecordIO(folder / f"{name}.idx", folder / f"{name}.rec", "w") as file:
            for i in range(count):
                file.write_idx(i, records[i % len(records)])
    repeats = rows // 100
    dense = (",".join(f"{x:.6g}" for x in row) + "\n" for row in draws.normal(size=(100, COLUMNS)))
    (folder / "table.csv").write_text("".join(dense) * repeats)
    columns = (sorted(draws.choice(SPARSE_COLUMNS, 40, replace=False)) for _ in range(100))
    sparse = ("1 " + " ".join(f"{i}:{draws.random():.4g}" for i in row) + "\n" for row in columns)
    (folder / "table.libsvm").write_text("".join(sparse) * repeats)


def race(pythons: dict[str, Any], folder: Path, case: str, workers: int, bursts: int) -> list[float]:
    """The median seconds of a step, for each engine."""
    with ExitStack() as stack:
        engines = []
        for engine, python in pythons.items():
            command = [python, "-m", "benchmarks.input_cases", engine, folder, case, str(workers)]
            engines.append(Connection(command, dict(os.environ), stack))
            stack.callback(engines[-1].finish)
            if (status := engines[-1].receive())["status"] != "ready":
                sys.exit(f"{case} failed on {engine}: {status['reason']}")
        times: list[list[float]] = [[] for _ in engines]
        for _ in range(bursts):
            for connection, samples in zip(engines, times):
                time.sleep(PAUSE_SECONDS)
                samples.append(connection.burst(0.1)["seconds"])
    return [statistics.median(samples) for samples in times]


def _recipe(case: str) -> str:
    return case.partition(", ")[2].replace("own block", "crop")


def report_images(pythons: dict[str, Any], folder: Path, cases: list[str], options: Any) -> None:
    for recipe in dict.fromkeys(map(_recipe, cases)):
        count = options.images * (SMALL_PER_PHOTO if recipe == "small" else 1)
        rates = {
            (case, workers): [count / x for x in race(pythons, folder, case, workers, options.bursts)]
            for case in cases
            for workers in options.workers
            if _recipe(case) == recipe and (workers or case.startswith("DataLoader"))
        }
        for (case, workers), rate in rates.items():
            line = f"{case}, {workers} workers: {rate[0]:,.0f} images/s"
            if "mxnet" in pythons:
                best = max(theirs for _, theirs in rates.values())
                line += f", MXNet {rate[1]:,.0f}, {rate[0] / best:.2f}× its best"
            print(line, flush=True)


def report_others(pythons: dict[str, Any], folder: Path, cases: list[str], options: Any) -> None:
    for case in cases:
        ours, *theirs = race(pythons, folder, case, 0, options.bursts)
        beside = "".join(f", MXNet {x * 1e3:.3g} ms, {x / ours:.2f}×" for x in theirs)
        print(f"{case}: {ours * 1e3:.3g} ms{beside}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.input", description=__doc__)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    counts = sorted({0, cores, *(2**i for i in range(cores.bit_length()))})
    add = parser.add_argument
    add("-k", "--cases", default="", help="a regular expression for the names of the cases")
    add("--workers", type=int, nargs="+", default=counts, help="default: %(default)s")
    add("--images", type=int, default=512 * cores, help="in a pass (default: %(default)s)")
    add("--bursts", type=int, default=3, help="for each engine (default: %(default)s)")
    add("--mxnet-python", type=Path, default=ROOT / ".venv-mxnet/bin/python", help="the one with MXNet")
    options = parser.parse_args()
    pythons = {"mxgluon": sys.executable, "mxnet": options.mxnet_python.absolute()}
    if not options.mxnet_python.exists():
        print(f"MXNet is left out, since {pythons.pop('mxnet')} is missing.")
    with tempfile.TemporaryDirectory() as name:
        write_data(folder := Path(name), options.images, ROWS)
        for report, cases in (report_images, IMAGE_CASES), (report_others, OTHER_CASES):
            report(pythons, folder, [case for case in cases if re.search(options.cases, case)], options)


if __name__ == "__main__":
    main()
