"""Spells products with weights as layers, as imported ONNX models and NumPy-style code do not."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import numpy

from ..._core.formats.mxnet.operators import operator
from ..._core.named import NamedNode, Output, apply, users_of, walk
from ._placement import constant_nodes, kind_of, settings_of


def _call(op_name: str, name: str, **arguments: object) -> Output:
    return Output(apply(operator(op_name), op_name, name, arguments, complete=False))


def _as_dense(node: NamedNode, matrix: numpy.ndarray) -> Output | None:
    settings = settings_of(node)
    if matrix.ndim != 2 or settings["transpose_a"]:
        return None
    weight, units = settings["rhs"], len(matrix)
    if not settings["transpose_b"]:
        weight, units = _call("transpose", f"{node.name}_rows", data=weight), matrix.shape[1]
    layer = {"num_hidden": units, "no_bias": True, "flatten": False}
    return _call("FullyConnected", node.name, data=settings["lhs"], weight=weight, **layer)


def _with_bias(node: NamedNode, addend: numpy.ndarray) -> Output | None:
    layer = node.inputs[0].node
    if kind_of(layer) not in ("conv", "dense"):
        return None
    settings = settings_of(layer)
    if kind_of(layer) == "conv" and isinstance(settings["kernel"], tuple):
        shape = (settings["num_filter"], *[1] * len(settings["kernel"]))
        fits = addend.shape in (shape, (1, *shape)) and not str(settings["layout"]).endswith("C")
    else:
        fits = kind_of(layer) == "dense" and addend.shape == (settings["num_hidden"],)
    if not fits or settings["bias"] is not None:
        return None
    bias = _call("Reshape", f"{node.name}_vector", data=node.inputs[1], shape=(addend.size,))
    return _call(layer.op_name, layer.name, **{**layer.arguments, "bias": bias, "no_bias": False})


def normalize(
    outputs: Sequence[Output],
    weights: Collection[str],
    excluded: Collection[str],
    evaluate: Callable[[Output], numpy.ndarray],
) -> list[Output]:
    """The graph with `FullyConnected` for each `dot` by a weight, and with biases inside their layers."""
    nodes = walk(outputs)
    constants = constant_nodes(nodes, weights)
    users = users_of(outputs, nodes)
    new: dict[Output, Output] = {}
    for node in nodes:
        copy = node.copy(node.bound(new.__getitem__))
        respelled = None
        if [x.node in constants for x in node.inputs] == [False, True] and node.name not in excluded:
            adds = node.op_name == "broadcast_add" and len(users[node.inputs[0]]) == 1
            rule = _as_dense if node.op_name == "dot" else _with_bias if adds else None
            if rule and (operand := evaluate(node.inputs[1])).dtype == numpy.float32:
                respelled = rule(copy, operand)
        new.update(zip(node.results(), [respelled] if respelled else copy.results(), strict=True))
    return [new[y] for y in outputs]
