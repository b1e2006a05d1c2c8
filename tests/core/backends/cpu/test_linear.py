"""Convolution and matmul: the default kernels and the plain ones against NumPy in float64."""

import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mxgluon as mx
from mxgluon import _native
from mxgluon._core import primitives as p
from mxgluon._core.engine import CachedFunction, Op
from tests.kernels import epilogue
from tests.support import references
from tests.support.isolation import run_tests
from tests.support.raw_kernels import pick, run_kernel, threads

# Each as a primitive and in NumPy.
ACTIVATIONS = {name: (f, references.ACTIVATIONS[name]) for name, f in epilogue.ACTIVATIONS.items()}


@pytest.fixture(params=["default-float32", "plain-float32", "plain-float64"])
def dtype(request):
    kernels, name = request.param.split("-")
    _native.set_plain_only(kernels == "plain")
    with threads(3):  # so that chunks are uneven
        yield np.dtype(name)
    _native.set_plain_only(False)


class Compiled:
    """`body(*inputs, *parameters)` as a hybridized block runs it: the parameters may be packed."""

    def __init__(self, body, inputs, parameters=()):
        self.inputs, self.parameters = (
            [mx.nd.array(x, dtype=x.dtype) for x in xs] for xs in (inputs, parameters)
        )
        operator = Op(body, "under_test")
        self.function = CachedFunction(lambda *arrays: operator(*arrays, *self.parameters))

    def __call__(self):
        return self.function(*self.inputs).asnumpy()

    @property
    def implementation(self):
        steps = self.function._steps(tuple(self.inputs), {})
        (name,) = [name for kernel, name, _ in steps if kernel.startswith(("conv", "matmul"))]
        return name


def assert_close(result, expected, note=""):
    assert result.shape == expected.shape
    allowed = {"float32": 1e-5, "float64": 1e-13}.get(result.dtype.name, 0)
    # The floor is for results of a few elements that happen to cancel.
    assert np.linalg.norm(result - expected) <= allowed * max(np.linalg.norm(expected), 1), note


class Convolution:
    """Random operands, and what NumPy makes of them."""

    def __init__(self, random, dtype, data, weight, **geometry):
        rank = len(data) - 2
        ones, zeros = (1,) * rank, (0,) * rank
        defaults = {"strides": ones, "dilations": ones, "pads_begin": zeros, "pads_end": zeros, "groups": 1}
        self.geometry = geometry = defaults | geometry
        self.note = f"{data} {weight} {geometry}"
        self.x = random.standard_normal(data).astype(dtype)
        self.w = (random.standard_normal(weight) / max(math.prod(weight[1:]), 1) ** 0.5).astype(dtype)

        self.layer = layer = references.Convolution(data, weight, **geometry)
        self.dy = random.standard_normal(layer.result).astype(dtype)

    y = property(lambda self: self.layer.forward(self.x, self.w))
    dx = property(lambda self: self.layer.data_gradient(self.dy, self.w))
    dw = property(lambda self: self.layer.weight_gradient(self.x, self.dy))

    def passes(self, constant):
        """Forward and both gradients, each with its expected result."""
        geometry, size, kernel = self.geometry, self.x.shape[2:], self.w.shape[2:]

        def weighted(body, x):
            return Compiled(body, [x], [self.w]) if constant else Compiled(body, [x, self.w])

        return [
            (weighted(lambda x, w: p.conv(x, w, **geometry), self.x), self.y),
            (weighted(lambda dy, w: p.conv_grad_data(dy, w, size=size, **geometry), self.dy), self.dx),
            (
                Compiled(
                    lambda x, dy: p.conv_grad_weight(x, dy, kernel=kernel, **geometry), [self.x, self.dy]
                ),
                self.dw,
            ),
        ]

    def check(self, constant):
        passes = self.passes(constant)
        for compiled, expected in passes:
            assert_close(compiled(), expected, self.note)
        return [compiled for compiled, _ in passes]


