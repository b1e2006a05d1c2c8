import numpy as np

from .case import Case, floats, integers
from .reductions import like_numpy

A, B, X, IMAGE = floats(2, 3), floats(2, 3, seed=1), floats(2, 6, 4), floats(1, 2, 3, 4)


def on_a_list(name, *inputs, **attrs):
    function = getattr(np, name)
    return Case(
        f"_np_{name}", inputs, reference=lambda *x: function(x, **attrs), call=lambda op, *x: op(x, **attrs)
    )


def pads(mode):
    widths = {"mode": mode, "pad_width": (0, 0, 0, 0, 1, 2, 3, 0)}
    return Case("Pad", [IMAGE], widths, lambda x: np.pad(x, ((0, 0), (0, 0), (1, 2), (3, 0)), mode))


CASES = [
    Case("Concat", [A, floats(2, 1), B], {"num_args": 3}, lambda *x: np.concatenate(x, 1)),
    Case("stack", [A, B], {"axis": -1}, lambda *x: np.stack(x, -1)),
    Case("_npi_concatenate", [A, B], {"dim": 0, "num_args": 2}, lambda *x: np.concatenate(x)),
    on_a_list("concatenate", A, integers(1, 3)),
    on_a_list("concatenate", A, X, axis=None),
    on_a_list("stack", A, B, axis=1),
    on_a_list("vstack", A, B[0]),
    on_a_list("hstack", A, B),
    on_a_list("hstack", A[0], B[0]),
    on_a_list("dstack", A, B),
    on_a_list("column_stack", A, B[:, 0]),
    like_numpy("insert", A, obj=1, values=[7.0, 8.0], axis=1),
    like_numpy("insert", A, np.int64([6, -1, 0]), floats(3)),
    like_numpy("append", A, B, axis=1),
    *(like_numpy(f"atleast_{rank}d", np.array(2, "float32"), A[0], A) for rank in (1, 2, 3)),
    Case("SliceChannel", [X], {"num_outputs": 3}, lambda x: np.split(x, 3, 1)),
    Case("SliceChannel", [X], {"num_outputs": 2, "axis": 0, "squeeze_axis": True}, list),
    Case("_split_v2", [X], {"indices": (0, 1, 4)}, lambda x: np.split(x, (1, 4), 1)),
    like_numpy("split", X, indices_or_sections=[1, -2], axis=1),
    like_numpy("array_split", X, indices_or_sections=4, axis=1),
    *(like_numpy(name, X, indices_or_sections=2) for name in ("vsplit", "hsplit", "dsplit")),
    *map(pads, ("constant", "edge", "reflect")),
    like_numpy("pad", A, pad_width=1, constant_values=3.0),
    *(
        like_numpy("pad", A, pad_width=((1, 5), (4, 0)), mode=mode)
        for mode in ("reflect", "symmetric", "wrap")
    ),
    like_numpy("pad", A, pad_width=(1, 2), mode="maximum"),
]
