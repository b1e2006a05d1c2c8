"""The table that `Block.summary` prints."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from .._core.engine import map_leaves

if TYPE_CHECKING:
    from ._block import Block
    from ._parameter import Parameter


def _shapes(tree: Any) -> str:
    shapes = map_leaves(lambda leaf: getattr(leaf, "shape", leaf), tree)
    return ", ".join(map(str, shapes)) if isinstance(tree, (list, tuple)) else str(shapes)


def _count(parameters: Any) -> int:
    return sum(math.prod(parameter.shape) for parameter in parameters if parameter._shape_is_known)


def summarize(net: Block, inputs: tuple[Any, ...]) -> str:
    rows: list[tuple[str, str, Any]] = [("Input", _shapes(inputs), 0)]
    used: list[Parameter] = []

    def observe(block: Block, result: Any) -> None:
        if not hasattr(block, "_layers"):  # A sequence only repeats its last layer's row.
            own = dict.fromkeys([*block.params.values(), *block._reg_params.values()])
            used.extend(own)
            rows.append((f"{type(block).__name__}-{len(rows)}", _shapes(result), _count(own)))

    with net._observed(observe):
        net(*inputs)
    total, unique = _count(used), _count(set(used))
    trainable = _count(parameter for parameter in used if parameter.grad_req != "null")
    header, *lines = (
        "{:>20}  {:>42} {:>15}".format(*row) for row in [("Layer (type)", "Output Shape", "Param #"), *rows]
    )
    totals = [
        f"Total params: {total}",
        f"   Trainable params: {trainable}",
        f"   Non-trainable params: {total - trainable}",
        f"   Shared params: {total - unique}",
        f"Unique parameters in model: {unique}",
    ]
    return "\n".join(["-" * 80, header, "=" * 80, *lines, "=" * 80, *totals, "-" * 80])
