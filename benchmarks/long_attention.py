"""A decoder's training step on a long sequence, beside PyTorch: `python -m benchmarks.long_attention`.

Each engine runs in a process of its own, on the same weights, and PyTorch uses its own fused attention.
Memory is what the process's peak grows by once the library is imported. PyTorch runs with the allocator's
defaults, and again with the settings that spare it page faults. Its better figure of each kind counts.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np

from .timing import burst

ROOT = Path(__file__).parent.parent
LEAST_SPEEDUP = 1.5
LEARNING_RATE, MOMENTUM = 1e-3, 0.9
SIZES = {"length": 4096, "batch": 1, "layers": 2, "width": 512, "heads": 8, "key_heads": 8, "threads": 2}


def arrays_for(options):
    """The input, and each layer's weights for the queries, keys, values, output and feed-forward network."""
    random, width = np.random.default_rng(0), options.width
    narrow = width // options.heads * options.key_heads
    shapes = [(width, width), *[(narrow, width)] * 2, (width, width), (4 * width, width), (width, 4 * width)]
    yield random.standard_normal((options.batch, options.length, width), "float32")
    for shape in shapes * options.layers:
        yield random.standard_normal(shape, "float32") * shape[1] ** -0.5


def mxgluon_step(options, by_hand):
    import mxgluon as mx
    from mxgluon import npx
    from mxgluon.gluon import nn

    def attend(q, k, v):
        if not by_hand:
            return npx.attention(q, k, v, causal=True, dropout=options.dropout)
        k, v = (x.repeat(options.heads // options.key_heads, axis=1) for x in (k, v))
        places, scores = mx.np.arange(q.shape[2]), q @ k.swapaxes(2, 3) / q.shape[3] ** 0.5
        weights = npx.softmax(mx.np.where(places <= places[:, None], scores, -1e9))
        return npx.dropout(weights, options.dropout) @ v

    class Layer(nn.HybridBlock):
        def __init__(self, weights):
            super().__init__()
            self.norm1, self.norm2, self.dense = nn.LayerNorm(), nn.LayerNorm(), nn.HybridSequential()
            for weight in weights:
                layer = nn.Dense(len(weight), use_bias=False, flatten=False, in_units=weight.shape[1])
                layer.initialize(mx.init.Zero())
                layer.weight.set_data(mx.np.array(weight))
                self.dense.add(layer)
            self.norm1.initialize()
            self.norm2.initialize()

        def forward(self, x):
            *projections, output, expand, contract = self.dense
            y, depth = self.norm1(x), options.width // options.heads
            heads = [f(y).reshape(*x.shape[:2], -1, depth).swapaxes(1, 2) for f in projections]
            x = x + output(attend(*heads).swapaxes(1, 2).reshape(x.shape))
            return x + contract(npx.leaky_relu(expand(self.norm2(x)), act_type="gelu"))

    yield
    arrays, net = arrays_for(options), nn.HybridSequential()
    x = mx.np.array(next(arrays))
    net.add(*(Layer([next(arrays) for _ in range(6)]) for _ in range(options.layers)))
    net.hybridize(static_alloc=True, static_shape=True)
    trainer = mx.gluon.Trainer(
        net.collect_params(), "sgd", {"learning_rate": LEARNING_RATE, "momentum": MOMENTUM}
    )
    while True:
        with mx.autograd.record():
            loss = mx.np.square(net(x)).mean()
        loss.backward()
        trainer.step(1)
        yield loss.item()


def pytorch_step(options):
    import torch
    from torch.nn import functional

    def layer(x, norm1, norm2, *weights):
        *projections, output, expand, contract = weights
        y, depth = norm1(x), options.width // options.heads
        heads = [functional.linear(y, w).view(*x.shape[:2], -1, depth).transpose(1, 2) for w in projections]
        mixed = functional.scaled_dot_product_attention(
            *heads, dropout_p=options.dropout, is_causal=True, enable_gqa=options.heads != options.key_heads
        )
        x = x + functional.linear(mixed.transpose(1, 2).reshape(x.shape), output)
        return x + functional.linear(functional.gelu(functional.linear(norm2(x), expand)), contract)

    torch.optim.SGD([torch.zeros(1)])  # The first optimizer imports much more of the library.
    yield
    x, *weights = map(torch.from_numpy, arrays_for(options))
    norms = torch.nn.ModuleList(torch.nn.LayerNorm(options.width) for _ in range(2 * options.layers))
    parameters = [*(w.requires_grad_() for w in weights), *norms.parameters()]
    optimizer = torch.optim.SGD(parameters, LEARNING_RATE, MOMENTUM, fused=True)
    while True:
        y = x
        for i in range(options.layers):
            y = layer(y, *norms[2 * i : 2 * i + 2], *weights[6 * i : 6 * i + 6])
        loss = y.square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def work(options) -> None:
    """Each engine is a generator, which first imports its library, and then gives each step's loss."""
    steps = (
        pytorch_step(options)
        if options.engine == "pytorch"
        else mxgluon_step(options, options.engine == "by hand")
    )
    next(steps)
    before, losses = peak_megabytes(), [next(steps), next(steps)]
    seconds = statistics.median(burst(lambda: next(steps), options.seconds, 1))
    print(json.dumps({"losses": losses, "seconds": seconds, "megabytes": peak_megabytes() - before}))


def measure(options, python, engine, settings):
    command = [python, "-m", __spec__.name, *sys.argv[1:], "--engine", engine]
    environment = os.environ | settings | {"OMP_NUM_THREADS": str(options.threads)}
    return json.loads(
        subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, check=True).stdout
    )


def compare(options) -> int:
    from .race import KEEP_MEMORY

    peers = options.peers_python.absolute()
    ours = {
        "mxgluon, `npx.attention`": measure(options, sys.executable, "mxgluon", {}),
        "mxgluon, written by hand": measure(options, sys.executable, "by hand", {}),
    }
    theirs = {
        "PyTorch": measure(options, peers, "pytorch", {}),
        "PyTorch, keeping freed memory": measure(options, peers, "pytorch", KEEP_MEMORY),
    }
    fastest, least = (min(row[key] for row in theirs.values()) for key in ("seconds", "megabytes"))
    print(", ".join(f"{name} {getattr(options, name)}" for name in [*SIZES, "dropout"]))
    print("\n| | Step | Speed | Memory |\n|---|--:|--:|--:|")
    for name, row in (ours | theirs).items():
        if not options.dropout:
            np.testing.assert_allclose(row["losses"], theirs["PyTorch"]["losses"], rtol=1e-4, err_msg=name)
        seconds, megabytes = row["seconds"], row["megabytes"]
        print(f"| {name} | {seconds * 1e3:.0f} ms | {fastest / seconds:.2f} | {megabytes:.0f} MB |")
    met = all(
        row["seconds"] * LEAST_SPEEDUP <= fastest and row["megabytes"] <= least for row in ours.values()
    )
    print(f"\n{LEAST_SPEEDUP} times as fast, in no more memory: {'met' if met else 'MISSED'}")
    return 0 if met else 1


def main() -> int | None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (SIZES | {"dropout": 0.0, "seconds": 3.0}).items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default)
    parser.add_argument(
        "--peers-python", type=Path, default=ROOT / ".venv-peers/bin/python", help="the one with PyTorch"
    )
    parser.add_argument("--engine", help=argparse.SUPPRESS)
    options = parser.parse_args()
    return work(options) if options.engine else compare(options)


if __name__ == "__main__":
    sys.exit(main())
