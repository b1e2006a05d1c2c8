import numpy as np

from .case import Case, floats
from .reductions import like_numpy

X, THIN = floats(2, 3, 4), floats(2, 1, 3, 1)


def reshapes(op, result, x=X, **attrs):
    return Case(op, [x], attrs, lambda x: x.reshape(result))


def depth_to_space(x):
    return x.reshape(1, 2, 2, 2, 2, 3).transpose(0, 3, 4, 1, 5, 2).reshape(1, 2, 4, 6)


CASES = [
    reshapes("Reshape", (2, 12), shape=(0, -1)),
    reshapes("Reshape", (6, 4, 1), shape=(-3, -2, 1)),
    reshapes("Reshape", (2, 3, 2, 2), shape=(0, 0, -4, -1, 2)),
    reshapes("Reshape", (6, 4), shape=(-1, 0), reverse=True),
    reshapes("Reshape", (2, 6, 2), target_shape=(5, 0, 2), keep_highest=True),
    reshapes("_np_reshape", (8, 3), newshape=(-1, 3)),
    Case("_np_reshape", [X], {"newshape": (4, 6), "order": "F"}, lambda x: x.reshape((4, 6), order="F")),
    reshapes("_npx_reshape", (2, 3, 1), THIN, newshape=(-2, -3, -4)),
    reshapes("_npx_reshape", (6, 2, 2), newshape=(-5, -6, 2, -1)),
    reshapes("Flatten", (2, 12)),
    reshapes("expand_dims", (2, 3, 1, 4), axis=-2),
    reshapes("squeeze", (2, 3), THIN),
    reshapes("squeeze", (2, 1, 3), THIN, axis=-1),
    Case("reshape_like", [X, floats(6, 4)], reference=lambda a, b: a.reshape(b.shape)),
    Case(
        "reshape_like",
        [X, floats(5, 2, 2)],
        {"lhs_begin": -1, "rhs_begin": 1},
        lambda a, b: a.reshape(2, 3, 2, 2),
    ),
    Case("transpose", [X], reference=np.transpose),
    Case("transpose", [X], {"axes": (1, -1, 0)}, lambda x: x.transpose(1, 2, 0)),
    Case("SwapAxis", [X], {"dim1": 0, "dim2": -1}, lambda x: x.swapaxes(0, 2)),
    Case("reverse", [X], {"axis": (0, 2)}, lambda x: x[::-1, :, ::-1]),
    Case("broadcast_to", [THIN], {"shape": (0, 4, 0, 2)}, lambda x: np.broadcast_to(x, (2, 4, 3, 2))),
    Case(
        "broadcast_axis", [THIN], {"axis": (1, 3), "size": (4, 2)}, lambda x: np.broadcast_to(x, (2, 4, 3, 2))
    ),
    Case("broadcast_like", [floats(2, 1, 4), X], reference=lambda a, b: np.broadcast_to(a, b.shape)),
    Case("broadcast_like", [THIN, X], {"lhs_axes": (1,), "rhs_axes": (-1,)}, lambda a, b: a.repeat(4, 1)),
    Case("repeat", [X], {"repeats": 2}, lambda x: x.repeat(2)),
    Case("repeat", [X], {"repeats": 3, "axis": -2}, lambda x: x.repeat(3, 1)),
    Case("tile", [X], {"reps": (2, 3)}, lambda x: np.tile(x, (2, 3))),
    Case("depth_to_space", [floats(1, 8, 2, 3)], {"block_size": 2}, depth_to_space),
    Case(
        "space_to_depth",
        [depth_to_space(floats(1, 8, 2, 3))],
        {"block_size": 2},
        lambda _: floats(1, 8, 2, 3),
    ),
    Case("shape_array", [X], reference=lambda x: np.int64(x.shape)),
    Case("size_array", [X], reference=lambda x: np.int64(x.size)),
    like_numpy("ravel", X),
    like_numpy("expand_dims", X, axis=(0, -1)),
    like_numpy("squeeze", floats(1, 1)),
    like_numpy("transpose", X, axes=(0, 2, 1)),
    like_numpy("swapaxes", X, axis1=1, axis2=2),
    like_numpy("moveaxis", X, source=(0, 1), destination=(-1, 0)),
    like_numpy("rollaxis", X, axis=0, start=3),
    like_numpy("flip", X),
    *(like_numpy("rot90", X, k=k, axes=(2, 1)) for k in (1, 2, -1)),
    like_numpy("roll", X, shift=5),
    like_numpy("roll", X, shift=(1, -1), axis=(1, 2)),
    like_numpy("broadcast_to", THIN, shape=(2, 2, 4, 3, 2)),
    like_numpy("repeat", X, repeats=[2, 0, 1], axis=1),
    like_numpy("tile", X[0], reps=(2, 1, 2)),
]
