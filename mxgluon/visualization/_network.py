"""What both views need of a symbol or a block: its operators, their shapes, and its weights."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy

from .. import _native, name, symbol
from .._core.engine import Array, from_numpy, leaves
from .._core.engine.tracing.tracer import FLAVOURS
from .._core.errors import ShapeError
from .._core.graph import DType
from .._core.named import (
    NamedNode,
    Output,
    arguments_and_states,
    flattened,
    infer,
    substitute,
    variable,
    walk,
)
from .._core.named.graph import depth_first
from .._core.named.inference import Inferred, Partial
from ..gluon import Block, SymbolBlock
from ..gluon._hybridizing.export import apply_steps, example_inputs, named_graph
from ..symbol._symbol import partial_shape

_WEIGHT_NAME = re.compile(r"(^|[_.])(weight|bias|gamma|beta|(moving|running)_(mean|var))$")


class Network(NamedTuple):
    nodes: list[NamedNode]  # with the operators that partitioning enclosed, in place of their nodes
    homes: dict[NamedNode, NamedNode]  # the node that encloses each of those
    weights: set[NamedNode]  # auxiliary states too
    states: set[NamedNode]
    inferred: Inferred

    def shape_text(self, output: Output) -> str:
        """The sizes after the batch's, such as 3x8x8."""
        return "x".join("?" if x is None else str(x) for x in self.inferred.shapes.get(output, ())[1:])


def _by_name(given: Any, names: Sequence[str], what: str) -> dict[str, Any]:
    """`given` is a dict, or else one value for a lone input."""
    if given is None or isinstance(given, Mapping):
        return dict(given or {})
    if len(names) != 1:
        raise TypeError(f"expected a dict by input name as {what}, but got {given!r}")
    return {names[0]: given}


def _shape(key: str, given: Any) -> Partial:
    sizes = getattr(given, "shape", given)
    if not isinstance(sizes, (tuple, list)) or not all(x is None or hasattr(x, "__index__") for x in sizes):
        raise TypeError(f"expected a tuple of sizes as the shape of {key}, but got {given!r}")
    return partial_shape(sizes)


def _graph_of(block: Any, shapes: Mapping[str, Any], dtypes: Mapping[str, Any]) -> tuple[list[Output], Any]:
    """The outputs, and the variables' shapes and dtypes as far as the block knows them."""
    parameters = block.collect_params()
    known = {key: x.shape for key, x in parameters.items() if x._shape_is_known}
    call = getattr(getattr(block, "_trace_cache", None), "last_traced", None)
    if isinstance(block, SymbolBlock):
        inputs = example_inputs(call, block._input_names)
        ready = {
            key: x for key, x in block._reg_params.items() if x._data is not None and block._backend_steps
        }
        return block._optimized(ready)[0], (known | {key: x.shape for key, x in inputs.items()}, {})
    is_ready = all(x._data is not None or x._deferred_init for x in parameters.values())
    if is_ready and shapes:

        def example(key: str, given: Any) -> Any:
            if isinstance(given, Array):
                return given
            dtype = DType.of(dtypes.get(key, getattr(given, "dtype", "float32"))).numpy
            if None in (sizes := _shape(key, given)):
                raise ShapeError(f"expected every size of {key}, to trace a block, but got {given}")
            return from_numpy(FLAVOURS[_native.is_np_array()][0], numpy.zeros(sizes, dtype))  # type: ignore[arg-type]

        call = tuple(example(*item) for item in shapes.items()), {}
    if not is_ready or call is None:
        variables = [symbol.var(key) for key in shapes or ["data"]]
        results = block(*(x.as_np_ndarray() if _native.is_np_array() else x for x in variables))
        return [y for x in leaves(results) if x is not None for y in x._outputs], (known, {})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the (node .* only mxgluon will load|block writes to)")
        outputs, arrays = named_graph(block, call, list(shapes), may_write=True)
    inputs = example_inputs(call, list(shapes))
    outputs, arrays = apply_steps(block, outputs, arrays, inputs)
    shapes = {key: x.shape or (1,) for key, x in (arrays | inputs).items()}
    return outputs, (shapes, {key: x.dtype for key, x in inputs.items()})


def _is_weight(node: NamedNode, x: Output) -> bool:
    if node.op is None or node.op.weights is None or node.op_name == "Custom":
        return False
    others = [one.name for one in node.op.spec.arrays[1:] if one.name not in ("label", "state", "state_cell")]
    return any(node.arguments.get(key) == x for key in others)


def _infer(outputs: Sequence[Output], shapes: Mapping[str, Partial], dtypes: Mapping[str, DType]) -> Inferred:
    """A picture is how one finds a name that was used twice by mistake, so such variables may differ."""
    try:
        return infer(outputs, shapes, dtypes)
    except ShapeError:
        nodes = depth_first(outputs)
        free = [x for x in nodes if x.op is None and x.name not in shapes]
        if len({x.name for x in free}) == len(free):
            raise
    apart = substitute(
        outputs, {Output(x): variable(f"{x.name} ({i})", x.annotations) for i, x in enumerate(free)}
    )
    found, old = infer(apart, shapes, dtypes), dict(zip(depth_first(apart), nodes, strict=True))
    return Inferred(*({Output(old[y.node], y.index): x for y, x in known.items()} for known in found))  # type: ignore[arg-type]


def network(model: Any, shape: Any, dtype: Any) -> Network:
    if not isinstance(model, (Block, symbol.Symbol)):
        raise TypeError(f"expected a Symbol or a Block, but got {type(model).__name__}")
    names = getattr(model, "_input_names", ["data"]) if isinstance(model, Block) else model.list_inputs()[:1]
    shapes, dtypes = _by_name(shape, names, "shape"), _by_name(dtype, names, "dtype")
    dtypes = {key: x.dtype for key, x in shapes.items() if hasattr(x, "dtype")} | dtypes
    types: Any
    with name.NameManager():
        outputs, types = (
            _graph_of(model, shapes, dtypes) if isinstance(model, Block) else (model._outputs, ({}, {}))
        )
    enclosing = [node for node in walk(outputs) if node.enclosure is not None]
    homes = {x.serial: node for node in enclosing for x in flattened(node.enclosure.outputs)[1] if x.op}  # type: ignore[union-attr]
    outputs, nodes = flattened(outputs)
    inferred = _infer(
        outputs,
        {key: _shape(key, x) for key, x in (types[0] | shapes).items()},
        {key: DType.of(x) for key, x in (types[1] | dtypes).items()},
    )
    variables = [x for x in nodes if x.op is None]
    if shapes and (unknown := [x.name for x in variables if None in inferred.shapes.get(Output(x), (None,))]):
        raise ShapeError(f"cannot infer the shapes of {', '.join(unknown[:10])} from those of {list(shapes)}")
    states = set(arguments_and_states(nodes)[1])
    if isinstance(model, Block):
        own = {key for pair in model.collect_params().items() for key in (pair[0], pair[1].name)}
        weights = {x for x in variables if x.name in own}
    else:
        weights = {x.node for node in nodes for x in node.inputs if x.node.op is None and _is_weight(node, x)}
    weights |= {x for x in variables if _WEIGHT_NAME.search(x.name)} | states
    homes_by_node = {x: homes[x.serial] for x in nodes if x.serial in homes}
    return Network(nodes, homes_by_node, weights, states, inferred)
