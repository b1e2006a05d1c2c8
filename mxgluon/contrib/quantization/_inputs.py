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
from ..._core.engine import Array, Context, Op, from_numpy, leaves, map_leaves
from ..._core.engine.tracing.tracer import FLAVOURS
from ..._core.errors import MXNetError
from ..._core.named import NamedNode, Output
from ..._core.named.graph import flattened
from ..._core.ops.namespaces import find
from ...gluon import Block, HybridBlock, Parameter, SymbolBlock
from ...gluon._hybridizing.cache import Example
from ...gluon._hybridizing.converted import Call, Source, guards_of, rehearsed, unmet
from ...gluon._hybridizing.export import input_names
from ...gluon.data import DataLoader, Dataset
from ...io import DataBatch
from ...onnx._import import ONNXBlock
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


def _is_array(x: Any) -> bool:
    return isinstance(x, (Array, numpy.ndarray))


def _is_one_batch(data: Any, inputs: int) -> bool:
    if not isinstance(data, (list, tuple)) or not (data and _is_array(data[0])):
        return isinstance(data, (Array, numpy.ndarray, DataBatch))
    # Arrays in a list are a batch each, unless they can only be several inputs, or data and labels.
    return inputs > 1 or not all(map(_is_array, data)) or len({len(x.shape) for x in data}) > 1


def _in_batches(data: Any, names: Sequence[str]) -> Iterator[list[Any]]:
    """The items of each batch, with the inputs first."""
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
        items = leaves([batch.data, batch.label or []]) if isinstance(batch, DataBatch) else batch
        items = list(items) if isinstance(items, (list, tuple)) else [items]
        yield items if order is None else [items[i] for i in order]


def first_arrays(items: Sequence[Any], count: int, ctx: Context) -> list[Any]:
    if len(arrays := leaves(items)) < count:
        raise ValueError(f"expected {count} input(s) in each batch of calib_data, but got {len(arrays)}")
    return [as_array(x, ctx) for x in arrays[:count]]


def batches(
    data: Any, names: Sequence[str], most_examples: int | None, most_batches: int | None
) -> Iterator[list[Any]]:
    """The items of each batch that is not empty: in the order of `names` if a `DataIter` has those."""
    if any(limit is not None and limit < 1 for limit in (most_examples, most_batches)):
        raise ValueError(
            f"expected to calibrate on at least one example, but got {most_examples or most_batches or 0}"
        )
    examples, count = 0, 0
    for items in _in_batches(data, names):
        first = next(filter(_is_array, leaves(items)), None)
        if first is not None and not first.size:
            continue
        yield items
        examples, count = examples + (len(first) if first is not None and first.ndim else 1), count + 1
        if examples >= (most_examples or numpy.inf) or count == most_batches:
            break
    if not count:
        raise ValueError("expected at least one batch, but calib_data is empty")


def fitting_feeds(source: Source, calls: Iterable[Call]) -> Iterator[dict[str, Any]]:
    """The batches that the graph can run on, by the names of its inputs."""
    assumed = guards_of(source.outputs)
    for number, call in enumerate(calls):
        feed = dict(zip(source.inputs, filter(_is_array, leaves(call)), strict=True))
        if (error := unmet(assumed, feed)) is None:
            yield feed
        elif number == 0:
            raise error
        else:
            warnings.warn(f"calibration skips batches of other sizes than the first: {error}", stacklevel=1)


