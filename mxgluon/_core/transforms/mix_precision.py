"""Runs matrix products and convolutions in half precision. All else, and every result, keeps float32.

It follows differentiation, so it treats the products of backward like any other, and gradients are summed in
float32.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from .. import primitives as p
from ..graph import DType, Graph, Node, Size, Value, example, extract, product, rewrite
from ..graph.dtype import float32
from ..primitives.reverse import decompose

_TIME_LOOPS = (p.time_loop, p.time_loop_grad)
# How many terms each product sums, given its operands.
_DEPTHS: dict[p.Primitive, Callable[..., Size]] = {
    p.matmul: lambda a, b, attrs: a.shape[-1],
    p.linear: lambda x, weight, attrs: x.shape[-1],
    p.conv: lambda x, weight, attrs: product(weight.shape[1:]),
    p.conv_grad_data: lambda g, weight, attrs: weight.shape[0] // attrs["groups"] * product(weight.shape[2:]),
    p.conv_grad_weight: lambda x, g, attrs: product((g.shape[0], *g.shape[2:])),
    **dict.fromkeys(_TIME_LOOPS, lambda steps, weight, attrs: weight.shape[1]),
}
# A shallower product spends its time writing the result, so narrow operands gain nothing. And its operands
# are often positions or coordinates, as in rotary angles, which 16 bits cannot hold.
_LEAST_DEPTH = 8
_VIEWS = (p.reshape_p, p.transpose_p)

# The operators whose products can spare the bits. Those of linear algebra and of resampling cannot.
NARROW_OPERATORS = frozenset(
    {
        *("Convolution", "Deconvolution", "FullyConnected", "RNN", "_rnn_layers", "dot", "batch_dot"),
        *(
            "_np_dot",
            "_np_einsum",
            "_np_inner",
            "_np_tensordot",
            "_npi_einsum",
            "_npi_matmul",
            "_npi_tensordot",
        ),
        *(f"_contrib_interleaved_matmul_{x}_{y}" for x in ("encdec", "selfatt") for y in ("qk", "valatt")),
        *("_contrib_DeformableConvolution", "_contrib_ModulatedDeformableConvolution"),
        "attention",
        "onnx",  # the whole of an imported model
        "_onnx",  # and the same in a graph
    }
)


@dataclass(frozen=True)
class Precision:
    """The dtype of the float32 products that come from `operators`."""

    dtype: DType
    operators: frozenset[str] = NARROW_OPERATORS
    default: ClassVar[Precision | None] = None  # for the nodes whose origin has none


def precision_of(node: Node) -> DType | None:
    """The dtype that mixed precision asks of the products within a composite, such as attention."""
    precision = node.origin.precision or Precision.default
    return precision.dtype if precision and node.origin.op in precision.operators else None


def _bodies(node: Node) -> tuple[Graph, ...]:
    return (
        (node.attrs["body"],)
        if node.op is p.scan_p
        else node.attrs["branches"]
        if node.op is p.cond_p
        else ()
    )


def _depth(node: Node) -> Size:
    return _DEPTHS[node.op](*node.inputs[:2], node.attrs) if node.op in _DEPTHS else _LEAST_DEPTH


def _viewed(x: Value) -> Value:
    return _viewed(x.node.inputs[0]) if x.node is not None and x.node.op in _VIEWS else x


def _selected_dtype(node: Node, default: Precision | None) -> DType | None:
    precision = node.origin.precision or default
    if precision is None or node.origin.op not in precision.operators:
        return None
    multiplies = node.op in _DEPTHS or node.op is p.recurrence
    if not multiplies or node.inputs[0].dtype is not float32:
        return None
    # Quantized layers and narrow weights have kernels of their own, which casts would hide from the back end.
    if node.op in (p.matmul, p.linear) and _viewed(node.inputs[1]).made_by(p.unpack_weight):
        return None
    return None if all(x.made_by(p.dequantize) for x in node.inputs[:2]) else precision.dtype


def _dtype_for(node: Node, default: Precision | None) -> DType | None:
    dtype = _selected_dtype(node, default)
    return dtype if dtype and example(_depth(node)) >= _LEAST_DEPTH else None


def _guard_depths(graph: Graph, default: Precision | None) -> None:
    for node in graph.nodes:
        if _selected_dtype(node, default):
            bool(_depth(node) < _LEAST_DEPTH)
        for body in _bodies(node):
            _guard_depths(body, default)


def narrow_dtypes(graph: Graph, default: Precision | None) -> set[DType]:
    """The dtypes that `mix_precision` would give products of this graph."""
    found = {dtype for node in graph.nodes if (dtype := _dtype_for(node, default))}
    return found.union(*(narrow_dtypes(body, default) for node in graph.nodes for body in _bodies(node)))


def _changes(node: Node, default: Precision | None) -> bool:
    return bool(_dtype_for(node, default)) or any(narrow_dtypes(body, default) for body in _bodies(node))


def _is_argument(x: Value) -> bool:
    return _viewed(x).node is None


def mix_precision(graph: Graph, default: Precision | None, guards: bool = True) -> Graph:
    """Casts the operands of each product that its origin's precision, or else `default`, selects.

    With `guards`, the trace serves only calls whose products are as deep or as shallow as these. A program
    that must serve all the calls of another has none.
    """
    if narrow_dtypes(graph, default):
        graph = decompose(graph, keep=lambda node: node.op is not p.recurrence or not _changes(node, default))
    if guards:
        _guard_depths(graph, default)
    if not narrow_dtypes(graph, default):
        return graph
    narrowed: dict[Any, Value] = {}

    def narrow(x: Value, dtype: DType, user: Node) -> Value:
        # Backward shares forward's narrow activations, but casts the weights again rather than keep a copy.
        key, maker = (x, dtype, _is_argument(x) and user.phase), x.node
        if maker is not None and maker.op is p.cast_p and maker.inputs[0].dtype is dtype:
            return maker.inputs[0]
        if key not in narrowed:
            # Before the view, the cast joins what made the data.
            if maker is not None and maker.op in _VIEWS:
                narrowed[key] = maker.op(narrow(maker.inputs[0], dtype, user), **maker.attrs)
            else:
                narrowed[key] = p.cast(x, dtype)
        return narrowed[key]

    def loop(node: Node, inputs: list[Value]) -> Any:
        """Weights are cast ahead of the loop, and not at each step."""
        body, first = (
            mix_precision(node.attrs["body"], default, guards),
            node.attrs["states"] + node.attrs["sequences"],
        )
        outer = dict(zip(body.inputs[first:], inputs[first:], strict=True))
        casts = [
            x for x in body.nodes if x.op is p.cast_p and x.inputs[0] in outer and x.outputs[0].dtype.is_half
        ]
        inputs += [narrow(outer[x.inputs[0]], x.outputs[0].dtype, node) for x in casts]
        body = extract([*body.inputs, *(x.outputs[0] for x in casts)], body.outputs)
        return p.scan_p(*inputs, **{**node.attrs, "body": body})

    def visit(node: Node, new: dict[Value, Value]) -> Any:
        if not _changes(node, default):
            return None
        inputs = [new[x] for x in node.inputs]
        dtype = _dtype_for(node, default)
        if dtype and node.op in _TIME_LOOPS:  # The state stays float32 from step to step.
            return node.op(inputs[0], narrow(inputs[1], dtype, node), *inputs[2:], **node.attrs)
        if dtype:
            y = p.cast(node.op(*[narrow(x, dtype, node) for x in inputs[:2]], **node.attrs), float32)
            return y + inputs[2] if inputs[2:] else y  # A bias keeps its bits.
        if node.op is p.scan_p:
            return loop(node, inputs)
        return p.cond_p(
            *inputs, branches=tuple(mix_precision(body, default, guards) for body in _bodies(node))
        )

    return rewrite(graph, visit)
