"""Primitives that the GPU runs by their definitions, and gradients that are changed in place."""

import numpy
import pytest

import mxgluon as mx
from mxgluon import np, npx
from mxgluon._core import primitives as p
from mxgluon._core.engine import CachedFunction
from mxgluon._core.graph import Value
from tests.support.on_gpu import assert_agrees, assert_close, compiled, gpu_device, run, values


def test_borders_and_local_response_agree():
    @compiled
    def both(x: Value):
        margins = dict(before=(0, 0, 2, 9), after=(0, 1, 0, 3))
        padded = [p.extend(x, **margins, mode=mode) for mode in p.BORDERS]
        return [*padded, p.local_response(x, alpha=0.3, beta=0.75, knorm=2.0, window=3)]

    assert_agrees(both, values(2, 5, 3, 4), gradients=True)


def test_gathers_of_elements_searches_and_masks_agree():
    def lookups(x, indices):
        x1, places = x.as_nd_ndarray(), indices.as_nd_ndarray()
        taken = [mx.nd.take(x1, places, axis=1, mode=mode).as_np_ndarray() for mode in ("clip", "wrap")]
        return [*taken, np.take_along_axis(x, indices % 7, 1), np.sort(x, 0)]

    x, indices = values(4, 7), values(4, 9, dtype="int32")
    assert_agrees(lookups, x, indices, gradients=True)
    assert_agrees(lambda x, n: (np.searchsorted(np.sort(n.ravel()), n + 1), *np.nonzero(x > 0)), x, indices)


# One product, a grid of them, and Bluestein's convolution.
@pytest.mark.parametrize("length", [12, 130, 67])
def test_fourier_transforms_agree(length):
    def transforms(x):
        half = np.fft.rfft(x)
        return abs(np.fft.fft(x * x)), half.imag, np.fft.irfft(half * half, length)

    assert_agrees(transforms, values(3, length), gradients=True)


def test_products_of_codes_are_exact():
    @compiled
    def products(x: Value, w: Value, x_zero: Value, w_zero: Value):
        sides = dict(strides=(1, 2), pads_begin=(1, 0), pads_end=(1, 1), dilations=(1, 1), groups=1)
        rows, columns = p.reshape(x, (2, 1350)), p.swap(p.reshape(w, (6, 1350)))
        return p.integer_conv(x, w, x_zero, w_zero, **sides), p.integer_matmul(rows, columns, x_zero, w_zero)

    # The sums go beyond 2**24, where float32 would round them.
    random = numpy.random.default_rng(0)
    x, w = random.integers(200, 256, (2, 150, 3, 3)), random.integers(100, 128, (6, 150, 3, 3))
    arrays = np.array(x, "uint8"), np.array(w, "int8"), np.array(3, "uint8"), np.arange(6, dtype="int8")
    assert_agrees(products, *arrays)


@pytest.mark.parametrize("replays", [False, True])
def test_gradients_of_reads_and_writes_of_rows_are_changed_in_place(replays):
    def write(y, row):
        y[1] = row

    steps = [lambda x: np.sin(x[2]), lambda x, i: npx.embedding(i, x, *x.shape), write]
    read, look_up, write = (CachedFunction(step, static_shape=True) if replays else step for step in steps)

    def loop(x):
        y, total = x * x, 0
        for i in range(4):
            total = total + read(x) * read(y) + look_up(y, np.full((1,), i))[0]
            write(y := y + 1, total)
        return total, y

    before = gpu_device().replays
    for seed in range(3):
        assert_close(*(run(loop, [values(5, 4, seed=seed) / 2], at, True) for at in (mx.gpu(), mx.cpu())))
    assert (gpu_device().replays > before) == replays