def random_convolution(random, dtype):
    rank = pick(random, 1, 2, 2, 3)

    def per_axis(*choices):
        return tuple(pick(random, *choices) for _ in range(rank))

    groups, channels, filters = (
        pick(random, 1, 1, 2, 3),
        pick(random, 1, 3, 16, 17, 70),
        pick(random, 1, 5, 16, 33, 80),
    )
    if random.random() < 0.25:
        groups, channels, filters = pick(random, 2, 7, 16, 48), 1, pick(random, 1, 1, 1, 2)
    kernel, dilations, begins = (
        per_axis(1, 1, 2, 3, 3, 5 if rank < 3 else 3),
        per_axis(1, 1, 1, 2, 3),
        per_axis(0, 0, 1, 2, 4),
    )
    ends = pick(random, begins, per_axis(0, 1, 3))
    least = np.maximum(np.subtract(kernel, 1) * dilations + 1 - begins - ends, 1)
    sizes = (least + random.integers(0, (40, 12, 4)[rank - 1], rank)).tolist()
    data, weight = (pick(random, 1, 2, 3), groups * channels, *sizes), (groups * filters, channels, *kernel)
    geometry = {
        "strides": per_axis(1, 1, 2, 3),
        "dilations": dilations,
        "pads_begin": begins,
        "pads_end": ends,
    }
    return Convolution(random, dtype, data, weight, groups=groups, **geometry)


def padded_by(pad):
    return {"pads_begin": (pad, pad), "pads_end": (pad, pad)}


# One for each implementation that float32 may choose.
FAMILIES = {
    "few-channels": ((2, 3, 15, 14), (16, 3, 5, 5), {"strides": (2, 2), **padded_by(2)}),
    "pointwise": ((2, 600, 7, 5), (45, 600, 1, 1), {}),
    "strided": ((2, 64, 11, 12), (96, 64, 3, 3), {"strides": (2, 2), **padded_by(1)}),
    "winograd": ((2, 32, 18, 23), (48, 32, 3, 3), padded_by(1)),
    "depthwise": ((2, 48, 13, 11), (48, 1, 3, 3), {"groups": 48, **padded_by(1)}),
    "narrow-groups": ((2, 48, 9, 14), (48, 4, 3, 3), {"groups": 12, **padded_by(1)}),
    "groups": ((2, 15, 9, 14), (48, 5, 3, 3), {"groups": 3, **padded_by(1)}),
    "multiplier": ((2, 20, 9, 8), (40, 1, 5, 2), {"groups": 20, "dilations": (1, 2), **padded_by(2)}),
    "thin": ((3, 40, 15, 14), (3, 40, 3, 5), padded_by(1)),
    "mostly-padding": ((4, 64, 15, 14), (48, 64, 3, 3), {"dilations": (9, 9), **padded_by(9)}),
    "odd-depthwise": ((2, 13, 9, 8), (13, 1, 3, 3), {"groups": 13}),
}


def family(name, random, dtype="float32"):
    data, weight, geometry = FAMILIES[name]
    return Convolution(random, dtype, data, weight, **geometry)


def test_convolution_and_its_gradients_match_numpy_on_random_shapes(dtype):
    random = np.random.default_rng(0)
    for trial in range(60):
        random_convolution(random, dtype).check(constant=trial % 2)


@pytest.mark.parametrize(
    ("data", "weight"),
    [
        ((0, 4, 5, 5), (3, 4, 3, 3)),
        ((2, 0, 5, 5), (3, 0, 3, 3)),
        ((2, 4, 5, 5), (0, 4, 3, 3)),
        ((2, 4, 0, 5), (3, 4, 1, 3)),
    ],
)
def test_empty_convolutions_give_zeros(dtype, data, weight):
    for constant in False, True:
        Convolution(np.random.default_rng(0), dtype, data, weight, **padded_by(1)).check(constant)


def test_a_small_weight_gradient_sums_many_pixels(dtype):
    Convolution(np.random.default_rng(0), dtype, (6, 4, 40, 41), (6, 2, 3, 3), groups=2).check(constant=False)


