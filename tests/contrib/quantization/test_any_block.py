"""Each way to narrow a block works on all that hybridize, and not only on plain functions of arrays."""

import copy
import re

import numpy
import onnx
import pytest

import mxgluon as mx
from mxgluon import amp, np
from mxgluon.contrib.quantization import quantize_net, quantize_weights
from mxgluon.gluon import nn
from tests.support.engine import sample

# Each takes a block and a call's arguments. Some learn the inputs from an earlier call.
WAYS = {
    "weights": lambda net, args: quantize_weights(copy.deepcopy(net), "int8"),
    "naive": lambda net, args: quantize_net(net, calib_data=[args], calib_mode="naive"),
    "entropy": lambda net, args: quantize_net(net, "int8", calib_data=[args] * 2, calib_mode="entropy"),
    "called": lambda net, args: quantize_net(called(net, args)),
    "amp": lambda net, args: amp.convert_hybrid_block(net, args, "bfloat16"),
    "amp-called": lambda net, args: amp.convert_hybrid_block(called(net, args), "bfloat16"),
}
every_way = pytest.mark.parametrize("way", WAYS)


def called(net, args):
    net = copy.deepcopy(net)
    net.hybridize()
    net(*copy.deepcopy(args))
    return net


class Layers(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.first, self.second = (nn.Dense(16, flatten=False, in_units=16) for _ in range(2))
        self.initialize(mx.init.Normal(0.3))


class Nested(Layers):
    def forward(self, x, parts):
        return {"sum": self.first(x) + self.second(parts["a"][0] * parts["a"][1])}["sum"]


class Starred(Layers):
    def forward(self, x, *others):
        return self.second(self.first(x) + sum(others))


class Scaled(Layers):
    def forward(self, x, scale):
        return self.second(self.first(x)) * scale


class Scattering(Layers):
    def forward(self, x, places):
        y = self.first(x)
        y[places] = 0
        return self.second(y)


class Cached(Layers):
    def forward(self, x, cache, places):
        cache[0][places] = self.first(x)
        return self.second(cache[0])


class Sliced(Layers):
    def forward(self, x, cache, start):
        cache[start : start + 2] = self.first(x)
        return self.second(cache)


class Remembering(Layers):
    total = None

    def forward(self, x):
        self.total = self.first(x) if self.total is None else self.total + self.first(x)
        return self.second(self.total / 2)


def places(step):
    return np.array([2 * step, 2 * step + 1], "int32")


X = sample(2, 16)
# The arguments of each step, given the cache.
BLOCKS = {
    Nested: lambda step, cache: (X, {"a": [X, X]}),
    Starred: lambda step, cache: (X, X, X),
    Scaled: lambda step, cache: (X, 2.0 + step),
    Scattering: lambda step, cache: (np.tile(X[:1], (2, 1)), places(0)[:1] + step),
    Cached: lambda step, cache: (X, [cache], places(step)),
    Sliced: lambda step, cache: (X, cache, 2 * step),
    Remembering: lambda step, cache: (X,),
}


def assert_rounded(got, want):
    error = float(np.abs(got - want).max() / np.abs(want).max())
    assert 1e-4 < error < 0.06


@every_way
@pytest.mark.parametrize("kind", BLOCKS)
def test_a_narrowed_block_takes_the_same_calls_and_makes_the_same_writes(kind, way):
    net, arguments = kind(), BLOCKS[kind]
    if kind is Remembering:
        net(X)  # Calibration then sees the larger totals.
    narrowed = WAYS[way](net, arguments(0, np.zeros((4, 16))))
    net.total = narrowed.total = None
    caches = np.zeros((4, 16)), np.zeros((4, 16))
    for step in range(2):
        assert_rounded(narrowed(*arguments(step, caches[0])), net(*arguments(step, caches[1])))
    if kind in (Cached, Sliced):
        assert_rounded(*caches)
        assert type(narrowed) is kind


class Optional(Layers):
    def forward(self, x, gain=None, shift=None):
        y = self.first(x)
        return y * (1 if gain is None else gain) + (0 if shift is None else shift)


@pytest.mark.parametrize("way", ["naive", "called", "amp"])
@pytest.mark.parametrize(
    ("kind", "first", "later"),
    [
        (Optional, (X, X), [(X, None, X), (X,), (X, X, X)]),
        (Optional, (X, None, X), [(X, X)]),
        (Starred, (X, X, X), [(X, X)]),
    ],
)
def test_a_later_call_may_give_other_optional_arrays(kind, first, later, way):
    narrowed = WAYS[way](net := kind(), first)
    for arguments in first, *later:
        assert_rounded(narrowed(*arguments), net(*arguments))


@pytest.mark.parametrize("mode", ["none", "naive"])
def test_a_block_that_writes_gets_integer_kernels_and_its_files_keep_them(tmp_path, mode):
    class Streaming(Layers):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv1D(4, 3, padding=1, in_channels=4)
            self.conv.initialize(mx.init.Normal(0.3))

        def forward(self, x, history):
            history[:] = self.conv(x)
            return self.second(self.first(history))

    net, args = Streaming(), (sample(2, 4, 16), np.zeros((2, 4, 16)))
    quantized, other = (
        quantize_net(x, calib_data=args, calib_mode=mode, exclude_layers=["second"])
        for x in (net, Streaming())
    )
    assert not args[1].any()
    assert_rounded(got := quantized(*args), net(*args))
    assert len(re.findall("quantized_(conv|linear)", str(quantized.explain(*args)))) == 2
    quantized.save_parameters(tmp_path / "net.params")
    other.load_parameters(tmp_path / "net.params")
    numpy.testing.assert_array_equal(other(*args).asnumpy(), got.asnumpy())
    graph = onnx.load(quantized.export_onnx(tmp_path / "net.onnx", *args, verify=True)).graph
    assert [x.op_type for x in graph.node].count("QuantizeLinear") == 2


def test_a_marked_copy_leaves_excluded_blocks_in_float32():
    net, cache = Cached(), np.zeros((4, 16))
    converted = amp.convert_hybrid_block(
        net, (X, [cache], places(0)), "bfloat16", excluded_sym_names=["first"]
    )
    converted(X, [cache], places(0))
    numpy.testing.assert_allclose(cache[:2].asnumpy(), net.first(X).asnumpy(), atol=1e-5)


@pytest.mark.parametrize("kind", [Starred, Scattering])
@pytest.mark.parametrize(
    "narrow",
    [
        lambda net, args: quantize_weights(net, "int8"),
        lambda net, args: quantize_net(net),
        lambda net, args: quantize_net(net, calib_data=args, calib_mode="naive"),
        lambda net, args: amp.convert_hybrid_block(net, "bfloat16"),
    ],
)
def test_an_import_needs_no_call(tmp_path, kind, narrow):
    net, args = kind(), BLOCKS[kind](0, None)
    imported = mx.onnx.import_to_gluon(net.export_onnx(tmp_path / "net.onnx", *args))
    assert_rounded(narrow(imported, args)(*args), net(*args))


def test_labels_do_not_go_to_starred_arguments_that_are_never_read():
    class Classic(Layers):
        def hybrid_forward(self, F, x, *args, **kwargs):
            return self.second(self.first(x))

    net = Classic()
    assert_rounded(quantize_net(net, calib_data=[(X, np.zeros(2))], calib_mode="naive")(X), net(X))
