"""gluoncv2: one model of each family, hybridized, against the real MXNet's outputs.

Recording tries every family, and keeps those that MXNet itself runs.
"""

import json
import os
from pathlib import Path

import numpy
import pytest

RECORDING = os.environ.get("MX") == "mxnet"
# The first uses `numpy.int`, which NumPy has dropped; the second draws its own random masks.
NOT_COMPARABLE = ("regnet", "xdensenet")
LARGEST = 30_000_000  # parameters


def first_of_each_family():
    from gluoncv2.model_provider import _models

    families = {}
    for name, function in _models.items():
        families.setdefault(function.__module__, name)
    return sorted(name for name in families.values() if not name.startswith(NOT_COMPARABLE))


def recorded():
    keys = json.loads(Path(__file__).with_name("recorded.json").read_text())
    return [key[len("test_model[") : -1] for key in keys if key.startswith("test_model[")]


@pytest.mark.parametrize("name", first_of_each_family() if RECORDING else recorded())
def test_model(mx, fill, same_as_mxnet, name):
    from gluoncv2.model_provider import get_model

    net = get_model(name)
    if RECORDING and sum(numpy.prod(x.shape) for x in net.collect_params().values()) > LARGEST:
        pytest.skip("too large to be worth the time")
    net.initialize(mx.init.Zero())
    net.hybridize()
    image = mx.nd.array(numpy.random.RandomState(0).uniform(-1, 1, (1, 3, *net.in_size)))
    if any(0 in x.shape for x in net.collect_params().values()):
        net(image)
    fill(net)
    outputs = net(image)
    outputs = outputs if isinstance(outputs, (list, tuple)) else [outputs]
    assert all(numpy.isfinite(y.asnumpy()).all() for y in outputs)
    same_as_mxnet(*outputs)