class Signature:
    """How a block is called: as it last was while hybridized, or else as `forward` and the batches show."""

    def __init__(self, network: HybridBlock, data_shapes: Sequence[Any] | None, ctx: Context) -> None:
        if data_shapes and isinstance(data_shapes[0], (numbers.Integral, str)):  # one shape, and not a list
            data_shapes = [data_shapes]
        self._network, self._shapes, self._ctx = network, data_shapes, ctx
        self._last = getattr(network._trace_cache, "last_traced", None)
        self._taken: int | None = None  # how many of a batch's items are arguments; 0 if its arrays are
        examples = sum(isinstance(x, Example) for x in leaves(self._last))
        if isinstance(network, SymbolBlock):
            self.names, self._taken = network._input_names, 0
        elif isinstance(network, ONNXBlock):
            self.names, self._taken = [x.name for x in network._model.inputs], 0
        else:
            self.names = input_names(len(data_shapes or ()) or examples or _arguments(network)[0])
        if examples != len(self.names):
            self._last = None

    def call(self, items: Sequence[Any]) -> Call:
        """The call on a batch."""
        if self._taken is None:
            self._taken = self._count_arguments(items)
        if self._taken:
            return self._as_given(items[: self._taken])
        arrays = first_arrays(items, len(self.names), self._ctx)
        if self._last is None:
            return tuple(arrays), {}
        remaining = iter(arrays)
        return map_leaves(lambda x: next(remaining) if isinstance(x, Example) else x, self._last)

    def _as_given(self, items: Sequence[Any]) -> Call:
        return map_leaves(lambda x: as_array(x, self._ctx) if _is_array(x) else x, tuple(items)), {}

    def _count_arguments(self, items: Sequence[Any]) -> int:
        """A batch may end in labels, and may group its inputs where `forward` does not. A trace tells."""
        least, most = _arguments(self._network)
        if self._last is not None or self._shapes:
            args, kwargs = self._last or ((), {})
            return 0 if kwargs or all(map(_is_array, leaves(items[: len(args)]))) else len(args)
        unusual = [i + 1 for i, x in enumerate(items[:most]) if not _is_array(x)]
        count = len(items) if most is None else max([least, *unusual])
        if not any(map(_is_array, leaves(items))) or (count == least and not unusual):
            return 0
        try:
            traced = rehearsed(self._network, self._as_given(items[:count]))
        except (MXNetError, TypeError, AttributeError, ValueError):
            return 0
        first_extra = sum(map(_is_array, leaves(items[:least])))
        extras, read = traced.tracing.inputs[first_extra : traced.arguments], traced.graph().users
        return least if extras and not any(read[x] for x in extras) else count

    def on_zeros(self) -> Call:
        """A call to trace, when there are no data."""
        if self._shapes:
            pairs = [
                (x[1] if isinstance(x[0], str) else x, getattr(x, "dtype", "float32")) for x in self._shapes
            ]
            return self.call([numpy.zeros(*pair) for pair in pairs])
        if self._last is not None:
            return self._last
        if not isinstance(self._network, ONNXBlock):
            raise ValueError(
                "expected calib_data or data_shapes, to learn what the network's inputs are like"
            )
        return self.call(self._network._examples())


def _arguments(network: HybridBlock) -> tuple[int, int | None]:
    """The fewest and the most that it takes by position."""
    classic = network._defines_own("hybrid_forward")
    function = network.hybrid_forward if classic else network.forward
    given = [*inspect.signature(function).parameters.values()][classic:]
    named = [x for x in given if x.kind <= x.POSITIONAL_OR_KEYWORD and x.name not in network._reg_params]
    least = sum(x.default is x.empty for x in named) or 1
    # Our containers only hand further arguments on, and a batch's labels must not go that way.
    is_open = any(x.kind is x.VAR_POSITIONAL for x in given) and not function.__module__.startswith(
        "mxgluon."
    )
    return least, None if is_open else max(least, len(named))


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
    bodies = {op.body for op in operators_named(operators)}
    return excluded | {node.name for node in nodes if node.op and node.op.body in bodies}


def operators_named(names: Any) -> list[Op]:
    found = {name: find(name) for name in listed(names)}
    if unknown := [name for name, op in found.items() if op is None]:
        raise ValueError(f"expected the operators to exclude to exist, but there is no {unknown[0]!r}")
    return list(filter(None, found.values()))


def excluded_parameters(net: Block, layers: Any, patterns: Any = None) -> set[Parameter]:
    """Those of the blocks or the parameters that are given, named, or matched by a pattern."""
    parameters = net.collect_params()
    named: dict[Any, Collection[Parameter]] = {
        key: [x] for key, x in (*parameters.items(), *parameters._structural.items())
    }
    for path, block in net._walk_blocks() if layers is not None or patterns else ():
        own = block._collect_params_with_prefix().values()
        named |= dict.fromkeys([path[:-1], block.name, f"{block.prefix}fwd", id(block)], own)
    keys = [layer if isinstance(layer, str) else id(layer) for layer in listed(layers)]
    if unknown := [layer for layer, key in zip(listed(layers), keys) if key not in named]:
        raise ValueError(f"expected the layers to exclude to be in the model, but it has no {unknown[0]!r}")
    keys += [key for key in named if isinstance(key, str) and any(_matches(x, key) for x in listed(patterns))]
    return {x for key in keys for x in named[key]}