@pytest.mark.parametrize("name", FAMILIES)
def test_convolution_folds_shift_scale_bias_residual_and_activation(dtype, name):
    random = np.random.default_rng(1)
    case = family(name, random, dtype)
    shift, scale, bias = 3 * random.standard_normal((3, len(case.w), 1, 1)).astype(dtype)
    for index, (primitive, reference) in enumerate(ACTIVATIONS.values()):
        factor = 1 + index % 2  # A residual that is an intermediate is overwritten, and an input is not.

        def body(x, residual, w, shift, scale, bias, primitive=primitive, factor=factor):
            residual = residual if factor == 1 else residual * factor
            return primitive((p.conv(x, w, **case.geometry) + shift) * scale + bias + residual)

        result = Compiled(body, [case.x, case.dy], [case.w, shift, scale, bias])()
        assert_close(result, reference((case.y + shift) * scale + bias + case.dy * factor))


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("activation", ["relu", "relu6"])
def test_a_fused_clamp_keeps_nan(name, activation):
    case = family(name, np.random.default_rng(2))
    primitive, _ = ACTIVATIONS[activation]
    compiled = Compiled(lambda x, w: primitive(p.conv(x, w, **case.geometry)), [case.x * np.nan], [case.w])
    assert np.isnan(compiled()).all()


@pytest.mark.parametrize("name", FAMILIES)
def test_packed_weights_follow_a_change(name):
    for compiled, expected in family(name, np.random.default_rng(3)).passes(constant=True)[:2]:
        compiled()
        compiled.parameters[0] *= -2
        assert_close(compiled(), -2 * expected)


@pytest.mark.parametrize("name", FAMILIES)
def test_results_repeat_bit_for_bit_across_calls_and_calling_threads(name):
    with threads(3), ThreadPoolExecutor(3) as pool:
        for compiled, _ in family(name, np.random.default_rng(4)).passes(constant=True):
            first = compiled()
            for repeat in [pool.submit(compiled) for _ in range(6)]:
                np.testing.assert_array_equal(repeat.result(), first)


@pytest.mark.parametrize("stride", [1, 2])
def test_one_trace_keeps_apart_the_packed_weights_of_different_sizes(stride):
    def case(size):
        shapes = (2, 32, *size), (32, 32, 3, 3)
        return Convolution(
            np.random.default_rng(0), "float32", *shapes, strides=(stride,) * 2, **padded_by(1)
        )

    first = case((3, 3))

    def body(x, dy, w):
        w = w * 2  # computed ahead of the call, and then needed only for packing
        return p.conv(x, w, **first.geometry), p.conv_grad_data(dy, w, size=x.shape[2:], **first.geometry)

    compiled = Compiled(body, [], [first.w])
    for size in (3, 3), (1, 2), (2, 1), (24, 20), (6, 6), (3, 3):
        each = case(size)
        results = compiled.function(mx.nd.array(each.x), mx.nd.array(each.dy))
        for result, (separate, _) in zip(results, each.passes(constant=True)):
            separate.parameters[0][:] = 2 * first.w
            assert_close(result.asnumpy(), separate(), size)


@pytest.mark.parametrize("workers", [1, 3])
def test_winograd_is_within_its_error_bound_at_every_edge(workers):
    random = np.random.default_rng(5)
    shapes = [
        (1, 64, 64, 45, 43),
        (9, 128, 128, 6, 6),
        (1, 16, 16, 70, 90),
        (2, 528, 80, 12, 11),
        (5, 96, 112, 2, 21),
    ]
    shapes += [
        (pick(random, 2, 3), pick(random, 32, 48), pick(random, 32, 80), *random.integers(14, 23, 2).tolist())
        for _ in range(8)
    ]
    used = set()
    with threads(workers):
        for index, (batch, channels, filters, *sizes) in enumerate(shapes):
            begins, ends = random.integers(0, 4, (2, 2)).tolist() if index >= 5 else [(1, 1)] * 2
            data, weight = (batch, channels, *sizes), (filters, channels, 3, 3)
            case = Convolution(
                random, "float32", data, weight, pads_begin=tuple(begins), pads_end=tuple(ends)
            )
            used |= {(i, each.implementation[:12]) for i, each in enumerate(case.check(constant=index % 2))}
    assert used >= {(i, name) for i in range(3) for name in ("winograd 2x2", "winograd 4x4")}


