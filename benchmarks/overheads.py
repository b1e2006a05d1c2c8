"""What mxgluon costs apart from its kernels: eager calls beside PyTorch's, loops, new lengths, importing."""

from __future__ import annotations

import argparse
import functools
import itertools
import json
import operator
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy

from benchmarks.pipes import ROOT
from benchmarks.timing import burst

ROUNDS = 7
BURST_SECONDS = 0.1
THIN_MODELS = "mobilenetv2", "mobilenetv3", "shufflenetv2"
# A link is a product, a sum and a tanh, on 4×4 arrays.
LINKS = 10


def _seconds(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def _chain(w, np):
    x = w
    for _ in range(LINKS):
        x = np.tanh(x * w + w)
    return x


def _small_calls(engine: str) -> dict[str, Callable[[], object]]:
    data, numbers = numpy.ones((4, 4), "float32"), [1.0, 2.0, 3.0, 4.0]
    if engine == "pytorch":
        from torch import tensor as array

        def to_numpy():
            return x.numpy().copy()
    else:
        from mxgluon.numpy import array

        def to_numpy():
            return x.asnumpy()

    x, one, tall = array(data), array(1.5), array(numpy.ones((1000, 4), "float32"))
    rows = itertools.cycle(range(1000))
    return {
        "x + x": lambda: x + x,
        "x.item()": lambda: one.item(),
        "float(x)": lambda: float(one),
        "x.tolist()": lambda: x.tolist(),
        "a copy to NumPy": to_numpy,
        "an array from NumPy": lambda: array(data),
        "an array from a list": lambda: array(numbers),
        "x[1, 2].item()": lambda: x[1, 2].item(),
        "x[1, 2] = 1.0": lambda: operator.setitem(x, (1, 2), 1.0),
        "x[i, 2], for ever new i": lambda: tall[next(rows), 2],
        "x[[0, 2]]": lambda: x[[0, 2]],
    }


def _trainer(engine: str, function: Callable, *shape: int) -> Callable[[], None]:
    """A step that runs `function(x, np)` forward and backward. The engine may also be "hybridized"."""
    if engine == "pytorch":
        import torch

        x = torch.rand(shape, requires_grad=True)
        head = torch.ones_like(function(x, torch))

        def train() -> None:
            x.grad = None
            function(x, torch).backward(head)

        return train

    import mxgluon as mx

    class Net(mx.gluon.HybridBlock):
        def forward(self, x):
            return function(x, mx.np)

    net, w = Net(), mx.np.random.rand(*shape)
    net.hybridize(engine == "hybridized")
    call, head = net if engine == "hybridized" else net.forward, mx.np.ones_like(function(w, mx.np))
    w.attach_grad()

    def train_ours() -> None:
        with mx.autograd.record():
            y = call(w)
        y.backward(head)

    return train_ours


def _eager_models(engine: str) -> dict[str, Callable[[], object]]:
    """Deep, thin models at batch 1, not hybridized."""
    if engine == "pytorch":
        import torch

        from benchmarks import torch_models as models

        def ready(net, shape):
            return functools.partial(torch.no_grad()(net.eval()), torch.rand(shape))

        deep = models.mlp(*[64] * 33)
    else:
        import mxgluon as mx
        from benchmarks import gluon_models as models

        def ready(net, shape):
            net.initialize()
            return functools.partial(net, mx.nd.random.uniform(shape=shape))

        deep = models.mlp(*[64] * 32)
    return {
        "an MLP of 32 layers of 64": ready(deep, (1, 64)),
        "an encoder of 12 layers of 64": ready(models.encoder(12, 64, 4), (1, 16, 64)),
        **{name: ready(models.MODELS[name](), (1, 3, 224, 224)) for name in THIN_MODELS},
    }


def _median(step: Callable[[], object], group: int = 1) -> float:
    step(), step()  # The first calls compile, or import.
    return statistics.median(burst(step, BURST_SECONDS, group))


def eager_times(engine: str) -> dict[str, float]:
    """Seconds for each row."""
    times = {name: _median(call, 100) for name, call in _small_calls(engine).items()}
    times["a node, forward and backward"] = _median(_trainer(engine, _chain, 4, 4)) / (3 * LINKS)
    return times | {name: _median(call) for name, call in _eager_models(engine).items()}


def report_eager(peers_python: Path, repeats: int) -> None:
    pythons = {"mxgluon": sys.executable, "pytorch": peers_python}
    rounds: dict[str, list[dict[str, float]]] = {engine: [] for engine in pythons}
    for _ in range(repeats):
        for engine, python in pythons.items():
            command = [python, "-m", "benchmarks.overheads", "--worker", engine]
            rounds[engine].append(json.loads(subprocess.check_output(command, cwd=ROOT)))
    for name in rounds["mxgluon"][0]:
        a, b = (statistics.median(times[name] for times in rounds[engine]) for engine in pythons)
        print(f"eager, {name}: {a * 1e6:.2f} µs, PyTorch {b * 1e6:.2f} µs, {b / a:.2f}×")


def _reads(x, np):
    h = x[:, 0]
    for t in range(x.shape[1]):
        h = np.tanh(h + x[:, t])
    return h


def _writes(x, np):
    y, h = np.zeros_like(x), x[:, 0]
    for t in range(x.shape[1]):
        y[:, t] = h = np.tanh(h)
    return y


def report_growth() -> None:
    """A training step of a loop over the second axis of (32, steps, 64). Linear cost grows ten times."""
    for name, loop in ("reads x[:, t]", _reads), ("writes y[:, t]", _writes):
        for engine, mode in ("mxgluon", "eager"), ("hybridized", "hybridized"):
            steps = [_trainer(engine, loop, 32, count, 64) for count in (100, 1000)]
            (first_few, first_many), (few, many) = map(_seconds, steps), map(_median, steps)
            print(
                f"{mode} loop that {name}, 100 and 1,000 steps: {few * 1e3:.2f} and {many * 1e3:.2f} ms; "
                f"the first call {first_few * 1e3:.0f} and {first_many * 1e3:.0f} ms"
            )


def report_new_length() -> None:
    import mxgluon as mx
    from benchmarks import gluon_models

    net = gluon_models.MODELS["bert-base"]()
    net.initialize()
    net.hybridize(static_alloc=True, static_shape=True)
    net(mx.nd.ones((1, 128, 768)))
    extras = []
    for length in (17, 23, 31, 40, 57, 64, 77, 100, 131):
        x = mx.nd.random.normal(shape=(1, length, 768))
        first, *repeats = (_seconds(lambda x=x: net(x)) for _ in range(4))
        extras.append(first - statistics.median(repeats))
    print(f"BERT-base at a new length: {statistics.median(extras) * 1e3:.1f} ms more than a repeat")


def report_import() -> None:
    code = "import time; t = time.perf_counter(); import mxgluon; print(time.perf_counter() - t)"
    times = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(ROUNDS)]
    print(f"import mxgluon: {statistics.median(times):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overheads", description=__doc__)
    parser.add_argument(
        "--peers-python", type=Path, default=ROOT / ".venv-peers/bin/python", help="the one with PyTorch"
    )
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="how often each engine takes its turn")
    parser.add_argument("--worker", choices=["mxgluon", "pytorch"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return print(json.dumps(eager_times(options.worker)))
    report_eager(options.peers_python.absolute(), options.rounds)
    report_growth()
    report_new_length()
    report_import()


if __name__ == "__main__":
    main()
