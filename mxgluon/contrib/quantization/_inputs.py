"""Reads what users give for calibration, and the layers that they exclude."""

from __future__ import annotations

import inspect
import numbers
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy

from ... import _native
from ..._core.engine import Array, Context, from_numpy, leaves, map_leaves
from ..._core.engine.tracing.tracer import FLAVOURS
from ..._core.named import NamedNode, Output
from ..._core.named.graph import flattened
from ..._core.ops.namespaces import find
from ...gluon import Block, HybridBlock, SymbolBlock
from ...gluon._hybridizing.cache import Example
from ...gluon._hybridizing.converted import Call, Source, guards_of, unmet
from ...gluon._hybridizing.export import input_names
from ...gluon.data import DataLoader, Dataset
from ...io import DataBatch
from ._placement import constant_nodes

_DATASET_BATCH = 32


def listed(given: Any) -> list[Any]:
    return [] if given is None else [given] if isinstance(given, (str, Block)) else list(given)


def as_array(x: Any, ctx: Context) -> Any:
    if isinstance(x, numpy.ndarray):
        kind = FLAVOURS[_native.is_np_array()][0]
        return from_numpy(kind, x.astype("float32") if x.dtype == "float64" else x, ctx)
    if not isinstance(x, Array):
        raise TypeError(f"expected batches of arrays in calib_data, but got a {type(x).__name__}")
    return x.as_in_context(ctx)  # type: ignore[attr-defined]


def _is_one_batch(data: Any, inputs: int) -> bool:
    if not isinstance(data, (list, tuple)) or not all(isinstance(x, (Array, numpy.ndarray)) for x in data):
        return isinstance(data, (Array, numpy.ndarray, DataBatch))
    # Arrays in a list are a batch each, unless they can only be several inputs, or data and labels.
    return inputs > 1 or len({len(x.shape) for x in data}) > 1


def _in_batches(data: Any, names: Sequence[str]) -> Iterator[list[Any]]:
    """The arrays of each batch, with the inputs first."""
    if isinstance(data, Dataset):
        data = DataLoader(data, _DATASET_BATCH)
    elif _is_one_batch(data, len(names)):
        data = [data]
    elif not hasattr(data, "__iter__") and not hasattr(data, "__getitem__"):
        raise TypeError(f"expected arrays or batches of them as calib_data, but got a {type(data).__name__}")
    if hasattr(data, "reset"):
        data.reset()
    provided = [x[0] for key in ("provide_data", "provide_label") for x in getattr(data, key, None) or ()]
    order = [provided.index(name) for name in names] if set(names) <= set(provided) else None
    for batch in data:
        arrays = leaves([batch.data, batch.label or []] if isinstance(batch, DataBatch) else batch)
        yield arrays if order is None else [arrays[i] for i in order]


def batches(
    data: Any, names: Sequence[str], ctx: Context, most_examples: int | None, most_batches: int | None
) -> Iterator[list[Any]]:
    """An array for each of the inputs `names`: by name if a `DataIter` has those, or else the first ones."""
    if any(limit is not None and limit < 1 for limit in (most_examples, most_batches)):
        raise ValueError(
            f"expected to calibrate on at least one example, but got {most_examples or most_batches or 0}"
        )
    inputs, examples, count = len(names), 0, 0
    for arrays in _in_batches(data, names):
        if len(arrays) < inputs:
            raise ValueError(f"expected {inputs} input(s) in each batch of calib_data, but got {len(arrays)}")
        arrays = [as_array(x, ctx) for x in arrays[:inputs]]
        if not arrays[0].size:
            continue
        yield arrays
        examples, count = examples + len(arrays[0]), count + 1
        if examples >= (most_examples or numpy.inf) or count == most_batches:
            break
    if not count:
        raise ValueError("expected at least one batch, but calib_data is empty")


def fitting_feeds(source: Source, data: Iterable[Sequence[Any]]) -> Iterator[dict[str, Any]]:
    """The batches that the graph can run on, by the names of its inputs."""
    assumed = guards_of(source.outputs)
    for number, batch in enumerate(data):
        feed = dict(zip(source.inputs, batch, strict=True))
        if (error := unmet(assumed, feed)) is None:
            yield feed
        elif number == 0:
            raise error
        else:
            warnings.warn(f"calibration skips batches of other sizes than the first: {error}", stacklevel=1)


