"""Serves two published ONNX models beside ONNX Runtime, each engine in a fresh process.

python -m benchmarks.serving first-result [--runs 7]
python -m benchmarks.serving speech [--sentences 1000] [--phonemes 10 40]

`first-result` times a sentence encoder from its file to its first result. `speech` gives a Piper voice random
sentences. Its sizes depend on data, so nearly every call has new shapes. Memory is read from /proc.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy

MODELS = {
    "first-result": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "speech": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
ENGINES = {"mxgluon": "mxgluon", "ONNX Runtime": "onnxruntime"}  # and their modules
Feed = dict[str, numpy.ndarray]


def megabytes(key: str) -> float:
    return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def loaded(library: Any, options: argparse.Namespace) -> Callable[[Feed], numpy.ndarray]:
    """Both engines take and give NumPy arrays."""
    if library.__name__ == "mxgluon":
        net = library.onnx.import_to_gluon(options.model)
        return lambda feed: net(*(library.nd.array(x, dtype=x.dtype) for x in feed.values())).asnumpy()
    settings = library.SessionOptions()
    settings.intra_op_num_threads = options.threads
    session = library.InferenceSession(options.model, settings, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)[0]


def first_result(options: argparse.Namespace) -> dict[str, Any]:
    ids = numpy.arange(1000, 1016)[None]
    start = time.perf_counter()
    library = importlib.import_module(options.engine)
    imported = time.perf_counter()
    y = loaded(library, options)({"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0})
    done = time.perf_counter()
    return {
        "file to result (ms)": 1e3 * (done - imported),
        "with the library's import (ms)": 1e3 * (done - start),
        "peak (MB)": megabytes("VmHWM"),
        "result": y.ravel()[:1000].tolist(),
    }


def sentence(rng: numpy.random.Generator, least: int, most: int, noise: bool) -> Feed:
    """Piper puts a blank after each phoneme, and marks both ends."""
    ids = numpy.zeros(2 * rng.integers(least, most + 1) + 3, "int64")
    ids[0], ids[-1], ids[2:-1:2] = 1, 2, rng.integers(14, 60, len(ids) // 2 - 1)
    # The noise in durations stays off, so that both engines make the same amount of sound.
    scales = numpy.array([0.667 * noise, 1, 0], "float32")
    return {"input": ids[None], "input_lengths": numpy.array([len(ids)]), "scales": scales}


def speech(options: argparse.Namespace) -> dict[str, Any]:
    library, rng = importlib.import_module(options.engine), numpy.random.default_rng(0)
    start = time.perf_counter()
    first = (run := loaded(library, options))(sentence(rng, *options.phonemes, noise=False))
    figures: dict[str, Any] = {"file to result (ms)": 1e3 * (time.perf_counter() - start)}
    seconds, marks = 0.0, {options.sentences // 5, options.sentences // 2, options.sentences}
    for count in range(1, options.sentences + 1):
        feed, start = sentence(rng, *options.phonemes, noise=True), time.perf_counter()
        run(feed)
        seconds += time.perf_counter() - start
        if count in marks:
            figures[f"resident after {count} (MB)"] = megabytes("VmRSS")
    figures["a new sentence (ms)"] = 1e3 * seconds / options.sentences
    return figures | {"result": first.ravel()[::20].tolist()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=MODELS)
    parser.add_argument("--model", help="by default fetched with huggingface_hub")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument(
        "--runs", type=int, help="processes for each engine, in turns; by default 7, or 1 for speech"
    )
    parser.add_argument("--sentences", type=int, default=1000)
    parser.add_argument("--phonemes", type=int, nargs=2, default=(10, 40), help="the fewest and the most")
    parser.add_argument("--engine", choices=ENGINES.values(), help="run only this one, here, and print JSON")
    options = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS=str(options.threads), ORT_DISABLE_TELEMETRY="1")
    if options.model is None:
        from huggingface_hub import hf_hub_download

        options.model = hf_hub_download(*MODELS[options.task])
    if options.engine:
        print(json.dumps((speech if options.task == "speech" else first_result)(options)))
        return

    command = [
        sys.executable,
        "-m",
        "benchmarks.serving",
        *sys.argv[1:],
        "--model",
        options.model,
        "--engine",
    ]
    runs = [
        [json.loads(subprocess.check_output([*command, module])) for module in ENGINES.values()]
        for _ in range(options.runs or (1 if options.task == "speech" else 7))
    ]
    numpy.testing.assert_allclose(*(figures["result"] for figures in runs[0]), atol=1e-3)
    print(f"{options.threads} threads, load {os.getloadavg()[0]:.1f}, medians of {len(runs)}\n")
    print(f"| | {' | '.join(ENGINES)} | theirs / ours |\n|---|--:|--:|--:|")
    for key in (key for key in runs[0][0] if key != "result"):
        ours, theirs = (statistics.median(figures[key] for figures in engine) for engine in zip(*runs))
        print(f"| {key} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.2f} |")


if __name__ == "__main__":
    main()
