"""The fused kernel against NumPy, on views of any strides."""

import itertools
import math

import numpy as np
import pytest

from tests.support.fused_loops import ELEMENTARY, INTEGERS, apply, edge_values, fused
from tests.support.raw_kernels import BFLOAT16, DTYPES, dtype_name, sample, threads

FLOATS = ["float32", "float64", "float16"]
NUMBERS = FLOATS + INTEGERS
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def reduce(reducer, x, axes):
    out = np.full([1 if axis in axes else n for axis, n in enumerate(x.shape)], 77, x.dtype)
    fused([x], [], [np.broadcast_to(out, x.shape)], reducers=[reducer], axes=axes)
    return out


def random_shape(rng):
    """Sizes on both sides of a vector, a tile and the threshold for threads."""
    while True:
        extents = [1, 2, 3, 5, 8, 17, 32, 33, 70, 200, 1024, 1031, 5000]
        shape = tuple(int(n) for n in rng.choice(extents, rng.integers(0, 6)))
        if math.prod(shape) <= 200_000:
            return shape


def random_view(rng, shape, dtype, broadcast=True):
    """Small whole numbers, dense or else permuted, padded, stepped, reversed and broadcast."""
    odds = rng.choice([0, 0.15, 0.4])
    stretch = rng.choice([0, 0, 0.5, 1]) if broadcast else 0
    own = [1 if rng.random() < stretch else n for n in shape]
    order = rng.permutation(len(shape)) if rng.random() < 2 * odds else np.arange(len(shape))
    steps = [int(rng.choice([-1, 2])) if rng.random() < odds / 2 else 1 for _ in shape]
    room = [n * abs(step) + (rng.random() < odds) for n, step in zip(own, steps, strict=True)]
    base = np.array(rng.integers(-3, 4, [room[axis] for axis in order])).astype(dtype)
    view = base.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]
    view = view[(*(slice(n) for n in own), ...)]
    return np.broadcast_to(view, shape) if broadcast else view


def assert_within_ulps(actual, exact, ulps):
    rounded = exact.astype(actual.dtype)
    special = ~np.isfinite(rounded)
    np.testing.assert_array_equal(actual[special], rounded[special])
    error = np.abs(actual[~special] - exact[~special])
    spacing = np.spacing(np.minimum(np.abs(rounded[~special]), np.finfo(actual.dtype).max / 2))
    np.testing.assert_array_less(error / spacing.astype("float64"), ulps)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", ELEMENTARY)
def test_elementary_functions_are_within_a_few_ulps(op, dtype):
    rng = np.random.default_rng(0)
    any_size = rng.choice([-1, 1], 3000) * 10 ** rng.uniform(-45, 38, 3000)
    spread = [rng.uniform(-bound, bound, 3000) for bound in (1, 5, 110, 1e6)]
    x = np.concatenate([edge_values(dtype), any_size, *spread]).astype(dtype)
    assert_within_ulps(apply(op, dtype, x), ELEMENTARY[op](x.astype("float64")), 6)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 1e-14)])
def test_erfinv_inverts_erf(dtype, tolerance):
    near_one = 1 - np.logspace(-1, np.log10(np.finfo(dtype).eps), 200)
    y = np.concatenate([np.linspace(-0.999, 0.999, 2000), np.logspace(-30, -1, 100), near_one]).astype(dtype)
    x = apply("erfinv", dtype, y).astype("float64")
    size, erf, erfc = np.abs(y).astype("float64"), np.vectorize(math.erf), np.vectorize(math.erfc)
    miss = np.where(size < 0.5, erf(np.abs(x)) - size, (1 - size) - erfc(np.abs(x)))
    np.testing.assert_array_less(np.abs(miss * np.exp(x * x) / x), tolerance)
    np.testing.assert_array_equal(np.sign(x), np.sign(y))
    edges = apply("erfinv", dtype, np.array([0, 1, -1, 1.5, np.nan], dtype))
    np.testing.assert_array_equal(edges, [0, np.inf, -np.inf, np.nan, np.nan])


