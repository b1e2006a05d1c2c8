"""What the tests of mixed precision share, on any device."""

import numpy
import pytest

from mxgluon import amp, nd
from mxgluon._core.engine import CachedFunction
from mxgluon._core.ops import loss_scale
from mxgluon._core.transforms import Precision
from tests.support import recomputed


@pytest.fixture(autouse=True)
def back_to_float32(monkeypatch):
    monkeypatch.setattr(amp, "_amp_initialized", False)
    monkeypatch.setattr(amp, "_has_converted", False)
    yield
    if loss_scale.is_used:
        loss_scale.is_used = False
        CachedFunction.invalidate_all("loss scaling was switched off")
    if Precision.default is not None:
        Precision.default = None
        CachedFunction.invalidate_all("mixed precision was switched")


def follows_float32(model, dtype, ctx, recompute=False):
    """Asserts that a step's output, and its gradients taken together, differ from float32's by rounding."""
    make, shape = recomputed.MODELS[model]
    x = nd.array(numpy.random.default_rng(0).normal(size=shape), ctx=ctx)

    def results():
        net = recomputed.built(make, x)
        net.hybridize(recompute=recompute)
        y, *rest = recomputed.step(net, x)
        return y, numpy.concatenate([array.ravel() for array in rest])

    exact = results()
    amp.init(dtype)
    for got, want in zip(results(), exact):
        error = numpy.linalg.norm(got - want) / numpy.linalg.norm(want)
        assert got.dtype == "float32"
        assert 1e-5 < error < {"float16": 0.01, "bfloat16": 0.08}[dtype]
