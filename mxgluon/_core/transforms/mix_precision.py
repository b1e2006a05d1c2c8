"""Runs matrix products and convolutions in half precision. All else, and every result, keeps float32.

It follows differentiation, so it treats the products of backward like any other, and gradients are summed in
float32.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from .. import primitives as p
from ..graph import DType, Graph, Node, Value, extract, rewrite
from ..graph.dtype import float32
from ..primitives.reverse import decompose

_PRODUCTS = (p.matmul, p.linear, p.conv, p.conv_grad_data, p.conv_grad_weight)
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
        "onnx",  # the whole of an imported model
    }
)


@dataclass(frozen=True)
class Precision:
    """The dtype of the float32 products that come from `operators`."""

    dtype: DType
    operators: frozenset[str] = NARROW_OPERATORS
    default: ClassVar[Precision | None] = None  # for the nodes whose origin has none


def _bodies(node: Node) -> tuple[Graph, ...]:
    return (
        (node.attrs["body"],)
        if node.op is p.scan_p
        else node.attrs["branches"]
        if node.op is p.cond_p
        else ()
    )


def _dtype_for(node: Node, default: Precision | None) -> DType | None:
    precision = node.origin.precision or default
    if precision is None or node.origin.op not in precision.operators:
        return None
    multiplies = node.op in _PRODUCTS or node.op is p.recurrence
    if not multiplies or node.inputs[0].dtype is not float32:
        return None
    # A quantized layer has narrower kernels of its own, which casts would hide from the back end.
    return None if all(x.made_by(p.dequantize) for x in node.inputs[:2]) else precision.dtype


def narrow_dtypes(graph: Graph, default: Precision | None) -> set[DType]:
    """The dtypes that `mix_precision` would give products of this graph."""
    found = {dtype for node in graph.nodes if (dtype := _dtype_for(node, default))}
    return found.union(*(narrow_dtypes(body, default) for node in graph.nodes for body in _bodies(node)))


def _changes(node: Node, default: Precision | None) -> bool:
    return bool(_dtype_for(node, default)) or any(narrow_dtypes(body, default) for body in _bodies(node))


def _is_argument(x: Value) -> bool:
    return x.node is None or (x.node.op in _VIEWS and _is_argument(x.node.inputs[0]))


def mix_precision(graph: Graph, default: Precision | None) -> Graph:
    """Casts the operands of each product that its origin's precision, or else `default`, selects."""
    if not narrow_dtypes(graph, default):
        return graph
    # A recurrent layer's state stays float32 from step to step.
    graph = decompose(graph, keep=lambda node: node.op is not p.recurrence or not _changes(node, default))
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
            mix_precision(node.attrs["body"], default),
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
        if dtype := _dtype_for(node, default):
            return p.cast(node.op(*[narrow(x, dtype, node) for x in inputs], **node.attrs), float32)
        if node.op is p.scan_p:
            return loop(node, inputs)
        return p.cond_p(*inputs, branches=tuple(mix_precision(body, default) for body in _bodies(node)))

    return rewrite(graph, visit)