def test_lgamma_and_its_derivative_digamma():
    x = np.concatenate([np.linspace(0.05, 40, 500), np.linspace(-5.9, -5.1, 20), [-0.5]])
    lgamma = np.vectorize(math.lgamma)
    np.testing.assert_allclose(apply("lgamma", "float64", x), lgamma(x), rtol=1e-12, atol=1e-14)
    slope = (lgamma(x + 1e-6) - lgamma(x - 1e-6)) / 2e-6
    np.testing.assert_allclose(apply("digamma", "float64", x), slope, rtol=1e-6, atol=1e-7)
    edges = apply("digamma", "float64", np.array([1, 0, -2, np.inf, -np.inf]))
    np.testing.assert_allclose(edges, [-np.euler_gamma, -np.inf, np.nan, np.inf, np.nan], rtol=1e-14)


EXACT = {
    "neg": (np.negative, NUMBERS),
    "abs": (np.abs, NUMBERS),
    "sign": (np.sign, NUMBERS),
    "floor": (np.floor, FLOATS),
    "ceil": (np.ceil, FLOATS),
    "trunc": (np.trunc, FLOATS),
    "round": (np.rint, FLOATS),
    "invert": (np.invert, [*INTEGERS, "bool"]),
    "add": (np.add, NUMBERS),
    "sub": (np.subtract, NUMBERS),
    "mul": (np.multiply, NUMBERS),
    "div": (np.divide, FLOATS),
    "mod": (np.mod, NUMBERS),
    "maximum": (np.maximum, [*NUMBERS, "bool"]),
    "minimum": (np.minimum, [*NUMBERS, "bool"]),
    "eq": (np.equal, [*NUMBERS, "bool"]),
    "ne": (np.not_equal, [*NUMBERS, "bool"]),
    "lt": (np.less, [*NUMBERS, "bool"]),
    "le": (np.less_equal, [*NUMBERS, "bool"]),
    "bit_and": (np.bitwise_and, [*INTEGERS, "bool"]),
    "bit_or": (np.bitwise_or, [*INTEGERS, "bool"]),
    "bit_xor": (np.bitwise_xor, [*INTEGERS, "bool"]),
}


@pytest.mark.parametrize("op", EXACT)
def test_exact_operations_equal_numpy_on_every_pair_of_edge_values(op):
    reference, dtypes = EXACT[op]
    for values in map(edge_values, dtypes):
        operands = [values[:, None], values][: reference.nin]
        expected = reference(*operands)
        np.testing.assert_array_equal(apply(op, expected.dtype, *operands), expected)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_relu_keeps_nan(dtype):
    x = edge_values(dtype)
    np.testing.assert_array_equal(apply("relu", dtype, x), np.maximum(x, 0))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("op", "reference"), [("pow", np.float_power), ("atan2", np.arctan2)])
def test_pow_and_atan2_treat_scalars_as_arrays(op, reference, dtype):
    x = edge_values(dtype)
    for scalar in x:
        for y in (np.array(scalar), np.full_like(x, scalar)):
            exact = reference(x.astype("float64"), np.full(x.shape, scalar, "float64"))
            assert_within_ulps(apply(op, dtype, x, y), exact, 3)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_division_truncates_and_powers_wrap(dtype):
    values = edge_values(dtype)
    modulus = 2 ** (8 * values.itemsize)

    def quotient(a, b):
        return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)

    def power(a, b):
        return pow(a, abs(b), modulus) if b >= 0 or abs(a) == 1 else 0

    for op, reference in (("div", quotient), ("pow", power)):
        actual = apply(op, dtype, values[:, None], values).ravel().tolist()
        expected = [reference(a, b) % modulus for a, b in itertools.product(values.tolist(), repeat=2)]
        assert [value % modulus for value in actual] == expected


@pytest.mark.parametrize("source", [*NUMBERS, "bool"])
def test_casts_equal_numpy_and_saturate_where_it_is_undefined(source):
    x = np.tile(edge_values(source), 3)
    for target in [*NUMBERS, "bool"]:
        expected = x.astype(target)
        if source in FLOATS and target in INTEGERS:
            limits = np.iinfo("int64" if target == "int64" else "int32")
            whole = [0 if v != v else int(min(max(v, limits.min), limits.max)) for v in x.tolist()]
            expected = np.array(whole, "int64").astype(target)
        np.testing.assert_array_equal(apply("cast", target, x), expected)


