"""Sums of gradients. Those of slices and lookups are mostly zeros, and are added where they lie.

That keeps a loop over the rows of an array linear.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..graph import Node, Value, same_shape
from .elementwise import add
from .indexing import scatter_p
from .layout import reshape, reshape_p, slice_, slice_p, update_slice, update_slice_p
from .presence import is_zero

# A longer run of additions is not repeated on another array, so that each is repeated a few times at most.
_MOST_NODES = 12


def addend(node: Node) -> Value | None:
    """What the node adds to some elements of its first input, if that is all that it does."""
    if node.op is scatter_p:
        return node.inputs[2] if node.attrs["add"] else None
    if node.op is not update_slice_p:
        return None
    whole, update = node.inputs
    if is_zero(whole):
        return update
    if not (total := update.made_by(add)) or not (old := total.inputs[0].made_by(slice_p)):
        return None
    is_same_place = old.attrs["steps"] == node.attrs["steps"] and all(
        map(same_shape, (old.attrs["starts"], old.attrs["sizes"]), (node.attrs["starts"], update.shape))
    )
    is_whole = same_shape(total.inputs[1].shape, update.shape)
    return total.inputs[1] if old.inputs[0] is whole and is_same_place and is_whole else None


def additions(value: Value) -> list[Node]:
    """The few additions and reshapes that make `value` from zeros, in order; none if it is anything else."""
    nodes: list[Node] = []
    while not is_zero(value):
        node = value.node
        if node is None or len(nodes) == _MOST_NODES or (node.op is not reshape_p and addend(node) is None):
            return []
        nodes.append(node)
        value = node.inputs[0]
    return nodes[::-1]


def with_additions(total: Value, nodes: Sequence[Node]) -> Value:
    """`total` plus what `additions` gave."""
    shape = total.shape
    for node in nodes:
        if (part := addend(node)) is None:
            continue
        total = reshape(total, node.outputs[0].shape)
        if node.op is scatter_p:
            total = scatter_p(total, *node.inputs[1:], **node.attrs)
        else:
            starts, steps = node.attrs["starts"], node.attrs["steps"]
            total = update_slice(total, slice_(total, starts, part.shape, steps) + part, starts, steps)
    return reshape(total, shape)


def accumulate(total: Value, part: Value) -> Value:
    """The sum of two gradients of one value."""
    if is_zero(total):
        return part
    if is_zero(part):
        return total
    if nodes := additions(part):
        return with_additions(total, nodes)
    return total + part
