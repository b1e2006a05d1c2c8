"""The weight of a layer that `quantize_net` has made int8 within its own block."""

from __future__ import annotations

import functools
from collections.abc import Callable

from .. import primitives as p
from ..engine import op
from ..graph import Value, product
from ..graph.dtype import uint8
from .quantization import quantization_grid


def _rounded(x: Value, *grid: Value) -> Value:
    return p.dequantize(p.quantize(x, *grid, axis=0), *grid, axis=0)


def _product(multiply: Callable[..., Value], x: Value, *grid: Value, is_conv: bool, symmetric: bool) -> Value:
    if grid:
        return multiply(_rounded(x, *grid))
    samples = x if is_conv else p.reshape(x, (product(x.shape[:-1]), x.shape[-1]))
    y = multiply(_rounded(samples, *quantization_grid.body(samples, symmetric, per_sample=True)))
    return y if is_conv else p.reshape(y, (*x.shape[:-1], y.shape[-1]))


@op
def _int8_weight(codes: Value, scales: Value, calibrated: bool = False, symmetric: bool = False) -> Value:
    """`codes` times a scale for each unit. In a trace, a product by it rounds its data to uint8.

    If it is `calibrated`, the data's scale and zero point follow the units' scales. Otherwise each call finds
    them for each sample or row.
    """
    units = codes.shape[0]
    weight, grid = p.dequantize(codes, p.narrow(scales, 0, 0, units), axis=0), []
    if calibrated:
        step, zero = (p.reshape(p.narrow(scales, 0, units + i, 1), ()) for i in range(2))
        grid = [step, p.cast(zero, uint8)]
    return p.coded_weight(weight, *grid, product=functools.partial(_product, symmetric=symmetric))
