"""Turns a trained float32 model into an int8 one, for inference. See docs/quantization.md."""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from ... import symbol
from ..._core import absent as _absent
from ..._core.engine import Context, current_context
from ..._core.named import arguments_and_states, walk
from ..._core.named.replay import optional_labels
from ..._core.ops.arguments import choice
from ...gluon import HybridBlock
from ...gluon._hybridizing.converted import Call, Converted, ConvertedBlock, Source, home_of, read
from ...onnx._import import hides_layers, open_layers
from ...symbol._compose import from_outputs
from ._calibration import OBSERVERS
from ._convert import convert
from ._inputs import (
    Signature,
    batches,
    excluded_names,
    excluded_parameters,
    first_arrays,
    fitting_feeds,
    listed,
    operators_named,
)
from ._rewrite import Scheme
from ._traced import quantized_copy
from ._weights import quantize_weights

__all__ = ["quantize_model", "quantize_model_mkldnn", "quantize_net", "quantize_net_v2", "quantize_weights"]
_absent.lend_names(__name__)

_CHOICES = {
    "quantized_dtype": ("auto", "int8", "uint8"),
    "quantize_mode": ("full", "smart"),
    "quantize_granularity": ("channel-wise", "tensor-wise"),
    "calib_mode": ("none", *OBSERVERS),
}


def _scheme(calib_data: Any, reduce_range: bool, **chosen: str) -> Scheme:
    for name, options in _CHOICES.items():
        choice(name, chosen[name], options)
    if chosen["calib_mode"] != "none" and calib_data is None:
        raise ValueError(f"calib_mode={chosen['calib_mode']!r} needs calib_data")
    return Scheme(
        chosen["quantized_dtype"] == "int8", reduce_range, chosen["quantize_granularity"] == "channel-wise"
    )


def _quantized(
    source: Source,
    ctx: Context,
    data: Iterable[Call] = (),
    logger: Any = None,
    *,
    excluded: Collection[str],
    calib_mode: str,
    scheme: Scheme,
) -> Converted:
    """With no data to calibrate on, this gives the right graph but not the right numbers."""
    feeds = fitting_feeds(source, data)
    outputs, arrays = convert(
        source.outputs, source.weights, feeds, excluded, calib_mode, scheme, ctx, logger
    )
    # Layers are numbered by the process that built them, so `save_parameters` goes by position.
    names = [node.name for node in walk(outputs) if node.op is None and node.name in arrays]
    return Converted(outputs, arrays, {name: f"quantized.{i}" for i, name in enumerate(names)})


def quantize_net(
    network: HybridBlock,
    quantized_dtype: str = "auto",
    quantize_mode: str = "full",
    exclude_layers: Sequence[Any] | None = None,
    exclude_layers_match: Sequence[str] | None = None,
    exclude_operators: Sequence[str] | None = None,
    calib_data: Any = None,
    data_shapes: Sequence[Any] | None = None,
    calib_mode: str = "none",
    num_calib_examples: int | None = None,
    ctx: Context | None = None,
    logger: Any = None,
    *,
    quantize_granularity: str = "channel-wise",
    num_calib_batches: int | None = None,
    device: Context | None = None,
    LayerOutputCollector: None = None,
    reduce_range: bool = True,
) -> HybridBlock:
    """A new block that computes what `network` does at inference, with int8 convolutions and dense layers.

    It is a `SymbolBlock` if a graph can stand for the network. One that writes to its arguments or its state,
    or computes what named operators cannot, gives a copy of its own class.

    `calib_data` is a `DataLoader`, a `DataIter`, a `Dataset`, any iterable of batches, or one batch. With
    the `calib_mode` "naive" each activation covers all that these data reach, and "entropy" may clip its rare
    extremes. With "none" ranges are found on each call, which is slower, and `data_shapes` can stand in for
    the data.

    `exclude_layers` keeps layers in float32: blocks, their names or paths, or names of graph nodes.
    `exclude_layers_match` takes parts of node names or regular expressions, and `exclude_operators` names
    such as "FullyConnected".

    With the `quantized_dtype` "int8", signed activations have ranges that are symmetric about zero. With
    `reduce_range` weights stay within ±64, which x86 processors without VNNI need for their fastest kernels.
    Both values of `quantize_mode` do the same.
    """
    if not isinstance(network, HybridBlock):
        raise TypeError(f"expected a HybridBlock to quantize, but got a {type(network).__name__}")
    if LayerOutputCollector is not None:
        raise NotImplementedError(
            "a LayerOutputCollector is not supported; use calib_mode 'naive' or 'entropy'"
        )
    scheme = _scheme(
        calib_data,
        reduce_range,
        quantized_dtype=quantized_dtype,
        quantize_mode=quantize_mode,
        quantize_granularity=quantize_granularity,
        calib_mode=calib_mode,
    )
    home = home_of(network)
    target, signature = device or ctx, Signature(network, data_shapes, home)
    if hides_layers(network):
        network, exclude_layers = copy.deepcopy((network, listed(exclude_layers)))
        open_layers(network)
    data: Iterable[Call] = ()
    first = None
    if calib_data is not None:
        data = map(
            signature.call, batches(calib_data, signature.names, num_calib_examples, num_calib_batches)
        )
        data = itertools.chain([first := next(data)], data)
    if (source := read(network, lambda: first or signature.on_zeros(), ctx := target or home)) is None:
        kept = excluded_parameters(network, exclude_layers, exclude_layers_match)
        operators = {op.name for op in operators_named(exclude_operators)}
        net = quantized_copy(
            network, data or [signature.on_zeros()], kept, operators, calib_mode, scheme, logger
        )
        if target is not None:
            net.reset_ctx(target)
        return net
    excluded = excluded_names(
        source.outputs, source.weights, exclude_layers, exclude_layers_match, exclude_operators, network
    )
    quantized = functools.partial(_quantized, excluded=excluded, calib_mode=calib_mode, scheme=scheme)
    return ConvertedBlock.replacing(network, source, quantized(source, ctx, data, logger), ctx, quantized)


