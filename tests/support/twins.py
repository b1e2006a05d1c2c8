"""Runs one scenario on an eager block and on a hybridized one, which must show the same."""

import dataclasses
import random
import warnings

import numpy

import mxgluon as mx
from mxgluon import gluon


class Function(gluon.HybridBlock):
    """A block whose forward is `body(block, *arguments)`."""

    def __init__(self, body, **attributes):
        super().__init__()
        self.body = body
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, *args, **kwargs):
        return self.body(self, *args, **kwargs)


def ones(value=1.0, size=2):
    return mx.np.full((size,), float(value))


def shown(x):
    """The types and values of all that `x` holds, as something that `==` compares."""
    if isinstance(x, (mx.nd.NDArray, numpy.ndarray)):
        values = x if isinstance(x, numpy.ndarray) else x.asnumpy()
        return type(x).__name__, values.dtype.name, values.astype(float).round(4).tolist()
    if isinstance(x, dict):
        return type(x).__name__, [(shown(key), shown(value)) for key, value in x.items()]
    if hasattr(x, "__len__") and not isinstance(x, (str, bytes)):
        return type(x).__name__, [shown(item) for item in x]
    if dataclasses.is_dataclass(x):
        return type(x).__name__, [shown(getattr(x, field.name)) for field in dataclasses.fields(x)]
    return type(x).__name__, shown(vars(x)) if hasattr(x, "__dict__") else x


def compare(scenario, *, traces=None, as_python=False):
    """`scenario(ready)` is a generator, which passes each block through `ready`, and yields what it sees.

    `traces` is the most that the first block may need. Returns that block, and the warnings.
    """
    seen, blocks = [], []
    for active in False, True:

        def ready(block, active=active):
            block.initialize(mx.init.Uniform(0.5))
            block.hybridize(active)
            blocks.extend([block] * active)
            return block

        for seed in mx.random.seed, random.seed, numpy.random.seed:
            seed(0)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            seen.append([shown(x) for x in scenario(ready)])
    assert seen[0] and seen[1] == seen[0]
    messages = [str(x.message) for x in caught]
    assert ["runs as Python" in x for x in messages] == [True] * as_python, messages
    if traces is not None:
        assert blocks[0]._trace_cache.statistics()["compilations"] <= traces
    return blocks[0], messages


def like_eager(**expectations):
    """Makes a test of a scenario."""

    def decorate(scenario):
        def test():
            compare(scenario, **expectations)

        test.__name__ = scenario.__name__
        return test

    return decorate
