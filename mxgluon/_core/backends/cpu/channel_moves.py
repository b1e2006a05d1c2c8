"""Makes one copy of a channel shuffle, the concatenation before it and the split after it.

Each of them alone would pass over the data, and a shuffle's reshapes would also leave channels-last order.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ... import primitives as p
from ...graph import Graph, Node, Type, Value, emitting, product, same, same_shape
from ...graph.dtype import float32
from ...transforms.fusion import substitute
from ...transforms.patterns import Match, op, operand
from ..lowering import Lowering, Rule
from ..operand import Operand, channels_last


@p.primitive
def pick_channels(*sources: Value, picks: tuple[int, ...], result: tuple[Type, ...]) -> list[Type]:
    """The channels of the results, in turn, are those at `picks` among the channels of all the sources."""
    return list(result)


class _Channel(NamedTuple):
    source: Value
    place: int


_SHUFFLE = op(p.reshape_p, op(p.transpose_p, op(p.reshape_p, operand("x"))).named("swap"))


def _has_same_pixels(x: Value, y: Value) -> bool:
    return x.ndim == y.ndim > 2 and same(x.shape[0], y.shape[0]) and same_shape(x.shape[2:], y.shape[2:])


def _shuffled(graph: Graph, y: Value) -> tuple[Value, int] | None:
    """What `y` is a shuffle of, and in how many groups."""
    match = next(_SHUFFLE.search(y, Match(graph, {})), None)
    if match is None or y.dtype is not float32 or not same_shape(match.found["x"].shape, y.shape):
        return None
    swap = match.found["swap"]
    split, axes = swap.inputs[0].shape, swap.attrs["axes"]
    if y.ndim < 3 or len(split) < 4 or axes != (0, 2, 1, *range(3, len(axes))):
        return None
    # Reading the sizes records guards, so the answer holds on every call.
    fits = same(split[0], y.shape[0]) and int(split[1]) * int(split[2]) == int(y.shape[1]) > 0
    return (match.found["x"], int(split[1])) if fits else None


def _slices_channels(node: Node | None) -> bool:
    if not (node and node.op is p.slice_p and _has_same_pixels(node.inputs[0], node.outputs[0])):
        return False
    return all(step == 1 for step in node.attrs["steps"])


def _sliced(node: Node, channels: list[_Channel]) -> list[_Channel]:
    return channels[int(node.attrs["starts"][1]) :][: int(node.outputs[0].shape[1])]


def _channels(x: Value, phase: Any) -> list[_Channel]:
    """Where each channel of `x` was computed, looking through concatenations."""
    node = x.made_by(p.concat_p)
    if node and node.attrs["axis"] == 1 and node.phase is phase:
        return [channel for part in node.inputs for channel in _channels(part, phase)]
    return [_Channel(x, place) for place in range(int(x.shape[1]))]


def _picked(results: dict[Value, list[_Channel]]) -> dict[Value, Value]:
    wanted = [channel for channels in results.values() for channel in channels]
    starts, total = {}, 0
    for source in dict.fromkeys(channel.source for channel in wanted):
        starts[source], total = total, total + int(source.shape[1])
    if not starts:
        return {}
    picks = tuple(starts[source] + place for source, place in wanted)
    picked = pick_channels(*starts, picks=picks, result=tuple(y.type for y in results))
    return dict(zip(results, picked, strict=True))


def move_channels(graph: Graph) -> Graph:
    """Only convolutions make data channels-last, so a graph without them is left alone."""
    if not any(node.op is p.conv for node in graph.nodes):
        return graph
    replacements: dict[Value, Value] = {}
    for node in graph.nodes:
        y = node.outputs[0]
        if not (shuffle := _shuffled(graph, y)):
            continue
        before, groups = _channels(shuffle[0], node.phase), shuffle[1]
        size = len(before) // groups
        after = [channel for first in range(size) for channel in before[first::size]]
        users: list[Any] = list(graph.users[y])
        is_split = all(_slices_channels(user) and user.phase is node.phase for user in users)
        results = {user.outputs[0]: _sliced(user, after) for user in users} if is_split else {y: after}
        with emitting(node.origin, node.phase):
            replacements |= _picked(results)
    return substitute(graph, replacements)


def _lower(lowering: Lowering, node: Node) -> list[Operand]:
    order = channels_last(node.outputs[0].ndim)
    outputs = [lowering.new(*y.type, order) for y in node.outputs]
    sources = [lowering.operand(x) for x in node.inputs]
    # A slice of channels is read where it lies.
    sources = [
        source if _has_even_pixels(source) else lowering.dense(x, order)
        for x, source in zip(node.inputs, sources, strict=True)
    ]
    lowering.emit(node.op.name, sources, outputs, node.attrs)
    return outputs


def _has_even_pixels(x: Operand) -> bool:
    """Whether a pixel's channels are adjacent, and one stride leads from each pixel to the next."""
    last = x.transposed(channels_last(len(x.shape)))
    rows = last.reshaped((product(last.shape[:-1]), last.shape[-1]))
    return rows is not None and same(x.strides[1], 1)


CHANNEL_RULES: dict[p.Primitive, Rule] = {pick_channels: _lower}
