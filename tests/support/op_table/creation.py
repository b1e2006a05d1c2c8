import numpy as np

from .case import Case, floats, integers
from .reductions import like_numpy

X, INTS = floats(2, 3), integers(2, 3)

CASES = [
    Case("_zeros", attrs={"shape": (2, 3)}, reference=lambda: np.zeros((2, 3))),
    Case("_ones", attrs={"shape": 4, "dtype": "int8"}, reference=lambda: np.ones(4, "int8")),
    Case("_full", attrs={"shape": (2,), "value": 1.5}, reference=lambda: np.full(2, 1.5)),
    Case("_npi_full", attrs={"shape": (), "value": 1.5}, reference=lambda: np.full((), 1.5)),
    Case("zeros_like", [X], reference=np.zeros_like),
    Case("ones_like", [INTS], reference=np.ones_like),
    Case(
        "_arange",
        attrs={"start": 1, "stop": 2, "step": 0.3, "repeat": 2},
        reference=lambda: np.arange(1, 2, 0.3).repeat(2),
    ),
    Case(
        "_arange",
        attrs={"start": 7, "stop": -2, "step": -3, "dtype": "int64"},
        reference=lambda: np.int64([7, 4, 1]),
    ),
    Case("_np_arange", attrs={"start": 5}, reference=lambda: np.arange(5.0)),
    Case(
        "_contrib_arange_like",
        [X],
        {"start": 1.0, "repeat": 2},
        lambda x: [np.float32([[1, 1, 2], [2, 3, 3]])],
    ),
    Case("_contrib_arange_like", [X], {"step": 0.5, "axis": -1}, lambda x: np.arange(3) / 2),
    Case(
        "_linspace",
        attrs={"start": 1, "stop": 2, "num": 4, "endpoint": False},
        reference=lambda: np.linspace(1, 2, 4, False),
    ),
    Case("_eye", attrs={"N": 3, "k": -1}, reference=lambda: np.eye(3, k=-1)),
    like_numpy("zeros", shape=(0, 2)),
    like_numpy("ones", shape=(), dtype="bool"),
    like_numpy("full", shape=(2, 2), fill_value=0.5),
    Case("_np_full", [INTS[0]], reference=lambda x: np.full((2, 3), x), call=lambda op, x: op((2, 3), x)),
    like_numpy("full_like", INTS, fill_value=7),
    like_numpy("zeros_like", X, dtype="uint8"),
    like_numpy("ones_like", X),
    like_numpy("linspace", start=-1, stop=3, num=5),
    like_numpy("linspace", start=2, stop=3, num=1),
    like_numpy("logspace", start=0, stop=2, num=4, base=2.0),
    like_numpy("eye", N=2, M=4, k=1),
    like_numpy("identity", n=3),
    like_numpy("tri", N=3, M=4),
    like_numpy("tril_indices", n=3, k=-1),
    like_numpy("triu_indices", n=2, m=3),
    like_numpy("meshgrid", floats(2), floats(3), floats(4)),
    like_numpy("meshgrid", floats(2), floats(3), indexing="ij", sparse=True),
    like_numpy("indices", dimensions=(2, 3), dtype="int32"),
    *(like_numpy(name, M=6) for name in ("hanning", "hamming", "blackman")),
]