def test_float16_converts_exactly_and_rounds_once_to_even():
    halves = np.arange(1 << 16, dtype="uint16").view("float16")
    np.testing.assert_array_equal(apply("cast", "float32", halves), halves.astype("float32"))
    finite = np.append(halves[:0x7C00].astype("float64"), 65536)
    for dtype in ("float32", "float64"):
        ties = ((finite[1:] + finite[:-1]) / 2).astype(dtype)
        x = np.concatenate([ties, -np.nextafter(ties, ties * 2), np.nextafter(ties, ties / 2)])
        np.testing.assert_array_equal(apply("cast", "float16", x), x.astype("float16"))


def test_bfloat16_rounds_to_even_and_keeps_nan():
    bits = np.array([0x3F808000, 0x3F818000, 0x3F808001, 0x7F7FFFFF, 0x7F800001, 0x80000000], "uint32")
    rounded = apply("cast", BFLOAT16, np.tile(bits.view("float32"), 9))
    assert rounded.tolist() == [0x3F80, 0x3F82, 0x3F81, 0x7F80, 0x7FC0, 0x8000] * 9
    assert apply("cast", BFLOAT16, np.arange(70) % 2 == 0).tolist() == [0x3F80, 0] * 35
    np.testing.assert_array_equal(apply("cast", "float32", rounded).view("uint32") >> 16, rounded)


def test_float16_chains_round_only_at_casts_and_stores():
    x, out = np.full(20, 2048, "float16"), np.zeros(20, "float16")
    fused([x, np.ones_like(x)], ["add float16 0 1", "sub float16 2 0"], [out])
    assert set(out) == {1}
    fused([x, np.ones_like(x)], ["add float16 0 1", "cast float16 2", "sub float16 3 0"], [out])
    assert set(out) == {0}


@pytest.mark.parametrize("dtype", DTYPES)
def test_copies_fill_their_view_and_nothing_else(dtype):
    rng = np.random.default_rng(1)
    for _ in range(40):
        shape = random_shape(rng)
        source, target = random_view(rng, shape, dtype), random_view(rng, shape, dtype, broadcast=False)
        before = target.copy()
        whole_before = target.base.copy()
        fused([source], [], [target])
        np.testing.assert_array_equal(target, source)
        target[...] = before
        np.testing.assert_array_equal(target.base, whole_before)


def random_chain(rng, values):
    """Appends the values of random instructions, which stay exact, and returns the instructions."""
    code = []

    def emit(op, result, *ids):
        values.append(np.asarray(result))
        code.append(f"{op} {dtype_name(values[-1])} " + " ".join(map(str, ids)))
        return len(values) - 1

    dtype = values[0].dtype
    for _ in range(rng.integers(0, 7)):
        a, b = rng.choice([i for i, value in enumerate(values) if value.dtype == dtype], 2)
        op = str(rng.choice(["add", "sub", "maximum", "neg", "where", "cast"]))
        if op in EXACT:
            ids = [a, b][: EXACT[op][0].nin]
            emit(op, EXACT[op][0](*(values[i] for i in ids)), *ids)
            continue
        less = emit("lt", values[a] < values[b], a, b)
        if op == "cast":
            emit(op, values[less].astype(dtype), less)
        else:
            emit(op, np.where(values[less], values[b], values[a]), less, b, a)
    return code


