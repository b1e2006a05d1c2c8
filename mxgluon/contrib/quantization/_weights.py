"""Stores the weights of a block's products and look-ups in fewer bits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from ..._core.errors import ParameterError
from ..._core.graph import DType
from ..._core.graph.dtype import float32
from ..._core.named import flattened
from ..._core.ops.arguments import choice
from ...gluon import Block, Parameter, SymbolBlock, nn
from ...gluon._parameters.narrow import FORMATS, store_narrow
from ...onnx._import import ONNXBlock, open_layers
from ._inputs import excluded_parameters
from ._placement import kind_of, settings_of

_B = TypeVar("_B", bound=Block)
# Each use of a variable: as a "table", as a product's weight of "rows" (units, depth) or of "columns" (depth,
# units), or in another way, which is None.
_Uses = Iterable[tuple[str, str | None]]


def _uses_in_symbol(block: SymbolBlock) -> _Uses:
    for node in flattened(block._graph)[1]:
        for x in node.inputs:
            if x.node.op is not None or node.op is None:
                continue
            if kind_of(node) == "dense":
                yield x.name, "rows" if x == node.arguments["weight"] else None
            elif node.op.name in ("dot", "_np_dot", "_npi_matmul") and x == node.inputs[-1]:
                yield x.name, "rows" if settings_of(node).get("transpose_b") else "columns"
            elif node.op.name in ("Embedding", "take"):
                yield x.name, "table"
            else:
                yield x.name, "rows" if node.op.name in ("transpose", "_np_transpose") else None


def _uses_in_onnx(block: ONNXBlock) -> _Uses:
    for step in block._model.body.walk():
        uses = {
            ("MatMul", 1): "columns",
            ("Gemm", 1): "rows" if step.attributes.get("transB") else "columns",
            ("Gather", 0): None if step.attributes.get("axis") else "table",
            ("Transpose", 0): "rows",
        }
        for position, name in enumerate(step.inputs):
            yield name, None if name in block._model.fixed else uses.get((step.op, position))


def _weights(block: Block) -> Iterator[tuple[Parameter, set[Any]]]:
    """The block's own weights, each with its uses."""
    own = block._reg_params
    if isinstance(block, (SymbolBlock, ONNXBlock)):
        found = defaultdict(set)
        for name, use in _uses_in_symbol(block) if isinstance(block, SymbolBlock) else _uses_in_onnx(block):
            found[name].add(use)
        yield from ((x, found[key]) for key, x in own.items() if found[key] and None not in found[key])
    elif isinstance(block, (nn.Dense, nn.Embedding)):
        yield block.weight, {"rows"}
    elif not type(block).__module__.startswith("mxgluon."):  # A matrix that never trains may be state.
        yield from ((x, {"rows"}) for key, x in own.items() if x.grad_req != "null" or key.endswith("weight"))


def _is_float_matrix(x: Parameter) -> bool:
    is_matrix = x.shape is not None and len(x.shape) == 2 and 0 not in x._shape  # type: ignore[operator]
    return is_matrix and x._differentiable and x._stype == "default" and DType.of(x.dtype) is float32


def quantize_weights(net: _B, dtype: str, exclude_layers: Any = None) -> _B:
    """Stores the weights of dense layers and embeddings as "bfloat16", "int8" or "int4", and returns `net`.

    It needs no data, and changes the block in place. Inputs, results and all other parameters stay float32.
    The narrow weights no longer train, but gradients pass through them. `exclude_layers` keeps weights as
    they are: blocks, their names or paths, or names of parameters.

    With "int4", a table that is also a layer's weight gets int8, and so do the smallest matrices, up to a
    sixteenth of all weights. Weights that are narrow already stay as they are.

    To load a file of narrow weights, build the block, call this, and then `load_parameters`.
    """
    if not isinstance(net, Block):
        raise TypeError(f"expected a block to quantize, but got a {type(net).__name__}")
    stored = choice("dtype", dtype, FORMATS)
    open_layers(net)
    excluded = excluded_parameters(net, exclude_layers)
    chosen = {
        x: uses
        for _, block in net._walk_blocks()
        for x, uses in _weights(block)
        if _is_float_matrix(x) and x not in excluded
    }
    if not chosen:
        raise ValueError(f"{net.name} has no float32 weight of a dense layer or an embedding to quantize")
    if unknown := next((x for x in chosen if not x._shape_is_known), None):
        raise ParameterError(
            f"cannot quantize {unknown.name}: its shape {unknown.shape} is not fully known. "
            "Call the block once, load its parameters, or give in_units when you make the layer."
        )
    tied = [x for x, uses in chosen.items() if uses > {"table"}]
    store_narrow(net, {x: uses == {"columns"} for x, uses in chosen.items()}, stored, tied)
    return net