class Signature:
    """How a block is called: as it last was while hybridized, or else with one array for each argument."""

    def __init__(self, network: HybridBlock, data_shapes: Sequence[Any] | None) -> None:
        if data_shapes and isinstance(data_shapes[0], (numbers.Integral, str)):  # one shape, and not a list
            data_shapes = [data_shapes]
        self._shapes = data_shapes
        self._last = getattr(network._trace_cache, "last_traced", None)
        examples = sum(isinstance(x, Example) for x in leaves(self._last))
        if isinstance(network, SymbolBlock):
            self.names = network._input_names
        else:
            self.names = input_names(len(data_shapes or ()) or examples or _required_arguments(network))
        if examples != len(self.names):
            self._last = None

    def call(self, arrays: Sequence[Any]) -> Call:
        if self._last is None:
            return tuple(arrays), {}
        remaining = iter(arrays)
        return map_leaves(lambda x: next(remaining) if isinstance(x, Example) else x, self._last)

    def zeros(self, ctx: Context) -> list[Any]:
        """Inputs to trace on, when there are no data."""
        if self._shapes:
            pairs = [
                (x[1] if isinstance(x[0], str) else x, getattr(x, "dtype", "float32")) for x in self._shapes
            ]
            return [as_array(numpy.zeros(*pair), ctx) for pair in pairs]
        if self._last is None:
            raise ValueError(
                "expected calib_data or data_shapes, to learn what the network's inputs are like"
            )
        return [x.zeros() for x in leaves(self._last) if isinstance(x, Example)]


def _required_arguments(network: HybridBlock) -> int:
    classic = network._defines_own("hybrid_forward")
    parameters = list(
        inspect.signature(network.hybrid_forward if classic else network.forward).parameters.values()
    )
    required = [
        x
        for x in parameters[classic:]
        if x.kind <= x.POSITIONAL_OR_KEYWORD and x.default is x.empty and x.name not in network._reg_params
    ]
    return len(required) or 1


def _readers(nodes: Sequence[NamedNode], weights: Collection[str]) -> set[str]:
    derived = constant_nodes(nodes, weights)
    return {node.name for node in nodes if any(x.node in derived for x in node.inputs)}


def _matches(pattern: str, name: str) -> bool:
    try:
        return pattern in name or bool(re.match(pattern, name))
    except re.error as error:
        raise ValueError(
            f"expected part of a name or a regular expression, but got {pattern!r}: {error}"
        ) from None


def excluded_names(
    outputs: Sequence[Output],
    weights: Collection[str],
    layers: Any,
    patterns: Any,
    operators: Any,
    network: Block | None = None,
) -> set[str]:
    """The names of the nodes to keep in float32. A layer or operator that does not exist is an error."""
    nodes = flattened(outputs)[1]
    names = [node.name for node in nodes if node.op]
    tree = network._walk_blocks() if network is not None else ()
    blocks = {key: block for path, block in tree for key in (path[:-1], block.name, id(block))}
    excluded = {name for name in names for part in listed(patterns) if _matches(part, name)}
    for layer in listed(layers):
        if (block := blocks.get(layer if isinstance(layer, str) else id(layer))) is not None:
            excluded.update(f"{child.prefix}fwd" for _, child in block._walk_blocks())
            own = set(block.collect_params().values())
            assert network is not None
            excluded |= _readers(nodes, {name for name, x in network.collect_params().items() if x in own})
        elif isinstance(layer, str) and layer in weights:
            excluded |= _readers(nodes, [layer])
        elif layer not in names:
            raise ValueError(
                f"expected the layers to exclude to be in the model, but it has no {layer!r}; "
                f"it starts with {names[:6]}"
            )
        if layer in names:
            excluded.add(layer)
    for name in listed(operators):
        if (op := find(name)) is None:
            raise ValueError(f"expected the operators to exclude to exist, but there is no {name!r}")
        excluded.update(node.name for node in nodes if node.op and node.op.body is op.body)
    return excluded
