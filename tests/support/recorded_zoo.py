"""What MXNet 1.9's zoo gives: the names and shapes of each model's parameters, and its logits.

To record them again, run ``MXNET_SUBGRAPH_BACKEND=NONE python -m tests.support.recorded_zoo`` with MXNet.
"""

import hashlib
import json
import math
from pathlib import Path

import numpy as np

FILE = Path(__file__).with_suffix(".json")
_SIDES = {"alexnet": 67, "densenet": 224, "inception": 299, "squeezenet": 224, "vgg": 32}
_POOL = np.random.RandomState(0).standard_normal(100_003).astype(np.float32)


def _drawn(shape, start):
    return np.resize(np.roll(_POOL, start * 997), shape)


def image(mx, name):
    """Of the least size that the model takes, or a small one."""
    side = next((side for family, side in _SIDES.items() if name.startswith(family)), 64)
    return mx.nd.array(_drawn((1, 3, side, side), 0))


def build(mx, name):
    """The model with its shapes known, and no values."""
    net = mx.gluon.model_zoo.vision.get_model(name, classes=6, prefix="net_")
    if mx.__name__ == "mxnet":
        net.initialize(mx.init.Zero())
        net(image(mx, name))
    else:
        net.infer_shape(image(mx, name))
    return net


def fingerprint(net):
    """A digest of both kinds of name, and of the shapes."""
    rows = sorted((key, x.name, list(x.shape)) for key, x in net._collect_params_with_prefix().items())
    return hashlib.sha1(json.dumps([rows, sorted(net.collect_params())]).encode()).hexdigest()[:16]


def fill(mx, net):
    for number, (key, parameter) in enumerate(sorted(net._collect_params_with_prefix().items())):
        values = _drawn(parameter.shape, number + 1)
        if key.endswith("weight"):
            values *= math.sqrt(1.5 * len(values) / values.size)
        else:
            values = 0.1 * values + key.endswith(("gamma", "var"))
        parameter._load_init(mx.nd.array(values), mx.cpu())


def record():
    import mxnet as mx

    lines = []
    for name in sorted(mx.gluon.model_zoo.model_store._model_sha1):
        fill(mx, net := build(mx, name))
        logits = [float(f"{x:.7g}") for x in net(image(mx, name)).asnumpy().ravel()]
        lines.append(f'"{name}": {json.dumps([fingerprint(net), logits])}')
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record()
