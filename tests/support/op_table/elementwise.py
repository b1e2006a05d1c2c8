import math

import numpy as np

from .case import Case, floats, integers, positive

X, POSITIVE = floats(3, 4, low=-0.9, high=0.9), positive(3, 4)
WIDE, INTS = floats(3, 4, low=-4, high=4), integers(3, 4, low=-4)
HALVES = np.float32([-2.5, -1.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 2.7])
SPECIAL = np.float32([0, -0.0, -1, 2, np.nan, np.inf, -np.inf])
MASK = integers(3, 4, high=2, dtype="float32")


def scalarwise(function):
    return np.vectorize(function, otypes=[float])


def digamma(x, step=1e-5):
    return (math.lgamma(x + step) - math.lgamma(x - step)) / (2 * step)


def call_with(*later):
    return lambda op, *arrays: op(*arrays, *later)


IN_BOTH = {
    **dict.fromkeys("exp expm1 sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh".split(), X),
    **dict.fromkeys("log log1p log2 log10 sqrt reciprocal".split(), POSITIVE),
    **dict.fromkeys("cbrt degrees radians negative sign square floor ceil trunc fix abs".split(), WIDE),
    "arccosh": POSITIVE + 1,
}

CASES = [
    *(
        Case(prefix + name, [x], reference=getattr(np, name))
        for name, x in IN_BOTH.items()
        for prefix in ("", "_np_")
    ),
    *(
        Case(f"_np_{name}", [WIDE], reference=getattr(np, name))
        for name in ("exp2", "fabs", "positive", "copy")
    ),
    *(
        Case(f"_np_{name}", [SPECIAL], reference=getattr(np, name), wrt=[])
        for name in ("isnan", "isinf", "isfinite", "isposinf", "isneginf", "signbit", "logical_not")
    ),
    *(
        Case(f"_contrib_{name}", [SPECIAL], reference=getattr(np, name), wrt=[], dtype="float32")
        for name in ("isnan", "isinf", "isfinite")
    ),
    Case("logical_not", [MASK], reference=np.logical_not, wrt=[], dtype="float32"),
    Case("_np_invert", [INTS], reference=np.invert),
    Case("_np_invert", [INTS > 0], reference=np.invert),
    Case("_np_sqrt", [abs(INTS)], reference=np.sqrt),
    Case("sqrt", [abs(INTS)], reference=np.sqrt, dtype="int32"),
    Case("floor", [INTS], reference=lambda x: x),
    Case("rsqrt", [POSITIVE], reference=lambda x: x**-0.5),
    Case("rcbrt", [POSITIVE], reference=lambda x: 1 / np.cbrt(x)),
    Case("erf", [WIDE], reference=scalarwise(math.erf)),
    Case("erfinv", [scalarwise(math.erf)(X).astype("float32")], reference=lambda _: X),
    Case("gamma", [np.float32([-2.5, -1.5, -0.5, 0.5, 1, 4.2])], reference=scalarwise(math.gamma)),
    Case("gammaln", [POSITIVE], reference=scalarwise(math.lgamma)),
    Case("digamma", [POSITIVE], reference=scalarwise(digamma)),
    Case("sigmoid", [WIDE], reference=lambda x: 1 / (1 + np.exp(-x))),
    Case("softsign", [WIDE], reference=lambda x: x / (1 + abs(x))),
    Case("relu", [X], reference=lambda x: np.maximum(x, 0)),
    Case("round", [HALVES], reference=lambda _: np.float32([-3, -2, -1, 0, 1, 2, 3, 3]), wrt=[]),
    Case("rint", [HALVES], reference=lambda _: np.float32([-3, -2, -1, 0, 0, 1, 2, 3]), wrt=[]),
    Case("_np_rint", [HALVES], reference=np.rint, wrt=[]),
    Case("_np_around", [WIDE], {"decimals": 1}, lambda x: np.around(x, 1)),
    Case("_np_around", [INTS * 37], {"decimals": -1}, lambda x: np.around(x, -1)),
    Case("clip", [X], {"a_min": -0.3, "a_max": 0.5}, lambda x: np.clip(x, -0.3, 0.5)),
    Case("_np_clip", [X, floats(4)], reference=lambda x, low: np.clip(x, low, None)),
    Case(
        "_np_nan_to_num",
        [SPECIAL],
        {"posinf": 7.0, "neginf": -8.0},
        lambda x: np.nan_to_num(x, posinf=7, neginf=-8),
        wrt=[],
    ),
    Case("smooth_l1", [X], {"scalar": 2.0}, lambda x: np.where(abs(x) < 0.25, 2 * x * x, abs(x) - 0.125)),
    Case("hard_sigmoid", [WIDE], reference=lambda x: np.clip(0.2 * x + 0.5, 0, 1)),
    Case("_contrib_quadratic", [X], {"a": 1.0, "b": 2.0, "c": 3.0}, lambda x: x * x + 2 * x + 3),
    Case("_contrib_div_sqrt_dim", [X], reference=lambda x: x / 2),
    Case("Cast", [WIDE], {"dtype": "int32"}, lambda x: x.astype("int32")),
    Case("Cast", [X], {"dtype": "float64"}, lambda x: x, dtype="float64"),
    Case("amp_cast", [X], {"dtype": "float64"}, lambda x: x, dtype="float64"),
    Case("amp_cast", [INTS], {"dtype": "float16"}, lambda x: x),
    Case(
        "amp_multicast",
        [X, X.astype("float16"), INTS],
        reference=lambda a, b, c: [a, b.astype("float32"), c],
        wrt=[0],
    ),
    Case("_copy", [X], reference=lambda x: x),
    Case("_identity_with_attr_like_rhs", [X, X + 1], reference=lambda a, b: a),
    Case("reset_arrays", [X, X + 1], reference=lambda a, b: [0 * a, 0 * b], wrt=[], writes=[0, 1]),
    Case("BlockGrad", [X], reference=lambda x: x, gradient=lambda heads, x: [0 * x]),
    Case(
        "_contrib_gradientmultiplier",
        [X],
        {"scalar": -2.0},
        lambda x: x,
        gradient=lambda heads, x: [-2 * heads[0]],
    ),
    Case("_contrib_round_ste", [WIDE], reference=np.round, gradient=lambda heads, x: heads),
    Case("_contrib_sign_ste", [X], reference=np.sign, gradient=lambda heads, x: heads),
    Case("where", [MASK, X, WIDE], reference=np.where, wrt=[1, 2]),
    Case(
        "where",
        [np.float32([0, -2, 0]), X, WIDE],
        reference=lambda c, x, y: np.where(c[:, None], x, y),
        wrt=[1, 2],
    ),
    Case("_np_where", [MASK[0] > 0, X, INTS], reference=np.where),
    Case("_np_where", [MASK > 0], reference=lambda c: np.where(c, 1, 0.5), call=call_with(1, 0.5)),
    Case("_npi_where_lscalar", [MASK > 0, X], {"scalar": 2.0}, lambda c, x: np.where(c, 2, x)),
    Case("_npi_where_rscalar", [MASK > 0, X], {"scalar": 2.0}, lambda c, x: np.where(c, x, 2)),
    Case("_npi_where_scalar2", [MASK > 0], {"x": 1.0, "y": 2.0}, lambda c: np.where(c, 1.0, 2.0)),
]
