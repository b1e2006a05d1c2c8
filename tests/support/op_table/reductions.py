import functools

import numpy as np

from .case import Case, floats, integers, positive

X, INTS = floats(2, 3, 4), integers(2, 3, 4, low=-3)
HOLES = np.where(X > 0.5, np.float32("nan"), X)


def like_numpy(name, *inputs, **attrs):
    """A row whose reference is NumPy's function of the same name and keywords."""
    function = functools.reduce(getattr, name.split("."), np)
    return Case(f"_np_{name.replace('.', '_')}", inputs, attrs, functools.partial(function, **attrs))


def reduction_rows(name):
    x, function = HOLES if name.startswith("nan") else X, getattr(np, name)
    yield Case(name, [x], reference=function)
    yield Case(
        name,
        [x],
        {"axis": -2, "exclude": True, "keepdims": True},
        lambda x: function(x, (0, 2), keepdims=True),
    )
    yield like_numpy(name, x, axis=(0, -1))


CASES = [
    *(case for name in "sum prod mean nansum nanprod max min".split() for case in reduction_rows(name)),
    Case("mean", [abs(INTS)], {"axis": 1}, lambda x: x.mean(1), dtype="int32"),
    like_numpy("sum", X),
    like_numpy("sum", X, axis=()),
    like_numpy("sum", INTS > 0, axis=1, keepdims=True),
    like_numpy("sum", np.zeros((0, 3), "int64"), axis=0),
    like_numpy("max", X, axis=1, initial=0.25),
    like_numpy("max", floats(0, 3), axis=0, initial=0.25),
    like_numpy("min", integers(2, 0), initial=7, keepdims=True),
    like_numpy("mean", INTS, axis=0),
    like_numpy("var", X, axis=(1, 2), ddof=1),
    like_numpy("std", X, axis=1, keepdims=True),
    like_numpy("any", INTS, axis=0),
    like_numpy("all", INTS, axis=0, keepdims=True),
    like_numpy("count_nonzero", INTS, axis=1),
    like_numpy("ptp", X, axis=2),
    like_numpy("argmax", X),
    like_numpy("argmax", INTS > 0, axis=1),
    like_numpy("argmin", X, axis=1, keepdims=True),
    like_numpy("cumsum", X),
    like_numpy("cumprod", np.float32([[2, -3, 0.5, 0, 4]]), axis=1),
    *(like_numpy(name, HOLES, axis=(0, 2)) for name in ("nanmean", "nanmax", "nanmin")),
    like_numpy("cumsum", INTS > 0, axis=1),
    like_numpy("diff", X, n=2),
    *(like_numpy("linalg.norm", X, ord=order, axis=1) for order in (None, 1, 3, np.inf, -np.inf)),
    *(
        like_numpy("linalg.norm", X, ord=order, axis=(2, 0), keepdims=True)
        for order in ("fro", "nuc", 2, 1, -np.inf)
    ),
    Case(
        "_np_average",
        [X, positive(3)],
        reference=lambda x, w: np.average(x, 1, w, True),
        call=lambda op, x, w: op(x, 1, w, True),
    ),
    Case("moments", [X], {"axes": (0, 2)}, lambda x: [x.mean((0, 2)), x.var((0, 2))]),
    Case("norm", [X], reference=np.linalg.norm),
    Case("norm", [X], {"ord": 1, "axis": (0, 1)}, lambda x: abs(x).sum((0, 1))),
    Case("norm", [0 * X], reference=np.linalg.norm, gradient=lambda heads, x: [x]),
    Case("argmax", [X], {"axis": 1}, lambda x: x.argmax(1), dtype="float32"),
    Case("argmin", [X], {"axis": -1, "keepdims": True}, lambda x: x.argmin(-1)[..., None], dtype="float32"),
    *(Case("argmax_channel", [x], reference=lambda x: x.argmax(1), dtype="float32") for x in (X[0], X)),
    Case("cumsum", [X], {"axis": 1}, lambda x: x.cumsum(1)),
    Case("_contrib_allclose", [X, X + 1e-3], {"atol": 1e-2}, lambda a, b: np.uint8(1), wrt=[]),
    Case("_contrib_allclose", [X, X + 1e-3], reference=lambda a, b: np.uint8(0), wrt=[]),
]
