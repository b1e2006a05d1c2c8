import numpy as np

from .case import Case, floats, integers
from .reductions import like_numpy

X, TIES = floats(3, 5), integers(3, 5, high=3)
EDGES = np.float32([-0.8, -0.1, 0.3, 0.9])

CASES = [
    Case("sort", [X], {"axis": 0, "is_ascend": False}, lambda x: -np.sort(-x, 0)),
    Case("sort", [X], {"axis": None}, lambda x: np.sort(x, None)),
    Case("argsort", [X], reference=np.argsort, dtype="float32"),
    Case(
        "topk",
        [X],
        {"k": 2, "ret_typ": "both"},
        lambda x: [-np.sort(-x)[:, :2], np.argsort(-x)[:, :2]],
        dtype="float32",
    ),
    Case(
        "topk",
        [X],
        {"axis": 0, "is_ascend": True, "dtype": "int32"},
        lambda x: x.argmin(0)[None],
        dtype="int32",
    ),
    Case("topk", [X], {"k": 2, "ret_typ": "mask"}, lambda x: x >= np.sort(x)[:, -2:-1], dtype="float32"),
    like_numpy("sort", X),
    like_numpy("argsort", TIES, kind="stable"),
    *(like_numpy("searchsorted", np.int32([0, 1, 1, 1, 2]), TIES, side=side) for side in ("left", "right")),
    Case("_histogram", [X, EDGES], reference=np.histogram, wrt=[]),
    Case(
        "_histogram",
        [X],
        {"bin_cnt": 4, "range": (-0.5, 1.0)},
        lambda x: np.histogram(x, 4, (-0.5, 1)),
        wrt=[],
    ),
    Case("_np_histogram", [X], {"bins": 3}, lambda x: np.histogram(x, 3), wrt=[]),
    like_numpy("quantile", X, q=[0.1, 1.0], axis=1, keepdims=True),
    like_numpy("percentile", X, q=30),
    Case(
        "_np_percentile",
        [X],
        {"q": 30, "interpolation": "higher"},
        lambda x: np.percentile(x, 30, method="higher"),
    ),
    like_numpy("median", floats(4, 3), axis=0),
]
