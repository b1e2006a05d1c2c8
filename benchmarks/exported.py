"""Races our ONNX exports against PyTorch's exports of their twins, both in ONNX Runtime.

python -m benchmarks.exported [--peers .venv-peers/bin/python] [--threads N] [WORKLOAD ...]
"""

from __future__ import annotations

import argparse
import os
import subprocess
from functools import partial
from pathlib import Path

from benchmarks.timing import medians_in_turn
from benchmarks.workloads import FLOAT32_WORKLOADS, THIN_WORKLOADS

WORKLOADS = FLOAT32_WORKLOADS | THIN_WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=["resnet50-b1", "bert-base-s128"])
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="a Python that has PyTorch")
    parser.add_argument("--folder", type=Path, default=Path("build/exported"), help="keeps PyTorch's files")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--bursts", type=int, default=6)
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of a burst")
    options = parser.parse_args()
    if unknown := [x for x in options.workloads if x not in WORKLOADS or WORKLOADS[x].trains]:
        parser.error(f"expected workloads of float32 inference, but got {', '.join(unknown)}")

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    from benchmarks import gluon_models
    from benchmarks.engines import Case

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    print(f"{options.threads} threads, ONNX Runtime {onnxruntime.__version__}\n")
    print("| workload | our export (ms) | PyTorch's (ms) | speed ratio | relative difference |")
    print("|---|---|---|---|---|")
    for name in options.workloads:
        case = Case(WORKLOADS[name], options.folder / name, options.threads)
        if not (case.folder / "export.done").exists():
            case.folder.mkdir(parents=True, exist_ok=True)
            command = [options.peers, "-m", "benchmarks.prepare", name, case.folder, "arrays", "export"]
            subprocess.run(command, check=True)
        x, net = case.array("input"), gluon_models.build(case.workload.model, case.weights())
        paths = str(net.export_onnx(case.folder / "ours.onnx", x, input_names=["input"])), case.onnx()
        sessions = [onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"]) for path in paths]
        calls = [partial(session.run, None, {"input": x}) for session in sessions]
        got, want = (call()[0] for call in calls)
        difference = abs(got - want).max() / abs(want).max()
        if not difference < 1e-4:
            raise SystemExit(f"the results of {name} differ by {difference} of their largest")
        ours, theirs = (1e3 * x for x in medians_in_turn(calls, options.bursts, options.seconds))
        print(f"| {name} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.2f} | {difference:.0e} |")


if __name__ == "__main__":
    main()
