"""Sorts, the top few and running sums, at lengths on both sides of every run and piece."""

import numpy
import pytest

import mxgluon as mx
from mxgluon import np
from mxgluon._core import primitives as p
from mxgluon._core.engine import CachedFunction
from mxgluon._core.graph import Value
from tests.support.on_gpu import EMULATED, assert_agrees, compiled, kernels_of, values

LONG = 9001 if EMULATED else 5_000_001


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("axis", [0, 1])
def test_sorting_is_stable_and_scans_agree(dtype, axis):
    @compiled
    def scans(x: Value):
        ranks = [p.argsort(x, axis, descending) for descending in (False, True)]
        return [*ranks, p.argreduce(x, axis, True), p.argreduce(x, axis, False), p.cumsum(x, axis)]

    for shape in [(3, 5), (33, 64), (2, 1000), (129, 3)]:
        x = np.round(values(*shape) * 4).astype(dtype)
        if dtype == "float32":
            x[1, 1] = x[1, 2] = float("nan")
        assert_agrees(scans, x)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
def test_one_long_line_is_sorted(dtype):
    x = np.round(values(LONG) * 100).astype(dtype)
    order = np.argsort(x.as_in_context(mx.gpu()))
    numpy.testing.assert_array_equal(order.asnumpy(), x.astype("float64").asnumpy().argsort(kind="stable"))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("shape, axis", [((LONG,), 0), ((2, 4500, 3), 1), ((3, 4097), 1)])
def test_a_long_running_sum_is_shared_among_blocks(dtype, shape, axis):
    x, function = values(*shape, dtype=dtype), CachedFunction(lambda x: x.cumsum(axis))
    want = x.asnumpy().cumsum(axis, "float64")
    got = function(x.as_in_context(mx.gpu())).asnumpy()
    numpy.testing.assert_allclose(got, want, rtol=1e-7 * (dtype == "float32"), atol=1e-9)
    assert kernels_of(function, x) == ["cumsum_totals", "cumsum", "cumsum"]


@pytest.mark.parametrize("axis", [0, 1])
def test_the_top_few_are_those_of_a_stable_sort(axis):
    for length, count in (5, 1), (33, 32), (1000, 7), (1000, 70), (LONG, 50):
        x = np.round(values(length, 2) * 8)
        x[3, 1] = float("nan")
        x = x.T if axis else x
        for is_ascend in False, True:
            settings = dict(axis=axis, k=count, ret_typ="both", is_ascend=is_ascend)
            got, want = (mx.npx.topk(x.as_in_context(device), **settings) for device in (mx.gpu(), mx.cpu()))
            for a, b in zip(got, want, strict=True):
                numpy.testing.assert_array_equal(a.asnumpy(), b.asnumpy())


def test_the_top_few_need_no_whole_sort():
    x = values(3, 500)
    assert "ranking" in kernels_of(CachedFunction(lambda x: mx.npx.topk(x, k=5, ret_typ="both")), x)
    assert_agrees(lambda x: (np.argsort(x)[:, :40], np.argsort(-x)[:2, :3], np.argsort(x, 0)[:0]), x)
