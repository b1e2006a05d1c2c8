"""Quantizes a copy of a block by its weights, where a graph of named operators cannot stand for the block.

A trace shows which parameters are weights of products, and what data each meets. The copy keeps its own
`forward`, so its arguments, writes and Python state behave as before.
"""

from __future__ import annotations

import copy
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy

from ..._core import primitives as p
from ..._core.engine import REGISTRY, Traced, to_numpy
from ..._core.formats.onnx.importer import layers_of
from ..._core.graph import DType, Node, example
from ..._core.graph.dtype import float32, int8
from ...gluon import HybridBlock, Parameter
from ...gluon._hybridizing.converted import Call, rehearsed
from ...gluon._parameters.narrow import NarrowParameter, _Scales
from ...onnx._import import imports_in
from ._calibration import OBSERVERS, observe
from ._rewrite import Scheme


class Int8Parameter(NarrowParameter):
    """A weight of any rank with a scale for each unit. If it is calibrated, its data's grid follows them."""

    _scheme: Scheme
    _grid: tuple[float, ...]  # until the scales hold it

    def _take_scheme(self, scheme: Scheme, by_columns: bool, grid: tuple[float, ...]) -> None:
        """Completes a `Parameter` whose class has just become this one."""
        values, contexts = self._reduce(), self.list_ctx()
        self._full_shape, self._by_columns, self.grad_req = self._shape, by_columns, "null"
        self._dtype, self._differentiable, self._var = int8.numpy, False, None
        self._scheme, self._grid = scheme, grid
        self.scales = _Scales(f"{self.name}_scale", differentiable=False)
        self._store_parts(self._pack(values), contexts)

    def _pack(self, data: Any) -> list[Any]:
        weight = to_numpy(data).T if self._by_columns else to_numpy(data)
        if not numpy.isfinite(weight).all():
            raise ValueError(f"expected finite weights, but {self.name} has NaN or infinity")
        rows = weight.reshape(len(weight), -1)
        scales = numpy.abs(rows).max(axis=1, initial=0) / self._scheme.weight_limit
        scales = scales if weight.ndim > 2 or self._scheme.dense_per_channel else scales * 0 + scales.max()
        scales = numpy.where(scales > 1e-20, scales, 1)
        assert self.scales is not None
        grid = self.scales._reduce()[len(rows) :] if self.scales._data else self._grid
        return [numpy.rint(rows / scales[:, None]).reshape(weight.shape), numpy.append(scales, grid)]

    def _unpacked(self, codes: Any, scales: Any) -> Any:
        weight = REGISTRY["_int8_weight"](codes, scales, bool(self._grid), self._scheme.symmetric)
        return REGISTRY["transpose"](weight) if self._by_columns else weight


def _products(net: HybridBlock, traced: Traced) -> Iterator[tuple[Parameter, bool, Node]]:
    """Each product by a parameter that the call does not write, with whether that is (depth, units)."""
    owners = {id(array): x for x in net.collect_params().values() for array in x._data or ()}
    tracing, written = traced.tracing, traced.written()
    pairs = (pair for i, pair in enumerate(zip(tracing.inputs, tracing.arrays)) if i not in written)
    weights = {value: owners[id(array)] for value, array in pairs if id(array) in owners}
    for node in traced.graph().nodes:
        found = p.weight_of(node.op, node.inputs[1]) if len(node.inputs) > 1 else None
        if found and found[0] in weights and found[0].dtype is float32:
            yield weights[found[0]], found[1], node


def _operator_of(node: Node) -> str | None:
    """An imported model is one operator, so its layers go by the names that they have in a graph."""
    if node.origin.op != "onnx":
        return node.origin.op
    return "Convolution" if node.op is p.conv else "FullyConnected"


def _layers_in_branches(net: HybridBlock) -> Iterator[tuple[Parameter, bool, str]]:
    """As `_products`, for the branches of imported models, which one call does not all reach."""
    for block in imports_in(net):
        branches = (body for x in block._model.body.walk() if x.op == "If" for body in x.bodies)
        for step, name, by_columns in (layer for body in branches for layer in layers_of(body)):
            x, is_conv = block._reg_params.get(name), step.op == "Conv"
            if (
                type(x) is Parameter
                and DType.of(x.dtype) is float32
                and (is_conv or len(x._shape or ()) == 2)
            ):
                yield x, by_columns, "Convolution" if is_conv else "FullyConnected"


def _seen(traced: Traced, nodes: Collection[Node], only_extremes: bool) -> list[Any]:
    """The data of each product in this call. One program computes them all."""
    with traced.tracing.activated():
        parts = [p.reshape(node.inputs[0], (node.inputs[0].size,)) for node in nodes]
        if only_extremes:
            parts = [
                p.concat([p.reduce(x, kind, keepdims=True) for kind in ("min", "max")], 0) for x in parts
            ]
        whole = p.concat(parts, 0)
    ends = numpy.cumsum([example(x.size) for x in parts])
    return numpy.split(traced.tracing.evaluate(whole).asnumpy(), ends[:-1])


def quantized_copy(
    network: HybridBlock,
    calls: Iterable[Call],
    excluded: Collection[Parameter],
    excluded_operators: Collection[str],
    calib_mode: str,
    scheme: Scheme,
    logger: Any,
) -> HybridBlock:
    """Without calibration, only the first of the `calls` is traced."""
    layouts: dict[Parameter, bool] = {}
    observers: dict[Parameter, Any] = defaultdict(lambda: OBSERVERS[calib_mode]())
    for number, call in enumerate(calls):
        traced = rehearsed(network, call)
        found = {
            node: x
            for x, by_columns, node in _products(network, traced)
            if x not in excluded
            and _operator_of(node) not in excluded_operators
            and layouts.setdefault(x, by_columns) == by_columns
        }
        if calib_mode == "none":
            for x, by_columns, operator in _layers_in_branches(network):
                if x not in excluded and operator not in excluded_operators:
                    layouts.setdefault(x, by_columns)
            break
        if not found:
            continue
        for (node, x), values in zip(found.items(), _seen(traced, found, calib_mode == "naive")):
            observe(observers[x], values, f"the data of {node.origin}", number)
    if not layouts:
        warnings.warn("the model has no convolution or dense layer to quantize", stacklevel=3)
    if logger:
        logger.info("Quantized %s", ", ".join(x.name for x in layouts))
    net, twins = copy.deepcopy((network, list(layouts)))
    for original, twin in zip(layouts, twins):
        grid = scheme.grid(*observers[original].range()) if original in observers else ()
        twin.__class__ = Int8Parameter
        assert isinstance(twin, Int8Parameter)
        twin._take_scheme(scheme, layouts[original], grid)
    net.hybridize(static_alloc=network._flags[0], static_shape=network._flags[1])
    return net