@pytest.mark.parametrize("channels, filters", [(256, 176), (144, 272)])
def test_winograd_transforms_large_changing_weights_a_slab_at_a_time(channels, filters):
    case = Convolution(
        np.random.default_rng(6), "float32", (9, channels, 7, 8), (filters, channels, 3, 3), **padded_by(1)
    )
    with threads(3):
        assert all(each.implementation.startswith("winograd") for each in case.check(constant=False))


def test_depthwise_rows_of_three_taps_match_numpy_at_every_width(dtype):
    random = np.random.default_rng(7)
    for width, stride, begin, end in itertools.product(range(1, 12), (1, 2), (0, 1), (0, 1)):
        if width + begin + end >= 3:
            geometry = dict(groups=48, strides=(1, stride), pads_begin=(1, begin), pads_end=(1, end))
            case = Convolution(random, dtype, (2, 48, 3, width), (48, 1, 3, 3), **geometry)
            compiled, expected = case.passes(constant=True)[0]
            assert_close(compiled(), expected, case.note)


def test_narrow_groups_match_numpy_at_every_width():
    random = np.random.default_rng(0)
    for width in range(1, 40):
        groups, members, filters = pick(random, (8, 2, 2), (12, 4, 4), (6, 8, 8), (3, 24, 16), (2, 1, 32))
        begin, end = (1, 1) if width < 3 else (pick(random, 0, 1), pick(random, 0, 1))
        geometry = {
            "strides": (pick(random, 1, 3), pick(random, 1, 1, 2)),
            "dilations": (pick(random, 1, 2), 1),
            "pads_begin": (pick(random, 0, 3), begin),
            "pads_end": (1, end),
        }
        data = (pick(random, 1, 2), groups * members, pick(random, 5, 30), width)
        weight = (groups * filters, members, pick(random, 1, 3), 3)
        with threads(pick(random, 1, 3)):
            case = Convolution(random, "float32", data, weight, groups=groups, **geometry)
            assert case.check(constant=width % 2)[0].implementation.startswith("grouped")


def test_nan_stays_in_its_group():
    case = family("narrow-groups", np.random.default_rng(0))
    case.x[:, 5] = np.nan
    result = case.passes(constant=True)[0][0]()
    assert np.isnan(result).any((0, 2, 3)).nonzero()[0].tolist() == [4, 5, 6, 7]


