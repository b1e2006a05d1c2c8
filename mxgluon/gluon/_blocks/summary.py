"""The table that `Block.summary` prints, and the tree that Jupyter shows of a block."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from ..._core.engine import map_leaves
from ..._core.graph import DType
from ..._core.labels import in_html

if TYPE_CHECKING:
    from .._parameters.parameter import Parameter
    from .block import Block


def _shapes(tree: Any) -> str:
    shapes = map_leaves(lambda leaf: getattr(leaf, "shape", leaf), tree)
    return ", ".join(map(str, shapes)) if isinstance(tree, (list, tuple)) else str(shapes)


def _count(parameters: Any) -> int:
    return sum(math.prod(parameter.shape) for parameter in parameters if parameter._shape_is_known)


def as_html(block: Block, key: str = "", depth: int = 0) -> str:
    """A line for each block and parameter. Blocks below the first level start folded."""
    parameters = {
        x for _, one in block._walk_blocks() for x in (*one.params.values(), *one._reg_params.values())
    }
    title = type(block).__name__ if block._children else " ".join(repr(block).split()).replace("( )", "()")
    notes = [f"{_count(parameters):,} parameters"] * any(x._shape_is_known for x in parameters)
    notes += ["sizes not yet known"] * any(not x._shape_is_known for x in parameters)
    notes += ["hybridized"] * (depth == 0 and getattr(block, "_active", False))
    line = f"<b>{in_html(key)}</b> " * bool(key) + in_html(title)
    line += f' <span style="opacity:0.6">{", ".join(notes)}</span>'
    names = {x: name for name, x in (*block.params.items(), *block._reg_params.items())}
    inside = [
        f"<div>{in_html(name)} {x.shape} {DType.of(x.dtype).name}{', frozen' * (x.grad_req == 'null')}</div>"
        for x, name in names.items()
    ]
    inside += [as_html(child, name, depth + 1) for name, child in block._children.items()]
    if not inside:
        return f'<div style="font-family:monospace;margin-left:1.1em">{line}</div>'
    return (
        f'<details style="font-family:monospace"{" open" * (depth < 2 and bool(block._children))}>'
        f'<summary>{line}</summary><div style="margin-left:1.5em">{"".join(inside)}</div></details>'
    )


def summarize(net: Block, inputs: tuple[Any, ...]) -> str:
    rows: list[tuple[str, str, Any]] = [("Input", _shapes(inputs), 0)]
    used: list[Parameter] = []

    def observe(block: Block, result: Any) -> None:
        if not hasattr(block, "_child_list"):  # A sequence only repeats its last layer's row.
            own = dict.fromkeys([*block.params.values(), *block._reg_params.values()])
            used.extend(own)
            rows.append((f"{type(block).__name__}-{len(rows)}", _shapes(result), _count(own)))

    with net._observed_by(observe):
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
