"""Runs the engines on one workload, each in its own process, in interleaved bursts."""

from __future__ import annotations

import hashlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmarks.engines import BASELINE, OURS
from benchmarks.pipes import ROOT, Connection
from benchmarks.timing import PAUSE_SECONDS
from benchmarks.workloads import CHECKED_STEPS, MOMENTUM, WORKLOADS

# Otherwise glibc gives large blocks back after each step, and PyTorch pays page faults for them in the next.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "1000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
# oneDNN's variable also holds OpenVINO, which has a copy of it.
AVX2_ONLY = {
    "MXGLUON_MAX_ISA": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "DNNL_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}


@dataclass(frozen=True)
class Settings:
    pythons: dict[str, Path]  # for each engine in the race
    peers_python: Path
    cache: Path
    threads: int
    bursts: int
    seconds: float
    avx2: bool = False  # whether every engine is held to AVX2
    busy: bool = False  # whether each burst is repeated beside a busy process


@dataclass
class Result:
    status: str  # "ok", "not run", "disagrees" or "failed"
    reason: str = ""
    version: str = ""
    first_result: float = 0.0
    peak_megabytes: float = 0.0
    samples: list[float] = field(default_factory=list)
    busy_samples: list[float] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return self.status in ("disagrees", "failed")

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def slowdown(self) -> float:
        """Beside a busy process. By means, since a median would hide the stalls."""
        return statistics.fmean(self.busy_samples) / statistics.fmean(self.samples)


def environment(engine: str, settings: Settings) -> dict[str, str]:
    return {
        **os.environ,
        "OMP_NUM_THREADS": str(settings.threads),
        "ORT_DISABLE_TELEMETRY": "1",
        **(KEEP_MEMORY if engine in ("pytorch", "compiled") else {}),
        **(AVX2_ONLY if settings.avx2 else {}),
    }


def case_folder(name: str, cache: Path) -> Path:
    """The folder of a workload, in all precisions. The name changes with what they are made from."""
    workload = replace(WORKLOADS[name], precision="float32")
    digest = hashlib.sha256(repr((workload, MOMENTUM, CHECKED_STEPS)).encode())
    for source in ("torch_models.py", "thin_torch.py", "thin_stages.py", "prepare.py"):
        digest.update((ROOT / "benchmarks" / source).read_bytes())
    return cache / f"{workload.model}-{digest.hexdigest()[:12]}"


def prepared(workload: str, settings: Settings) -> Path:
    """The workload's folder, after writing what it lacks."""
    folder = case_folder(workload, settings.cache)
    folder.mkdir(parents=True, exist_ok=True)
    exported = not WORKLOADS[workload].trains and bool({"onnxruntime", "openvino"} & settings.pythons.keys())
    needed = {
        "arrays": True,
        "export": exported,
        "quantize": exported and WORKLOADS[workload].precision == "int8",
    }
    if jobs := [job for job in needed if needed[job] and not (folder / f"{job}.done").exists()]:
        command = [settings.peers_python, "-m", "benchmarks.prepare", workload, folder, *jobs]
        done = subprocess.run(command, cwd=ROOT, env=environment("pytorch", settings), capture_output=True)
        if done.returncode:
            raise SystemExit(f"could not prepare {workload}:\n{done.stderr.decode(errors='replace')}")
    return folder


def _obstacle(engine: str, python: Path, workload: str, settings: Settings) -> str | None:
    if not python.exists():
        return "its environment is not installed"
    if settings.avx2 and WORKLOADS[workload].precision == "bfloat16":
        return "AVX2 has no bfloat16 arithmetic"
    if settings.avx2 and engine == "onnxruntime":
        return "it has no setting that holds it to AVX2"
    return None


class _Worker:
    def __init__(self, command: list, variables: dict[str, str], stack: ExitStack) -> None:
        self._connection = Connection(command, variables, stack)
        self.result = Result("failed")
        vars(self.result).update(self._connection.receive())

    def burst(self, seconds: float, samples: list[float]) -> None:
        time.sleep(PAUSE_SECONDS)
        report = self._connection.burst(seconds)
        samples += report.pop("samples", [])
        vars(self.result).update(report)


@contextmanager
def _busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def race(workload: str, settings: Settings) -> dict[str, Result]:
    """Each engine's result. Only an engine whose outputs agree with PyTorch's is timed."""
    folder, pythons = prepared(workload, settings), settings.pythons
    if WORKLOADS[workload].against_float32:
        pythons = dict.fromkeys((OURS, BASELINE), Path(sys.executable))
    results, workers = {}, []
    with ExitStack() as stack:
        for engine, python in pythons.items():
            if reason := _obstacle(engine, python, workload, settings):
                results[engine] = Result("not run", reason)
                continue
            command = [python, "-m", "benchmarks.worker", engine, workload, folder, str(settings.threads)]
            workers.append(_Worker(command, environment(engine, settings), stack))
            results[engine] = workers[-1].result
        for _ in range(settings.bursts):
            for worker in workers:
                if worker.result.status == "ok":
                    worker.burst(settings.seconds, worker.result.samples)
                if worker.result.status == "ok" and settings.busy:
                    with _busy_process():
                        worker.burst(settings.seconds, worker.result.busy_samples)
    return results
