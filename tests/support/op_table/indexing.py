import numpy as np

from .case import Case, floats, integers
from .reductions import like_numpy

X, MATRIX = floats(3, 4, 5), floats(3, 4)
ROWS, PAIRS = np.int32([2, 0, -1, 0]), np.int32([[0, 2, 1], [3, 0, 3]])
MASK = MATRIX > 0


def assigned(x, key, value):
    x[key] = value
    return x


def subscripts(key, *indices):
    """Rows that read and write at `key(*indices)`."""
    value = floats(*X[key(*indices)].shape[-1:], seed=1)
    yield Case(
        "_getitem", [X, *indices], reference=lambda x, *i: x[key(*i)], call=lambda op, x, *i: op(x, key(*i))
    )
    yield Case(
        "_setitem",
        [X, value, *indices],
        reference=lambda x, value, *i: assigned(x, key(*i), value),
        call=lambda op, x, value, *i: op(x, key(*i), value),
        writes=[0],
    )


CASES = [
    *subscripts(lambda: -2),
    *subscripts(lambda: np.s_[1:, ::-2, None, 1:9]),
    *subscripts(lambda: np.s_[..., 3]),
    *subscripts(lambda i: np.s_[:, i], ROWS),
    *subscripts(lambda i, j: np.s_[i, 1:3, j], *PAIRS),
    Case("_fill_where", [X, MASK, floats(5)], reference=assigned, writes=[0]),
    Case("slice", [X], {"begin": (None, -1), "end": (2, 0), "step": (1, -2)}, lambda x: x[:2, -1:0:-2]),
    Case(
        "_slice_assign",
        [X, floats(2, 1, 5)],
        {"begin": (1, 2), "end": (3, 3)},
        lambda x, v: assigned(x, np.s_[1:3, 2:3], v),
    ),
    Case(
        "_slice_assign_scalar", [X], {"scalar": 2.0, "begin": (1,), "end": (2,)}, lambda x: assigned(x, 1, 2)
    ),
    Case("slice_axis", [X], {"axis": -1, "begin": -3, "end": None}, lambda x: x[..., -3:]),
    Case("slice_like", [X, floats(2, 2, 2)], {"axes": (0, -1)}, lambda x, _: x[:2, :, :2]),
    Case(
        "take",
        [X, np.float32([[-1, 1.7], [9, 1]])],
        {"axis": 1},
        lambda x, _: x[:, [[0, 1], [3, 1]]],
        wrt=[0],
    ),
    Case("take", [X, ROWS + 2], {"mode": "wrap"}, lambda x, i: x.take(i, 0, mode="wrap")),
    like_numpy("take", X, ROWS),
    like_numpy("take_along_axis", X, integers(1, 2, 5, low=-4, high=4), axis=1),
    Case("pick", [MATRIX, np.float32([3, 0, 7])], reference=lambda x, _: x[range(3), [3, 0, 3]], wrt=[0]),
    Case(
        "pick",
        [MATRIX, ROWS],
        {"axis": 0, "keepdims": True, "mode": "wrap"},
        lambda x, i: x[i, range(4)][None],
    ),
    Case("batch_take", [MATRIX, PAIRS[1]], reference=lambda x, i: x[range(3), i]),
    Case(
        "fill_element_0index",
        [MATRIX, floats(3), PAIRS[1]],
        reference=lambda x, v, i: assigned(x, (range(3), i), v),
    ),
    Case(
        "one_hot",
        [ROWS],
        {"depth": 3, "on_value": 5.0, "off_value": -1.0},
        lambda i: np.where(i[:, None] == range(3), 5.0, -1.0),
    ),
    Case("gather_nd", [X, PAIRS], reference=lambda x, i: x[tuple(i)]),
    Case(
        "scatter_nd",
        [floats(3), PAIRS],
        {"shape": (3, 4)},
        lambda v, i: assigned(np.zeros((3, 4)), tuple(i), v),
    ),
    Case("_scatter_set_nd", [X, floats(3, 5), PAIRS], reference=lambda x, v, i: assigned(x, tuple(i), v)),
    Case("_npx_index_update", [X, PAIRS, floats(5)], reference=lambda x, i, v: assigned(x, tuple(i), v)),
    Case(
        "_npx_index_add",
        [X, ROWS[None], floats(5)],
        reference=lambda x, i, v: (np.add.at(x, tuple(i), v), x)[1],
    ),
    Case("_contrib_index_copy", [MATRIX, ROWS[:2], floats(2, 4)], reference=assigned),
    Case("_contrib_index_array", [MATRIX], reference=lambda x: np.stack(np.indices(x.shape), -1)),
    Case(
        "_ravel_multi_index",
        [PAIRS],
        {"shape": (3, 4)},
        lambda i: np.ravel_multi_index(i, (3, 4)),
        dtype="int32",
    ),
    Case(
        "_unravel_index",
        [np.int32([7, 0, 59])],
        {"shape": X.shape},
        lambda i: np.int32(np.unravel_index(i, X.shape)),
    ),
    like_numpy("unravel_index", np.int32([7, 0, 59]), shape=X.shape),
    Case("diag", [X], {"k": -1, "axis1": 2, "axis2": 0}, lambda x: x.diagonal(-1, 2, 0)),
    Case("diag", [floats(3)], {"k": 1}, lambda x: np.diag(x, 1)),
    like_numpy("diag", floats(3), k=-2),
    like_numpy("diagflat", MATRIX),
    like_numpy("diagonal", X, offset=2),
    like_numpy("trace", X, axis1=1, axis2=2),
    like_numpy("tril", X, k=1),
    like_numpy("triu", MATRIX, k=-1),
]