def quantize_net_v2(
    network: HybridBlock,
    quantized_dtype: str = "auto",
    quantize_mode: str = "full",
    quantize_granularity: str = "channel-wise",
    exclude_layers: Sequence[Any] | None = None,
    exclude_layers_match: Sequence[str] | None = None,
    exclude_operators: Sequence[str] | None = None,
    calib_data: Any = None,
    data_shapes: Sequence[Any] | None = None,
    calib_mode: str = "none",
    num_calib_examples: int | None = None,
    ctx: Context | None = None,
    LayerOutputCollector: None = None,
    logger: Any = None,
) -> HybridBlock:
    """`quantize_net`. With the granularity "tensor-wise", each dense layer's weight has a single scale."""
    return quantize_net(
        network,
        quantized_dtype,
        quantize_mode,
        exclude_layers,
        exclude_layers_match,
        exclude_operators,
        calib_data,
        data_shapes,
        calib_mode,
        num_calib_examples,
        ctx,
        logger,
        quantize_granularity=quantize_granularity,
        LayerOutputCollector=LayerOutputCollector,
    )


def quantize_model(
    sym: Any,
    arg_params: Mapping[str, Any],
    aux_params: Mapping[str, Any],
    data_names: Sequence[str] = ("data",),
    label_names: Sequence[str] | None = ("softmax_label",),
    ctx: Context | None = None,
    excluded_sym_names: Sequence[str] | None = None,
    excluded_op_names: Sequence[str] | None = None,
    calib_mode: str = "entropy",
    calib_data: Any = None,
    num_calib_examples: int | None = None,
    quantized_dtype: str = "int8",
    quantize_mode: str = "smart",
    quantize_granularity: str = "channel-wise",
    logger: Any = None,
    *,
    reduce_range: bool = True,
) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """`quantize_net` for a Symbol: gives the new Symbol, its arguments and its auxiliary states."""
    if not isinstance(sym, symbol.Symbol):
        raise TypeError(f"expected a Symbol to quantize, but got a {type(sym).__name__}")
    scheme = _scheme(
        calib_data,
        reduce_range,
        quantized_dtype=quantized_dtype,
        quantize_mode=quantize_mode,
        quantize_granularity=quantize_granularity,
        calib_mode=calib_mode,
    )
    ctx, nodes, names = ctx or current_context(), walk(sym._outputs), listed(data_names)
    given = {*names, *listed(label_names), *optional_labels(nodes)}
    weights = {name: x for name, x in {**arg_params, **aux_params}.items() if name not in given}
    if missing := [x.name for x in nodes if x.op is None and x.name not in given and x.name not in weights]:
        raise ValueError(f"expected {missing} among data_names, arg_params or aux_params")
    # Only a label that the graph cannot do without is read from the batches.
    names += [
        name
        for name in listed(label_names)
        if name in sym.list_inputs() and name not in optional_labels(nodes)
    ]
    feeds = (
        dict(zip(names, first_arrays(x, len(names), ctx)))
        for x in batches(calib_data, names, num_calib_examples, None)
    )
    excluded = excluded_names(sym._outputs, weights, excluded_sym_names, None, excluded_op_names)
    outputs, arrays = convert(sym._outputs, weights, feeds, excluded, calib_mode, scheme, ctx, logger)
    arguments, states = (
        {x.name: arrays[x.name] for x in group if x.name in arrays}
        for group in arguments_and_states(walk(outputs))
    )
    return from_outputs(outputs, sym._numpy), arguments, states


quantize_model_mkldnn = quantize_model
