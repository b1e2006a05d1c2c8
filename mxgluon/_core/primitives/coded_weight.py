"""Makes a trace's products int8 by way of their weights, so that it works whichever operator holds them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..graph import Type, Value
from .base import Primitive, primitive
from .layout import transpose_p
from .products import conv, linear, matmul

__all__ = ["coded_weight", "weight_of"]


@primitive
def coded_weight(weight: Value, *grid: Value, product: Callable[..., Value]) -> Type:
    """`weight`, whose first axis has its units. A product by it is traced as `product(multiply, x, *grid)`.

    `multiply(x)` is the product itself, so `product` can round the data first.
    """
    return weight.type


coded_weight.define(lambda weight, *grid, product: weight)


def weight_of(op: Primitive, weight: Value) -> tuple[Value, bool] | None:
    """What a product with this second input multiplies by, and whether that is (depth, units)."""
    if op is not matmul:
        return (weight, False) if op in (linear, conv) else None
    if weight.ndim != 2:
        return None
    return (turn.inputs[0], False) if (turn := weight.made_by(transpose_p)) else (weight, True)


def _on_codes(op: Primitive, x: Value, weight: Value, *bias: Value, **attrs: Any) -> Value | None:
    found = weight_of(op, weight)
    if found is None or found[1] or (node := found[0].made_by(coded_weight)) is None:
        return None
    layer, (plain, *grid) = conv if op is conv else linear, node.inputs
    layer.infer(x, plain, *bias, **attrs)
    return node.attrs["product"](
        lambda data: layer(data, plain, *bias, **attrs), x, *grid, is_conv=op is conv
    )


for _product in conv, linear, matmul:
    _product.respelled = functools.partial(_on_codes, _product)
