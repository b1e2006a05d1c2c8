"""Computes only the pixels that a strided 1×1 convolution reads.

The first layers of each stage of a ResNet v1 read a quarter of what the block before them gives. Their stride
moves up, through elementwise steps and 1×1 convolutions, into the nearest convolution with a wider window.
"""

from __future__ import annotations

from typing import Any

from .. import primitives as p
from ..graph import Graph, Node, Shape, Type, Value, example, rewrite, same, same_shape
from .fuse_epilogues import EPILOGUE_OPS

Steps = tuple[int, ...]  # one for each spatial axis


def _has_one_tap(conv: Node) -> bool:
    window = conv.inputs[1].shape[2:]
    is_padded = any((*conv.attrs["pads_begin"], *conv.attrs["pads_end"]))
    return not is_padded and all(example(size) == 1 for size in window) and all(size == 1 for size in window)


def _strides(conv: Node, steps: Steps | None) -> Steps:
    strides = conv.attrs["strides"]
    return tuple(a * b for a, b in zip(strides, steps, strict=True)) if steps else tuple(strides)


def _goes_by_pixel(node: Node) -> bool:
    """Whether each pixel of the result depends only on the same pixel of the inputs."""
    y = node.outputs[0]
    if node.op in (p.quantize, p.dequantize, p.batch_norm_inference):
        return bool(node.attrs["axis"] < 2)
    return (node.op.elementwise or node.op in EPILOGUE_OPS) and all(
        same(size, 1) or same(size, whole)
        for x in node.inputs
        for size, whole in zip(x.shape[::-1], y.shape[::-1])
    )


def _steps_read(graph: Graph) -> dict[Value, Steps]:
    """The values of which all readers take only every so many pixels."""
    read: dict[Value, Steps | None] = dict.fromkeys(graph.outputs)
    for node in reversed(graph.nodes):
        y = node.outputs[0]
        asked: dict[int, Steps | None] = {}
        if node.op is p.conv:
            strides = _strides(node, read.get(y))
            asked = {0: strides} if max(strides) > 1 and _has_one_tap(node) else {}
        elif read.get(y) and _goes_by_pixel(node):
            asked = {i: read[y] for i, x in enumerate(node.inputs) if same_shape(x.shape, y.shape)}
        for i, x in enumerate(node.inputs):
            read[x] = asked.get(i) if read.get(x, asked.get(i)) == asked.get(i) else None
    return {x: steps for x, steps in read.items() if steps}


def _every(shape: Shape, steps: Steps) -> tuple[Shape, Steps]:
    """The sizes and steps of such a slice, of a value that may have fewer axes."""
    steps = (1, 1, *steps)[len(steps) + 2 - len(shape) :]
    return tuple((size - 1) // step + 1 for size, step in zip(shape, steps, strict=True)), steps


def _sliced(x: Value, steps: Steps) -> Value:
    sizes, all_steps = _every(x.shape, steps)
    if same_shape(sizes, x.shape):
        return x
    # Codes are sliced before they are decoded, so that a kernel can still read them as they are.
    if (decoding := x.made_by(p.dequantize)) and _goes_by_pixel(decoding):
        codes, *grid = decoding.inputs
        return Node(
            p.dequantize, [_sliced(codes, steps), *grid], decoding.attrs, [Type(sizes, x.dtype)]
        ).outputs[0]
    return p.slice_(x, (0,) * x.ndim, sizes, all_steps)


def skip_unread_pixels(graph: Graph) -> Graph:
    """A value that backward reads stays whole, so this changes little in training."""
    if not any(node.op is p.conv and max(node.attrs["strides"]) > 1 for node in graph.nodes):
        return graph
    read, shrunk = _steps_read(graph), set[Value]()

    def visit(node: Node, new: dict[Value, Value]) -> Any:
        y, attrs, inputs = node.outputs[0], node.attrs, [new[x] for x in node.inputs]
        steps, follows = read.get(y), not shrunk.isdisjoint(node.inputs)
        if node.op is p.conv and (steps or follows):
            strides = _strides(node, steps)
            attrs = {**attrs, "strides": (1,) * len(strides) if follows else strides}
        elif not (steps and follows):
            return None
        elif node.op.elementwise or node.op in EPILOGUE_OPS:
            inputs = [new[x] if x in shrunk else _sliced(new[x], steps) for x in node.inputs]
        if steps:
            shrunk.add(y)
        return Node(
            node.op, inputs, attrs, [Type(_every(y.shape, steps)[0], y.dtype) if steps else y]
        ).outputs

    return rewrite(graph, visit) if read else graph
