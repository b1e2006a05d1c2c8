"""Checks the kernels against NumPy, on random geometries that favour the edges: `make test-kernels`.

A case follows from the seed and its number. The numbers take turns among the instruction sets that the
processor has, each in a process of its own, with a poisoned arena and guard pages. A crash or a hang is a
failure like any other, and the sweep goes on after it. With `--on gpu` or `--on emulated-gpu`, the same
cases run on CUDA's kernels and libraries.
"""

import argparse
import collections
import json
import os
import queue
import subprocess
import sys
import threading

from mxgluon import _native
from tests.support.isolation import ROOT

X86_SETS = ["baseline", "avx2", "avx512"]
_BEST = _native.instruction_set()
# The best gets half of the cases, since only it has bfloat16 and VNNI.
_NARROWER = X86_SETS[: X86_SETS.index(_BEST)] if _BEST in X86_SETS else []
TURNS = [name for narrower in _NARROWER for name in (_BEST, narrower)] or [_BEST]
# Block sizes follow from the caches, so the narrower sets are given those of other processors.
CACHES = {"baseline": "16,128,512", "avx2": "32,512,4096"}
GPUS = "gpu", "emulated-gpu"
PATIENCE = 120  # seconds, for one case on a busy machine


class Worker:
    def __init__(self, target, seed, command=(sys.executable, "-m", "tests.kernels.worker")):
        """`target` is an instruction set, or one of `GPUS`."""
        environment = os.environ | dict(MXGLUON_POISON="1", OPENBLAS_NUM_THREADS="1")
        if target not in GPUS:
            environment |= dict(MXGLUON_GUARD_PAGES="1", MXGLUON_MAX_ISA=target)
            environment["MXGLUON_CACHES"] = "" if target == _BEST else CACHES[target]
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        self.process = subprocess.Popen([*command, str(seed), target], cwd=ROOT, env=environment, **pipes)
        self.lines = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                self.lines.put(line)
        self.lines.put(None)

    def run(self, number, patience=PATIENCE):
        """The case, its failure if any, and its kernels. After a crash or a hang the worker has ended."""
        report = {"case": "not yet drawn", "kernels": []}
        print(number, file=self.process.stdin)
        try:
            while "failure" not in report:
                line = self.lines.get(timeout=patience)
                report |= (
                    json.loads(line) if line else {"failure": f"crashed with status {self.process.wait()}"}
                )
        except queue.Empty:
            report["failure"] = f"hung: no result in {patience} s"
            self.end()
        return report

    def end(self):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()


def sweep(numbers, seed, kernels, turns=TURNS):
    """Yields a message for each failure. Counts in `kernels` the cases that used each."""
    workers = {}
    try:
        for number in numbers:
            name = turns[number % len(turns)]
            if name not in workers or workers[name].process.poll() is not None:
                workers[name] = Worker(name, seed)
            report = workers[name].run(number)
            kernels.update(report["kernels"])
            if report["failure"]:
                lines = [f"case {number} on {name}: {report['case']}", report["failure"], *report["kernels"]]
                yield "\n    ".join(lines)
    finally:
        for worker in workers.values():
            worker.end()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=20_000)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--seed", type=int, default=int(os.environ.get("MXNET_TEST_SEED") or 0))
    parser.add_argument("--kernels", action="store_true", help="list the kernels that ran, and how often")
    parser.add_argument("--on", choices=GPUS, help="by default, on the CPU")
    options, kernels, failures = parser.parse_args(), collections.Counter(), 0
    turns = [options.on] if options.on else TURNS
    for message in sweep(range(options.first, options.first + options.cases), options.seed, kernels, turns):
        print(message, flush=True)
        failures += 1
    for name, count in sorted(kernels.items()) if options.kernels else ():
        print(f"{count:7} {name}")
    sets = ", ".join(dict.fromkeys(turns))
    print(f"{failures} of {options.cases} cases failed, with seed {options.seed}, on {sets}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
