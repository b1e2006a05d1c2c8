"""Runs the fused kernel on NumPy arrays, and has references for its functions."""

import math

import numpy as np

from tests.support.raw_kernels import BFLOAT16, DTYPES, dtype_name, run_kernel

INTEGERS = ["int8", "uint8", "int32", "int64"]
ELEMENTARY = {
    **{name: getattr(np, name) for name in "exp expm1 log log1p sqrt sin cos tan sinh cosh tanh".split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in "sin cos tan sinh cosh tanh".split()},
    "erf": np.vectorize(math.erf),
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
}


def instruction(line):
    op, dtype, *args = line.split()
    names = [*(name.replace(BFLOAT16, "bfloat16") for name in DTYPES), dtype]
    return {"op": op, "dtype": names.index(dtype), "args": [*map(int, args)]}


def fused(inputs, code, outputs, results=None, reducers=None, axes=()):
    pairs = zip(results or [len(inputs) + len(code) - 1], reducers or ["store"] * len(outputs), strict=True)
    results = [{"value": value, "reducer": reducer.replace("store", "")} for value, reducer in pairs]
    run_kernel("fused", inputs, outputs, code=[*map(instruction, code)], results=results, axes=axes)


def apply(op, dtype, *operands):
    operands = np.broadcast_arrays(*operands)
    out = np.zeros(operands[0].shape, dtype)
    ids = " ".join(map(str, range(len(operands))))
    fused(operands, [f"{op} {dtype_name(out)} {ids}"], [out])
    return out


def edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        return np.array([0, 1, -1, 2, -2, 3, 7, -7, 100, limits.min, limits.max]).astype(dtype)
    limits = np.finfo(dtype)
    sizes = [0, limits.tiny / 4, limits.tiny, 1e-3, 0.5, 1, 1.5, 2, 2.5, 3, 7.3, 88.5, 100, limits.max]
    return np.array([*sizes, *(-float(size) for size in sizes), np.inf, -np.inf, np.nan], dtype)
