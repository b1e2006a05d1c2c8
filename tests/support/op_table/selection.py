import numpy as np

from .case import Case, floats, integers
from .reductions import like_numpy

X, INTS = floats(4, 3), integers(5, 2, high=3)
EVERYTHING = {"return_index": True, "return_inverse": True, "return_counts": True}


def unique_rows(x):
    values, first, inverse, counts = np.unique(x, axis=0, **EVERYTHING)
    return values, first, inverse.ravel(), counts


CASES = [
    like_numpy("nonzero", INTS),
    like_numpy("argwhere", INTS),
    like_numpy("flatnonzero", INTS),
    like_numpy("flatnonzero", 0 * INTS),
    like_numpy("unique", INTS.ravel(), **EVERYTHING),
    like_numpy("unique", X),
    Case("_np_unique", [INTS % 2], {"axis": 0, **EVERYTHING}, unique_rows),
    like_numpy("delete", X, obj=[0, -1], axis=0),
    like_numpy("delete", X, obj=slice(1, None, 3)),
    like_numpy("bincount", INTS.ravel(), minlength=5),
    like_numpy("bincount", INTS.ravel(), floats(10)),
    Case("_contrib_boolean_mask", [X, np.int32([0, 1, 0, 2])], reference=lambda x, mask: x[mask != 0]),
]
