"""Writes this release's files into a folder named after it: `python -m tests.released.write`.

Run it once for each release, and never change a folder afterwards. `expected.npz`, which is NumPy's own
format, holds the inputs and what the writing release computed from them.
"""

from pathlib import Path

import numpy

import mxgluon as mx
from mxgluon import amp, autograd, gluon, nd
from mxgluon.contrib.quantization import quantize_net, quantize_weights
from mxgluon.gluon import nn

DTYPES = "float16 float32 float64 int8 uint8 int32 int64 bool".split()
NARROW = "bfloat16", "int8", "int4"
WORDS = [[3, 1, 7]]


def convnet():
    net = nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(
            nn.Conv2D(4, 3, use_bias=False),
            nn.BatchNorm(),
            nn.Activation("relu"),
            nn.MaxPool2D(),
            nn.Dense(3),
        )
    return net


class Branching(gluon.HybridBlock):
    def hybrid_forward(self, F, x):
        rows, _ = F.contrib.foreach(lambda row, total: (total + row, total + row), x, F.zeros_like(x.sum(0)))
        _, (_, halved) = F.contrib.while_loop(
            lambda i, y: i < 3, lambda i, y: ([], [i + 1, y / 2]), [F.zeros(1), rows], max_iterations=5
        )
        return F.contrib.cond(x.sum() > 0, lambda: F.tanh(halved), lambda: halved * 2)


def language_model(narrow=None):
    """Its table is also its last layer's weight."""
    net = nn.HybridSequential()
    net.add(nn.Embedding(8, 64), nn.Dense(64, flatten=False), nn.Dense(8, flatten=False, in_units=64))
    net[2].share_parameters({"weight": net[0].weight})
    net.initialize(mx.init.Xavier())
    net(nd.array(WORDS))
    return quantize_weights(net, narrow) if narrow else net


def trainer_of(net, optimizer):
    schedule = mx.lr_scheduler.FactorScheduler(step=2, factor=0.5, base_lr=0.01)
    settings = {"lr_scheduler": schedule} | ({"momentum": 0.9} if optimizer == "sgd" else {})
    return gluon.Trainer(net.collect_params(), optimizer, settings)


def train(net, trainer, x, steps):
    for _ in range(steps):
        with autograd.record():
            loss = (net(x) - 1) ** 2
        loss.backward()
        trainer.step(len(x))


def update(updater, weight):
    updater(0, nd.cos(weight), weight)
    return weight.asnumpy()


def write_later_formats(folder, expected):
    """Those that the first release did not have."""
    net = language_model()
    net.save_parameters(folder / "tied.params", deduplicate=True)
    expected["tied"] = net(nd.array(WORDS)).asnumpy()
    for narrow in NARROW:
        net = language_model(narrow)
        net.hybridize()
        expected[narrow] = net(nd.array(WORDS)).asnumpy()
        net.save_parameters(folder / f"{narrow}.safetensors")
        net.export(folder / narrow)
    mx.random.save_state(folder / "random.state")
    expected["drawn"] = nd.random.uniform(shape=8).asnumpy()


def write(folder):
    mx.random.seed(0)
    x = nd.random.normal(0.2, shape=(4, 2, 6, 6))
    expected = {"x": x.asnumpy()}
    net = convnet()
    net.initialize(mx.init.Xavier())
    net.hybridize(static_alloc=True)
    for optimizer in "sgd", "adam":
        train(net, trainer := trainer_of(net, optimizer), x, 3)
        net.save_parameters(folder / f"{optimizer}.params")
        trainer.save_states(folder / f"{optimizer}.states")
        train(net, trainer, x, 2)
        expected[optimizer] = net(x).asnumpy()

    updater = mx.optimizer.get_updater(mx.optimizer.RMSProp(learning_rate=0.1, centered=True))
    expected["weight"] = update(updater, x[0, 0, 0].copy())
    (folder / "updater.states").write_bytes(updater.get_states(dump_optimizer=True))
    expected["updater"] = update(updater, nd.array(expected["weight"]))

    expected["net"] = net(x).asnumpy()
    net.save(folder / "block")
    net.save_parameters(folder / "net.safetensors")
    mx.subgraph.register_backend("released", op_names=["Convolution", "BatchNorm", "Activation"])
    partitioned, branching = convnet(), Branching()
    partitioned.load_parameters(folder / "net.safetensors")
    partitioned.optimize_for(x, backend="released")
    branching.hybridize()
    models = {
        "plain": net,
        "control_flow": branching,
        "partitioned": partitioned,
        "quantized": quantize_net(net, calib_data=x, calib_mode="naive"),
        "mixed_precision": amp.convert_hybrid_block(net, "bfloat16", cast_optional_params=True),
    }
    for name, model in models.items():
        expected[name] = numpy.stack([model(x).asnumpy(), model(-x).asnumpy()])
        model.export(folder / name)
    # `export` writes a `while_loop` as a `foreach`; a symbol keeps it.
    Branching()(mx.sym.var("data")).save(folder / "composed-symbol.json")
    nd.save(folder / "composed-0000.params", {})
    expected["composed"] = expected["control_flow"]

    expected["table"] = table = numpy.array([[0, 1, 2], [0, 0, 0], [3, 0, 100]])
    nd.save(folder / "dense.nd", {dtype: nd.array(table, dtype=dtype) for dtype in DTYPES})
    nd.save(folder / "sparse.nd", [nd.array(table).tostype(stype) for stype in ("csr", "row_sparse")])
    mx.npx.save(folder / "numpy.nd", [mx.np.array(7), mx.np.zeros((0, 3))])
    write_later_formats(folder, expected)
    numpy.savez_compressed(folder / "expected.npz", **expected)


if __name__ == "__main__":
    (target := Path(__file__).parent / mx.__version__).mkdir()
    write(target)
