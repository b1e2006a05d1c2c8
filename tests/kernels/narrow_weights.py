"""Cases of products with weights in bfloat16, int8 and int4."""

import ml_dtypes
import numpy as np

from mxgluon._core import primitives as p
from tests.kernels.case import Case, Expected
from tests.kernels.epilogue import with_epilogue
from tests.kernels.products import _extent, _stored


def exact_activations(random, rows, depth):
    """Rows that rounding keeps: in each group, whole numbers that reach ±127, times 2**n or zero."""
    groups = -(-depth // 32)
    codes = random.integers(-127, 128, (rows, groups, 32))
    codes[..., 0] = random.choice([-127, 127], (rows, groups))
    scales = random.choice([0, 2**-9, 2**-8, 2**-7, 2**-6, 2**-6], (rows, groups, 1))
    return (codes * scales).reshape(rows, groups * 32)[:, :depth]


def narrow_weight(random, dtype, units, depth):
    """The codes and any scales, with every code in use, and the matrix that they stand for."""
    if dtype == "bfloat16":
        codes = (random.standard_normal((units, depth)) * max(depth, 1) ** -0.5).astype(ml_dtypes.bfloat16)
        return [codes], codes.astype(float)
    if dtype == "int8":
        whole = codes = random.integers(-128, 128, (units, depth), "int8")
    else:
        codes = random.integers(0, 256, (units, -(-depth // 2)), "uint8")
        whole = np.stack([codes & 15, codes >> 4], -1).reshape(units, 2 * codes.shape[1])[:, :depth] - 8.0
    spread = max(depth, 1) ** -0.5 / (74 if dtype == "int8" else 5)
    scales = (random.standard_normal((units, -(-depth // 32))) * spread).astype(ml_dtypes.bfloat16)
    return [codes, scales], whole * scales.astype(float).repeat(32, 1)[:, :depth]


def narrow_matmul(draw):
    draw.trains, dtype = False, draw.pick("bfloat16", "int8", "int4")
    while True:
        rows, units = draw.pick(draw.between(1, 10), _extent(draw)), _extent(draw)
        depth = draw.pick(*[_extent(draw)] * 3, draw.between(700, 4500))
        if (rows + 8) * (depth + 8) * (units + 8) < (1e8 if draw.is_large else 1e7):
            break
    x, (_, store, view) = exact_activations(draw.random, rows, depth), _stored(draw, (rows, depth))
    (codes, *scales), weight = narrow_weight(draw.random, dtype, units, depth)
    description = f"{x.shape} stored as {store(x).shape} @ {units} units of {dtype}"

    def product(x, codes, *scales):
        return p.matmul(view(x), p.swap(p.unpack_weight(codes, *scales, depth=depth)))

    case = Case(description, product, [store(x)], [codes, *scales], [Expected(x @ weight.T, 1.0)])
    if draw.chance(0.8):
        return with_epilogue(draw, case, axis=-1)
    case.inputs, case.parameters = [*case.inputs, *case.parameters], []
    case.description += ", not constant"
    return case
