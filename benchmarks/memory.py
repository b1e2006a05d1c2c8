"""Resident memory of a process that has loaded a model from a file and called it, beside the peers'.

Each engine has a process of its own, so the figures include Python and the engine's code. Linux only.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import options
from benchmarks.engines import ENGINES, OURS, Case, Runner
from benchmarks.generation import WEIGHTS
from benchmarks.generation_worker import engine_for
from benchmarks.pipes import ROOT, Connection, reporter
from benchmarks.race import Settings, environment, prepared
from benchmarks.worker import disagreement
from benchmarks.workloads import WORKLOADS

CALLS = 5
MODELS = ["resnet18-b1", "resnet50-b1", "resnet50-b16", "mobilenetv2-b1", "bert-base-s128"]
MODELS += [f"{name}-int8" for name in MODELS[1:]]
DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"


def megabytes() -> dict[str, float]:
    """Resident now, and at most so far."""
    status = dict(re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text()))
    return {"resident": int(status["VmRSS"]) * 1024 / 1e6, "peak": int(status["VmHWM"]) * 1024 / 1e6}


def write_ours(case: Case, prefix: str) -> None:
    import mxgluon as mx
    from benchmarks import gluon_models

    net, x = gluon_models.build(case.workload.model, case.weights()), mx.nd.array(case.array("input"))
    if case.workload.precision == "int8":
        net = mx.contrib.quantization.quantize_net(net, calib_data=[x], calib_mode="naive")
        net.hybridize()
    net(x)
    net.export(prefix)


def load_ours(case: Case, prefix: str) -> Runner:
    import mxgluon as mx

    net = mx.gluon.SymbolBlock.imports(f"{prefix}-symbol.json", ["data"], f"{prefix}-0000.params")
    net.hybridize(static_alloc=True, static_shape=True)
    x = mx.nd.array(case.array("input"))
    return Runner(mx.__version__, 0, lambda: net(x), mx.nd.NDArray.asnumpy)


def infer(engine: str, case: Case, prefix: str) -> dict[str, Any]:
    try:
        runner = load_ours(case, prefix) if engine == OURS else ENGINES[engine](case)
    except NotImplementedError as reason:
        return {"status": "not run", "reason": str(reason)}
    for _ in range(CALLS):
        output = runner.to_numpy(runner.step())
    figures = megabytes()
    reason = disagreement(np.stack([output]), case.array("expected"), case.workload.precision)
    return {"status": "disagrees", "reason": reason} if reason else {"status": "ok", **figures}


def generate(job: dict[str, Any]) -> dict[str, Any]:
    """Each prompt is followed by 16 tokens. Their shapes differ, as they do in service."""
    engine = engine_for(job)
    for shape in (1, 128), (2, 20), (1, 1):
        for _ in engine.stream(np.arange(1, 1 + np.prod(shape)).reshape(shape), 16):
            pass
    return {"status": "ok", **megabytes()}


def work(job: dict[str, Any]) -> dict[str, Any]:
    if "checkpoint" in job:
        return generate(job)
    case = Case(WORKLOADS[job["workload"]], Path(job["folder"]), job["threads"])
    if job["engine"] != "write":
        return infer(job["engine"], case, job["prefix"])
    write_ours(case, job["prefix"])
    return {"status": "ok"}


def ask(python: Path, settings: Settings, **job: Any) -> dict[str, Any]:
    """The report of one worker. No allocator is told to keep what is freed, as PyTorch's is in a race."""
    text = json.dumps({**job, "threads": settings.threads}, default=str)
    with ExitStack() as stack:
        command = [python, "-m", "benchmarks.memory", "--worker", text]
        return Connection(command, environment(OURS, settings), stack).receive()


def measure(workload: str, settings: Settings) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as ours:
        job = {"workload": workload, "folder": prepared(workload, settings), "prefix": Path(ours, "model")}
        if OURS in settings.pythons:
            ask(settings.pythons[OURS], settings, engine="write", **job)
        return [ask(python, settings, engine=name, **job) for name, python in settings.pythons.items()]


def measure_decoder(weights: str, chosen: argparse.Namespace, settings: Settings) -> list[dict[str, Any]]:
    from huggingface_hub import snapshot_download

    checkpoint = snapshot_download(DECODER, allow_patterns=["*.json", "model.safetensors"])
    chosen.gguf.mkdir(parents=True, exist_ok=True)
    job = {"checkpoint": checkpoint, "weights": weights, "folder": chosen.gguf.absolute()}
    ours = ask(Path(sys.executable), settings, engine="zoo", **job)
    if not chosen.llama_python.exists():
        return [ours, {"status": "not run"}]
    # The first process may have to write the GGUF file.
    theirs = [ask(chosen.llama_python.absolute(), settings, engine="llama.cpp", **job) for _ in range(2)]
    return [ours, theirs[-1]]


def cell(report: dict[str, Any]) -> str:
    is_ok = report["status"] == "ok"
    return f"{report['resident']:.0f} ({report['peak']:.0f})" if is_ok else report["status"]


def tabulate(title: str, engines: list[str], rows: list[str], measure_row: Callable[[str], list]) -> bool:
    """Prints the table as it is measured, and tells whether all went well."""
    print(f"\n| {title} | {' | '.join(engines)} |\n|---|{'--:|' * len(engines)}")
    statuses = set()
    for row in rows:
        reports = measure_row(row)
        print(f"| {row} | {' | '.join(map(cell, reports))} |", flush=True)
        statuses |= {report["status"] for report in reports}
    return statuses <= {"ok", "not run"}


def main() -> None:
    if sys.argv[1:2] == ["--worker"]:
        with reporter() as report:
            return report(**work(json.loads(sys.argv[2])))
    parser = argparse.ArgumentParser(prog="python -m benchmarks.memory", description=__doc__)
    options.add_to(parser, MODELS, [OURS, "pytorch", "onnxruntime", "openvino"])
    add = parser.add_argument
    add("--decoder", nargs="*", choices=WEIGHTS, default=["float32", "int8"], help=f"formats of {DECODER}")
    add("--llama-python", type=Path, default=ROOT / ".venv-llama/bin/python", help="one that has llama_cpp")
    add("--gguf", type=Path, default=ROOT / "build/generation", help="keeps the GGUF files")
    chosen = parser.parse_args()
    if others := [name for name in chosen.workloads if WORKLOADS[name].trains or "bfloat16" in name]:
        parser.error(f"expected inference in float32 or int8, but got {', '.join(others)}")
    settings = options.settings(parser, chosen)
    print(f"Resident MB after a few calls, and in brackets at the peak, on {settings.threads} threads")
    went_well = tabulate("workload", chosen.engines, chosen.workloads, partial(measure, settings=settings))
    if chosen.decoder:
        row = partial(measure_decoder, chosen=chosen, settings=settings)
        went_well &= tabulate(DECODER, [OURS, "llama.cpp"], chosen.decoder, row)
    sys.exit(not went_well)


if __name__ == "__main__":
    main()