@pytest.mark.parametrize("value", [np.inf, np.nan, 1e9, -3e38])
@pytest.mark.parametrize("size, tile", [(30, "4x4"), (6, "2x2")])
def test_winograd_keeps_a_wild_pixel_inside_its_own_window(size, tile, value):
    data, weight = (9, 128, size, size), (64, 128, 3, 3)
    case = Convolution(np.random.default_rng(0), "float32", data, weight, **padded_by(1))
    # One at each place in a tile, among ordinary pixels, and one among zeros.
    case.x[0] = 0
    for image in range(9):
        case.x[image, image, 1 + image % 4, image // 2] = value
    is_reached = case.layer.forward(~(abs(case.x) < 100), np.ones(weight)) > 0
    compiled, expected = case.passes(constant=True)[0]
    result = compiled()
    assert compiled.implementation.startswith(f"winograd {tile}")
    assert_close(result[~is_reached], expected[~is_reached])
    assert not result[0][~is_reached[0]].any()
    np.testing.assert_allclose(
        result[is_reached], expected[is_reached], rtol=1e-3, atol=1e-6 * min(abs(value), 1e38)
    )


def test_a_huge_pixel_whose_outputs_are_masked_leaves_winograds_weight_gradient_alone():
    case = family("winograd", np.random.default_rng(0))
    case.x[1, :, 9, 10], case.dy[1, :, 8:11, 9:12] = 1e9, 0
    compiled, expected = case.passes(constant=False)[2]
    assert compiled.implementation.startswith("winograd")
    assert_close(compiled(), expected)


def test_winograd_can_be_switched_off(monkeypatch):
    case = family("winograd", np.random.default_rng(6))
    assert all("winograd" in compiled.implementation for compiled in case.check(constant=True))
    monkeypatch.setenv("MXGLUON_WINOGRAD", "0")
    assert not any("winograd" in compiled.implementation for compiled in case.check(constant=True))


def random_matrices(random, dtype, batch, rows, columns):
    """A view that may be transposed, padded, broadcast or reversed, with its batch axes in any order."""
    shape = [*(pick(random, size, size, 1) for size in batch), rows, columns]
    inner = pick(random, len(batch), len(batch) + 1)
    order = [*random.permutation([axis for axis in range(len(shape)) if axis != inner]), inner]
    stored = [shape[axis] for axis in order]
    memory = (3 * random.standard_normal([*stored[:-1], stored[-1] + pick(random, 0, 0, 3)])).astype(dtype)
    view = memory[..., : stored[-1]].transpose(np.argsort(order))
    return np.broadcast_to(view[..., :: pick(random, *[1] * 9, -1), :], (*batch, rows, columns))


def check_random_matmuls(dtype, trials):
    random = np.random.default_rng(7)
    for _ in range(trials):
        batch = [pick(random, 1, 2, 3) for _ in range(pick(random, 0, 0, 1, 2))]
        rows, depth, columns = (pick(random, 1, 1, 2, 5, 7, 16, 33, 64, 100, 100, 530) for _ in range(3))
        inputs = [
            random_matrices(random, dtype, batch, *shape) for shape in ((rows, depth), (depth, columns))
        ]
        expected = inputs[0].astype(float) @ inputs[1].astype(float)
        out = np.full(expected.shape, 77, dtype)
        epilogue = [part for part in ("bias", "residual") if pick(random, 0, 1)]
        if "bias" in epilogue:
            inputs.append(random.integers(-9, 9, columns).astype(dtype))
        if "residual" in epilogue:
            inputs.append(pick(random, out, random.integers(-9, 9, out.shape).astype(dtype)))
        expected = sum(inputs[2:], expected)
        activation = pick(random, "", "relu")
        run_kernel("matmul", inputs, [out], activation=activation, epilogue=epilogue)
        assert_close(out, ACTIVATIONS[activation][1](expected), [(x.shape, x.strides) for x in inputs])


def test_matmul_matches_numpy_on_random_shapes_and_strides(dtype):
    check_random_matmuls(dtype, 120)


@pytest.mark.parametrize("name", ["int32", "int64"])
def test_integer_matmul_is_exact_and_wraps(name):
    check_random_matmuls(np.dtype(name), 30)
    limits = np.iinfo(name)
    a, b = np.random.default_rng(8).integers(limits.min, limits.max, (2, 19, 19), name)
    np.testing.assert_array_equal(Compiled(p.matmul, [a, b])(), a @ b)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((1, 64), (64, 64)),
        ((2100, 9), (9, 21)),
        ((3, 13, 1100), (1100, 150)),
        ((4, 40, 70), (4, 70, 3)),
        ((2, 3, 5, 20), (2, 1, 20, 18)),
        ((700, 300), (300, 2)),
        ((5, 0), (0, 7)),
    ],
)
def test_matmul_by_a_parameter_folds_bias_and_activation(dtype, left, right):
    random = np.random.default_rng(9)
    a, b, bias = (random.standard_normal(shape).astype(dtype) for shape in (left, right, right[-1:]))
    b /= max(left[-1], 1) ** 0.5
    for primitive, reference in ACTIVATIONS.values():
        compiled = Compiled(lambda a, b, bias, f=primitive: f(p.matmul(a, b) + bias), [a], [b, bias])
        assert_close(compiled(), reference(a.astype(float) @ b.astype(float) + bias))


def test_convolution_refuses_data_that_is_not_channels_last():
    x, w, y = (np.zeros(shape, "float32") for shape in ((1, 2, 5), (1, 2, 1), (1, 1, 5)))
    with pytest.raises(mx.MXNetError, match="expects a dense channels-last operand"):
        run_kernel("conv", [x, w], [y], strides=[1], pads_begin=[0], groups=1)


@pytest.mark.parametrize(
    "cap", {"avx2": ["baseline"], "avx512": ["baseline", "avx2"]}.get(_native.instruction_set(), [])
)
def test_narrower_instruction_sets_pass_too(cap):
    run_tests(__file__, "-k", "not narrower and not plain-float32", MXGLUON_MAX_ISA=cap)
