"""The 8-bit kernels. Scales are powers of two, so that results must equal float64 arithmetic exactly."""

import numpy as np
import pytest

import mxgluon as mx
from tests.support.engine import hybridized, kernels
from tests.support.isolation import run_tests
from tests.support.raw_kernels import threads

nd = mx.nd


@pytest.fixture(params=[False, True], ids=["fast", "plain"], autouse=True)
def plain(request):
    mx._native.set_plain_only(request.param)
    yield request.param
    mx._native.set_plain_only(False)


def array(values, dtype=None):
    values = np.array(values, dtype, ndmin=1)
    return nd.array(values, dtype=values.dtype)


def grid(scale, zero):
    return [array(scale, "float32")] + ([] if zero is None else [array(zero, "uint8")])


def encoded(real, scale, zero):
    return np.clip(np.rint(real / scale) + (zero or 0), 0, 255).astype("uint8")


def layer(operator, weight, scales, bias, source, target, **settings):
    """A block from codes to codes, or without a `target` to floats."""
    weight, scales, bias = array(weight, "int8"), array(scales, "float32"), array(bias, "float32")
    source, target = grid(*source), target and grid(*target)

    def forward(x):
        real = nd.contrib.dequantize_linear(weight, scales, axis=0)
        y = operator(nd.contrib.dequantize_linear(x, *source), real, bias, **settings)
        return nd.contrib.quantize_linear(y, *target) if target else y

    return hybridized(forward), weight


@pytest.mark.parametrize("seed", range(60))
def test_convolution_is_exact(seed):
    rng = np.random.default_rng(seed)
    rank, depthwise = rng.choice([1, 2, 2, 2, 3]), seed % 4 == 0
    groups = int(rng.choice([3, 16, 21]) if depthwise else rng.choice([1, 1, 1, 2]))
    inputs, filters = (
        (1, groups) if depthwise else (rng.choice([1, 3, 8, 17]), groups * rng.choice([1, 8, 19, 40]))
    )
    kernel, stride, dilate, pad = (
        tuple(rng.integers(low, high, rank).tolist()) for low, high in [(1, 4), (1, 3), (1, 3), (0, 3)]
    )
    settings = dict(kernel=kernel, stride=stride, dilate=dilate, pad=pad, num_group=groups)
    limit, zero = rng.choice([64, 127]), [None, 37][seed % 3 == 0]
    x = rng.integers(0, 256, (rng.integers(1, 4), groups * inputs, *rng.integers(5, 10, rank)), "uint8")
    weight = rng.integers(-limit, limit + 1, (filters, inputs, *kernel))
    scales, bias = 2.0 ** rng.integers(-9, -6, filters), rng.integers(-50, 50, filters)
    target = [None, (2.0, 128), (1.0, None)][rng.integers(3)]
    net, _ = layer(nd.Convolution, weight, scales, bias, (0.5, zero), target, **settings)

    real = (x - float(zero or 0)) * 0.5, weight * scales.reshape(-1, *[1] * (rank + 1)), bias
    expected = nd.Convolution(*(array(part, "float64") for part in real), **settings).asnumpy()
    with threads(1 + seed % 3):
        assert "quantized_conv" in kernels(net, array(x))
        np.testing.assert_array_equal(
            net(array(x)).asnumpy(), encoded(expected, *target) if target else expected
        )