@pytest.mark.parametrize("seed", range(8))
def test_random_chains_store_reduce_and_overwrite_their_inputs(seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        shape, dtype = random_shape(rng), rng.choice(["float32"] * 5 + NUMBERS)
        writable = [random_view(rng, shape, dtype, broadcast=False) for _ in range(rng.integers(0, 3))]
        inputs = writable + [random_view(rng, shape, dtype) for _ in range(rng.integers(1, 4))]
        values = [x.copy() for x in inputs]
        code = random_chain(rng, values)
        axes = tuple(axis for axis in range(len(shape)) if rng.random() < 0.5)
        results = [len(values) - 1, *rng.integers(0, len(values), rng.integers(0, 3)).tolist()]
        reducers = rng.choice(["store", "store", "store", "sum", "max", "min"], len(results)).tolist()
        outputs, expected = [], []
        for index, value in enumerate(values[result] for result in results):
            if reducers[index] == "sum" and value.dtype == bool:
                reducers[index] = "max"
            if reducers[index] != "store":
                exact = getattr(np, reducers[index])(value.astype("int64"), axes, keepdims=True)
                value = np.asarray(exact).astype(value.dtype)
            in_place = writable and reducers[index] == "store" and value.dtype == dtype
            outputs.append(writable.pop() if in_place else random_view(rng, value.shape, value.dtype, False))
            expected.append(value)
        with threads(int(rng.choice([1, 3]))):
            fused(inputs, code, [np.broadcast_to(out, shape) for out in outputs], results, reducers, axes)
        for out, value in zip(outputs, expected, strict=True):
            np.testing.assert_array_equal(out, value, err_msg=f"{shape} {code} {reducers} {axes}")


def test_two_arrays_swap_in_place():
    a, b = np.arange(3000, dtype="float32"), np.zeros(3000, "float32")
    fused([a, b], [], [a, b], results=[1, 0])
    np.testing.assert_array_equal([a, b], [np.zeros(3000), np.arange(3000)])


def test_thirty_two_axes():
    x = sample(np.random.default_rng(0), (2, 1) * 16, "float32").T
    np.testing.assert_array_equal(apply("neg", "float32", x), -x)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_products(dtype):
    x = np.random.default_rng(0).choice([1, -1, 2], (3, 3000), p=[0.5, 0.498, 0.002]).astype(dtype)
    for axes in ((0,), (1,)):
        np.testing.assert_array_equal(reduce("prod", x, axes), x.prod(axes, dtype, keepdims=True))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("reducer", ["sum", "max", "min"])
def test_reductions_keep_nan_wherever_it_stands(reducer, dtype):
    x = np.where(np.eye(75), np.nan, 1).astype(dtype)
    for axes in ((0,), (1,), (0, 1)):
        assert np.isnan(reduce(reducer, x, axes)).all()


@pytest.mark.parametrize(
    ("dtype", "identities"), [("float32", [0, 1, -np.inf, np.inf]), ("int8", [0, 1, -128, 127])]
)
def test_empty_reductions_give_the_identity(dtype, identities):
    for reducer, identity in zip(["sum", "prod", "max", "min"], identities, strict=True):
        assert reduce(reducer, np.zeros((3, 0, 2), dtype), (1,)).ravel().tolist() == [identity] * 6


@pytest.mark.parametrize(("shape", "axis"), [((100_000_000,), 0), ((10_000_000, 3), 0), ((3, 10_000_000), 1)])
def test_long_float32_sums_do_not_drift(shape, axis):
    total = reduce("sum", np.broadcast_to(np.array(0.1, "float32"), shape), (axis,))
    np.testing.assert_allclose(total, shape[axis] / 10, rtol=2e-6)


def test_sizes_beyond_32_bits():
    total = reduce("sum", np.broadcast_to(np.array(1, "float32"), (5 << 30,)), (0,))
    assert total.item() == 5 << 30


def test_parallel_sums_repeat_bit_for_bit():
    x = np.random.default_rng(0).standard_normal((50_000, 9))
    with threads(4):
        for axes in ((0,), (0, 1)):
            assert len({reduce("sum", x, axes).tobytes() for _ in range(10)}) == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("frobnicate float32 0", "no 'frobnicate' for float32"),
        ("exp int32 1", "no 'exp' for int32"),
        ("add float32 0", "takes 2 operands"),
        ("add float32 1 0", "value 1 must be float32"),
        ("neg float32 2", "no earlier value is numbered 2"),
        ("lt float32 0 0", "gives bool"),
        ("neg float33 0", "dtype is unknown"),
        ("neg int32 1", "needs a float32 value"),
    ],
)
def test_faulty_code_is_an_error(line, message):
    with pytest.raises(RuntimeError, match=message):
        fused([np.ones(3, "float32"), np.ones(3, "int32")], [line], [np.ones(3, "float32")])
