"""A quantized or converted block lets go of the float one, and still traces it at other sizes."""

import gc
import threading
import weakref

import pytest

import mxgluon as mx
from mxgluon import amp, gluon
from mxgluon.contrib.quantization import quantize_net
from tests.support.engine import sample

CONVERSIONS = {
    "int8": lambda net, x: quantize_net(net, calib_data=x, calib_mode="naive"),
    "bfloat16": lambda net, x: amp.convert_hybrid_block(net, x, "bfloat16", cast_params_offline=True),
}


class FixingTheBatch(gluon.HybridBlock):
    def __init__(self, reads_from=None):
        super().__init__()
        self.first, self.second = gluon.nn.Dense(8, in_units=6), gluon.nn.Dense(4, in_units=8)
        self.reads_from, self.step = reads_from, self.layers
        self.initialize(mx.init.Uniform(0.5))

    def layers(self, x):
        return self.second(self.first(x))

    def forward(self, x):
        y = self.step(x).reshape(len(x), -1)
        reads = self.reads_from is not None and len(x) >= self.reads_from
        return y * float(self.second.weight.data().asnumpy().max()) if reads else y


def converted(kind, net):
    x = sample(16, 6)
    return CONVERSIONS[kind](net, x), x[:5], net(x[:5]).asnumpy()


def assert_near(got, want):
    assert abs(got.asnumpy() - want).max() < 0.05 * abs(want).max()


@pytest.mark.parametrize("kind", CONVERSIONS)
def test_the_float_block_and_its_weights_are_freed(kind):
    (net := FixingTheBatch()).hybridize()
    block, x, want = converted(kind, net)
    originals = [weakref.ref(x) for x in (net, net.first, net.first.weight, net.second.weight)]
    del net
    gc.collect()
    assert [x() for x in originals] == [None] * 4
    assert_near(block(x), want)


@pytest.mark.parametrize("kind", CONVERSIONS)
def test_a_block_may_hold_closures_and_what_cannot_be_copied(kind):
    net = FixingTheBatch()
    net.lock, net.step = threading.Lock(), lambda x: net.layers(x)
    block, x, want = converted(kind, net)
    assert_near(block(x), want)


@pytest.mark.parametrize("kind", CONVERSIONS)
def test_a_weight_that_python_reads_is_kept(kind):
    block, x, want = converted(kind, FixingTheBatch(reads_from=0))
    assert_near(block(x), want)


def test_sizes_at_which_python_would_read_a_dropped_weight_are_refused():
    block, _, _ = converted("int8", FixingTheBatch(reads_from=20))
    with pytest.raises(mx.MXNetError, match="16"):
        block(sample(20, 6))