@pytest.mark.parametrize("extreme", [64, -64, 65, -65, 127, -128])
@pytest.mark.parametrize(("kernel", "groups"), [(1, 1), (3, 1), (3, 2), (3, 32)])
def test_the_largest_products_do_not_saturate(extreme, kernel, groups):
    weight = np.full((32, 32 // groups, kernel, kernel), extreme)
    net, _ = layer(nd.Convolution, weight, np.ones(32), np.zeros(32), (1, None), None, num_group=groups)
    y = net(array(np.full((1, 32, 5, 5), 255, "uint8")))
    assert set(y.asnumpy().flat) == {255 * weight[0].sum()}


@pytest.mark.parametrize(
    ("shape", "filters", "pad"), [((1, 32, 12, 12), 32, 1), ((3, 37, 9, 12), 43, 0), ((2, 80, 7, 20), 33, 2)]
)
@pytest.mark.parametrize("target", [None, (4.0, 128)])
def test_a_convolution_large_enough_for_winograd_is_exact(shape, filters, pad, target):
    rng = np.random.default_rng(0)
    x, weight = codes(*shape), rng.integers(-128, 128, (filters, shape[1], 3, 3))
    net, _ = layer(nd.Convolution, weight, 2.0**-10, np.zeros(filters), (1, None), target, pad=pad)
    expected = nd.Convolution(array(x, "float64"), array(weight * 2.0**-10), pad=pad).asnumpy()
    with threads(2):
        got = net(array(x)).asnumpy()
    np.testing.assert_array_equal(got, encoded(expected, *target) if target else expected)


@pytest.mark.parametrize("channels", [1824, 1856])
def test_the_longest_sums_do_not_overflow(channels):
    net, _ = layer(nd.Convolution, np.full((32, channels, 3, 3), -128), 1, np.zeros(32), (1, None), None)
    y = net(array(np.full((1, channels, 14, 14), 255, "uint8")))
    assert set(y.asnumpy().flat) == {-128 * 255 * 9 * channels}


def test_weights_that_outgrow_the_reduced_range_stay_exact():
    net, weight = layer(nd.FullyConnected, np.full((8, 64), 64), np.ones(8), np.zeros(8), (1, None), None)
    x = array(np.full((3, 64), 255, "uint8"))
    for value in (64, 127, -3):
        weight[:] = value
        assert set(net(x).asnumpy().flat) == {255 * 64 * value}


@pytest.mark.parametrize("rows", [(0,), (1,), (7,), (2, 150)])
@pytest.mark.parametrize("limit", [64, 127])
def test_dense_layers_are_exact_for_any_number_of_rows(rows, limit):
    rng = np.random.default_rng(0)
    x, weight = rng.integers(0, 256, (*rows, 77), "uint8"), rng.integers(-limit, limit + 1, (45, 77))
    net, _ = layer(nd.FullyConnected, weight, 2.0**-9, np.arange(45), (1, 100), (2, 90), flatten=False)
    expected = encoded((x - 100.0) @ weight.T * 2.0**-9 + np.arange(45), 2, 90)
    with mx.np_shape():
        np.testing.assert_array_equal(net(array(x)).asnumpy(), expected)


def test_weights_may_be_arguments():
    one = grid(1, None)
    net = hybridized(lambda x, w: nd.FullyConnected(*(nd.contrib.dequantize_linear(v, *one) for v in (x, w))))
    x = np.arange(200, 248, dtype="uint8").reshape(3, 16)
    for value in (5, 127):
        weight = np.full((4, 16), value, "int8")
        assert "quantized_conv" in kernels(net, array(x), array(weight))
        np.testing.assert_array_equal(net(array(x), array(weight)).asnumpy(), x.astype(int) @ weight.T)


def between_grids(function, *inputs, exact=True):
    """Checks `function` on codes against its float64 self, and gives the kernels that ran."""
    sources, target = [(0.5, 100), (0.25, None)][: len(inputs)], (0.5, 64)
    grids, last = [grid(*source) for source in sources], grid(*target)

    def forward(*codes):
        real = (nd.contrib.dequantize_linear(x, *own) for x, own in zip(codes, grids))
        return nd.contrib.quantize_linear(function(*real), *last)

    real = [array((x - float(zero or 0)) * scale) for x, (scale, zero) in zip(inputs, sources)]
    net, expected = hybridized(forward), encoded(function(*real).asnumpy(), *target)
    np.testing.assert_allclose(net(*map(array, inputs)).asnumpy(), expected.astype(int), atol=not exact)
    return kernels(net, *map(array, inputs))


def codes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, "uint8")


@pytest.mark.parametrize("convention", ["valid", "full"])
@pytest.mark.parametrize(("kind", "count_pad"), [("max", None), ("avg", True), ("avg", False)])
@pytest.mark.parametrize("shape", [(2, 19, 8), (2, 35, 8, 9), (1, 3, 4, 5, 6)])
def test_pooling_works_on_codes(shape, kind, count_pad, convention):
    settings = dict(kernel=3, stride=2, pad=1, count_include_pad=count_pad, pooling_convention=convention)
    ran = between_grids(
        lambda x: nd.Pooling(x, pool_type=kind, **settings), codes(*shape), exact=kind == "max"
    )
    assert "quantized_pool" in ran


def test_max_pooling_on_one_grid_keeps_the_codes():
    def pooled(x):
        return nd.Pooling(x, pool_type="max", kernel=3, stride=2, pad=1)

    x, same = codes(2, 83, 7, 8), grid(0.3, 100)
    net = hybridized(
        lambda x: nd.contrib.quantize_linear(pooled(nd.contrib.dequantize_linear(x, *same)), *same)
    )
    np.testing.assert_array_equal(net(array(x)).asnumpy(), pooled(array(x, "float32")).asnumpy())


def test_sums_and_concatenation_work_on_codes():
    a, b = codes(2, 2, 5, 7, 3)
    assert between_grids(lambda a, b: a + b, a, b) == ["quantized_sum"]
    assert "quantized_sum" in between_grids(lambda a, b: nd.concat(a, b, dim=1), a, b[:, :2])


def test_a_sum_that_broadcasts_is_left_to_the_definitions():
    assert "quantized_sum" not in between_grids(nd.broadcast_add, codes(2, 5, 7), codes(2, 5, 1))


@pytest.fixture(params=["int8", "none"])
def tiles(request, monkeypatch, plain):
    """Whether our tiles run dense layers."""
    monkeypatch.setenv("MXGLUON_TILES", request.param)
    return plain or request.param == "int8" or not mx._native.onednn_version()


def dense_layer(seed, filters, depth):
    """A layer on real values, and its twin in NumPy."""
    rng = np.random.default_rng(seed)
    weight, bias = rng.integers(-64, 65, (filters, depth)), rng.integers(-9, 9, filters)
    stored = array(weight, "int8"), array(2.0**-10, "float32"), array(bias, "float32")

    def apply(x):
        return nd.FullyConnected(x, nd.contrib.dequantize_linear(*stored[:2]), stored[2], flatten=False)

    return apply, lambda x: x @ weight.T * 2.0**-10 + bias


@pytest.mark.parametrize("width", [70, 4200])
def test_a_layer_is_rounded_before_its_own_input_is_added(width, tiles):
    layer, twin = dense_layer(0, width, width)
    first, middle, last = grid(0.5, 100), grid(0.25, 120), grid(1, 10)

    def forward(x):
        real = nd.contrib.dequantize_linear(255 - x, *first)
        y = nd.contrib.dequantize_linear(nd.contrib.quantize_linear(layer(real), *middle), *middle)
        return nd.contrib.quantize_linear(y + real, *last) / 1

    x, net = codes(9, width), hybridized(forward)
    real = (155.0 - x) * 0.5
    expected = encoded((encoded(twin(real), 0.25, 120) - 120.0) * 0.25 + real, 1, 10)
    np.testing.assert_array_equal(net(array(x)).asnumpy(), expected)
    assert ("quantized_sum" not in kernels(net, array(x))) == (tiles and width == 70)


def on_its_own_grid(x, **settings):
    own = nd.contrib.quantization_grid(x, **settings)
    return nd.contrib.dequantize_linear(nd.contrib.quantize_linear(x, *own, axis=0), *own, axis=0)


@pytest.mark.parametrize("depth", [50, 4200])
@pytest.mark.parametrize("rows", [1, 40])
def test_grids_by_row_an_activation_and_a_residual_join_the_layer(rows, depth, tiles):
    layer, _ = dense_layer(0, 70, depth)

    def forward(x, residual):
        y = layer(on_its_own_grid(x, per_sample=True))
        return nd.tanh(nd.reshape_like(y, residual, lhs_end=1, rhs_end=-1) + residual)

    rng = np.random.default_rng(0)
    x = array(rng.normal(0.3, 1, (rows, depth)) * rng.uniform(0.1, 1, (rows, 1)), "float32")
    residual, net = array(rng.normal(size=(1, rows, 70)), "float32"), hybridized(forward)
    np.testing.assert_allclose(net(x, residual).asnumpy(), forward(x, residual).asnumpy(), atol=1e-4)
    assert (kernels(net, x, residual) == ["quantized_fit", "quantized_conv"]) == tiles


def test_layers_on_the_same_codes_are_one_product():
    layers, twins = zip(*(dense_layer(seed, 24 + seed, 40) for seed in range(3)))
    source = grid(0.5, 100)

    def forward(x):
        return [-layer(nd.contrib.dequantize_linear(x, *source)) for layer in layers]

    x, net = codes(2, 5, 40), hybridized(forward)
    for got, twin in zip(net(array(x)), twins, strict=True):
        np.testing.assert_array_equal(got.asnumpy(), -twin((x - 100.0) * 0.5))
    assert kernels(net, array(x)).count("quantized_conv") == 1


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("per_sample", [False, True])
@pytest.mark.parametrize("length", [1, 37, 40_000])
@pytest.mark.parametrize("odd", [0, 1e-40, np.inf, -np.inf, np.nan, -np.nan])
def test_one_kernel_finds_a_grid_and_encodes_as_defined(symmetric, per_sample, length, odd):
    def forward(x):
        own = nd.contrib.quantization_grid(x, symmetric=symmetric, per_sample=per_sample)
        return nd.contrib.quantize_linear(x, *own, axis=0), *own

    x = np.float32(np.random.default_rng(0).normal(size=(5, length)))
    x[1], x[2], x[3] = abs(x[1]), -abs(x[2]), 0
    x[3, -1], net = odd, hybridized(forward)
    with threads(2):
        for got, expected in zip(net(array(x)), forward(array(x)), strict=True):
            np.testing.assert_array_equal(got.asnumpy(), expected.asnumpy())
    assert kernels(net, array(x)) == ["quantized_fit"]


@pytest.mark.parametrize("shape", [(2, 3, 9, 37), (1, 1, 20), (2, 2, 3, 4, 5), (0, 3, 5, 5)])
def test_an_image_is_encoded_and_padded_in_one_pass(shape, monkeypatch):
    monkeypatch.setenv("MXGLUON_TILES", "int8")
    rng, source, one = np.random.default_rng(0), grid(0.5, 77), grid(1, None)
    weight = array(rng.integers(-64, 65, (16, shape[1], *[3] * len(shape[2:]))), "int8")

    def forward(x):
        x = nd.contrib.dequantize_linear(nd.contrib.quantize_linear(x, *source), *source)
        return nd.Convolution(x, nd.contrib.dequantize_linear(weight, *one), pad=2, stride=2)

    with mx.np_shape():
        x, net = array(rng.integers(-200, 400, shape) / 4, "float32"), hybridized(forward)
        np.testing.assert_array_equal(net(x).asnumpy(), forward(x).asnumpy())
        assert not x.size or kernels(net, x)[:2] == ["quantized_pad", "quantized_conv"]


@pytest.mark.parametrize(("groups", "limit"), [(1, 64), (1, 127), (512, 127)])
def test_weights_come_back_from_their_packed_form(groups, limit, tiles):
    values = np.random.default_rng(0).integers(-limit, limit + 1, (512, 1 if groups > 1 else 6, 3, 3))
    net, weight = layer(nd.Convolution, values, 1, np.zeros(512), (1, 9), None, num_group=groups)
    x = array(codes(1, groups * values.shape[1], 6, 6))
    first = net(x).asnumpy()
    np.testing.assert_array_equal(weight.asnumpy(), values)
    np.testing.assert_array_equal(net(x).asnumpy(), first)


def test_the_baseline_instruction_set_is_exact_too(plain):
    chosen = f"{'plain' if plain else 'fast'} and (saturate or winograd or dense_layers or pool or image)"
    run_tests(__file__, "-k", chosen, MXGLUON_MAX_ISA="baseline")
