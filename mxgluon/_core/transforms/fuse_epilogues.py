"""Folds what follows a convolution or a matrix product into it.

The result is `activation((product + shift) * scale + bias + residual)`. A fused node has the parts that are
present as further inputs, in that order; the attribute `epilogue` names them, and `activation` is one of "",
"relu", "relu6", "gelu", "tanh" and "sigmoid". BatchNorm needs no rule: at inference its definition is a
shift, a scale and a bias. Only a convolution has the first two.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any

from .. import primitives as p
from ..graph import Graph, Node, Value, emitting, rewrite, same, same_shape
from .hoist_constants import constant_values

EPILOGUE_PARTS = ("shift", "scale", "bias", "residual")
_ACTIVATIONS = {p.relu: "relu", p.gelu: "gelu", p.tanh: "tanh", p.sigmoid: "sigmoid"}


@dataclass
class Epilogue:
    """What has been gathered behind one product."""

    product: Node
    channelwise: list[tuple[p.Primitive, Value]] = field(default_factory=list)  # each a `mul` or an `add`
    residual: Value | None = None
    activation: str = ""


def _activation(node: Node) -> str | None:
    if node.op is p.clip:
        bounds = node.attrs["low"], node.attrs["high"]
        return "relu6" if all(type(bound) in (int, float) for bound in bounds) and bounds == (0, 6) else None
    return _ACTIVATIONS.get(node.op)


def _is_per_channel(x: Value, product: Node) -> bool:
    shape = product.outputs[0].shape
    axis = (1 - len(shape)) if product.op is p.conv else -1
    expected = p.replaced([1] * x.ndim, x.ndim + axis, shape[axis])
    return x.ndim >= -axis and all(map(same, x.shape, expected))


def _extend(epilogue: Epilogue, y: Value, node: Node, constants: Collection[Value]) -> Epilogue | None:
    """The epilogue with `node`, the only user of its result `y`, if that fits the form."""
    product = epilogue.product
    if epilogue.activation or not y.dtype.is_float or not same_shape(node.outputs[0].shape, y.shape):
        return None
    if activation := _activation(node):
        return replace(epilogue, activation=activation)
    if epilogue.residual is not None or node.op not in (p.add, p.mul):
        return None
    other = node.inputs[node.inputs[0] is y]
    if _is_per_channel(other, product):
        # A scale may go into the weights, and several parts are combined ahead of the call.
        folds = other in constants and all(x in constants for _, x in epilogue.channelwise)
        scales = folds and product.op is p.conv and product.inputs[1] in constants
        if scales if node.op is p.mul else folds or not epilogue.channelwise:
            return replace(epilogue, channelwise=[*epilogue.channelwise, (node.op, other)])
    return (
        replace(epilogue, residual=other) if node.op is p.add and same_shape(other.shape, y.shape) else None
    )


def _build(epilogue: Epilogue, new: dict[Value, Value]) -> Value:
    parts: dict[str, Value] = {}
    for op, operand in epilogue.channelwise:
        vector = p.reshape(new[operand], (operand.size,))
        if op is p.mul and "bias" in parts and "scale" not in parts:
            parts["shift"] = parts.pop("bias")
        elif op is p.mul and "bias" in parts:
            parts["bias"] = parts["bias"] * vector
        name = "scale" if op is p.mul else "bias"
        parts[name] = op(parts[name], vector) if name in parts else vector
    if epilogue.residual is not None:
        parts["residual"] = new[epilogue.residual]
    names = tuple(name for name in EPILOGUE_PARTS if name in parts)
    product = epilogue.product
    inputs = [*(new[x] for x in product.inputs), *(parts[name] for name in names)]
    node = Node(
        product.op,
        inputs,
        {**product.attrs, "epilogue": names, "activation": epilogue.activation},
        product.outputs,
    )
    return node.outputs[0]


def without_scale(weight: Value, parts: dict[str, Value]) -> tuple[Value, dict[str, Value]]:
    """Filters and the parts of an epilogue that give the same result, for kernels that take no scale."""
    scale, bias = parts["scale"], [parts["bias"]] if "bias" in parts else []
    bias += [parts["shift"] * scale] if "shift" in parts else []
    rest = {"bias": p.total(bias)} if bias else {}
    rest |= {"residual": parts["residual"]} if "residual" in parts else {}
    return weight * p.along(scale, 0, weight.ndim), rest


def fuse_epilogues(
    graph: Graph, parameters: Collection[Value], accepts: Callable[[Epilogue], bool] = lambda epilogue: True
) -> Graph:
    """Gives each product the longest epilogue that the back end `accepts`."""
    products = [node for node in graph.nodes if node.op is p.conv or node.op is p.matmul]
    if not products:
        return graph
    constants = constant_values(graph, parameters)
    claimed: set[Node] = set()
    endings: dict[Node, Epilogue] = {}
    # Of two products that meet in a sum the later takes it, which leaves the order of work as it was.
    for product in reversed(products):
        epilogue, last = Epilogue(product), product
        while len(users := graph.users[last.outputs[0]]) == 1 and (user := users[0]) and user not in claimed:
            longer = (
                _extend(epilogue, last.outputs[0], user, constants) if user.phase == product.phase else None
            )
            if longer is None or not accepts(longer):
                break
            epilogue, last = longer, user
            claimed.add(user)
        if last is not product:
            endings[last] = epilogue

    def visit(node: Node, new: dict[Value, Value]) -> Any:
        if node not in endings:
            return None
        with emitting(endings[node].product.origin):
            return _build(endings[node], new)

    return rewrite(graph, visit) if endings else graph
