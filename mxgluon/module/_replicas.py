"""One executor on each device, each for its share of a batch."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from .. import ndarray
from .._core import named
from .._core.engine import REGISTRY, Context
from .._core.errors import ShapeError
from .._core.graph import DType
from .._core.graph.dtype import float32
from ..gluon import Parameter
from ..io import DataDesc
from ..symbol._symbol import partial_shape


def infer(symbol: Any, inputs: Sequence[DataDesc]) -> dict[str, tuple[Any, Any]]:
    """The shape and dtype of each variable. One that nothing gives a dtype is float32."""
    shapes = {x.name: partial_shape(x.shape) for x in inputs}
    found = named.infer(symbol._outputs, shapes, {x.name: DType.of(x.dtype) for x in inputs})
    variables = {x.name: named.Output(x) for x in named.walk(symbol._outputs) if x.op is None}
    if unknown := [name for name, x in variables.items() if None in found.shapes.get(x, (None,))]:
        raise ShapeError(f"cannot infer the shapes of {', '.join(unknown)} from {dict(inputs)}")
    return {name: (found.shapes[x], found.dtypes.get(x, float32).numpy.type) for name, x in variables.items()}


def batch_axis(described: DataDesc) -> int:
    return DataDesc.get_batch_axis(described.layout)


def resized(described: DataDesc, batch_size: int) -> DataDesc:
    shape = tuple(batch_size if i == batch_axis(described) else n for i, n in enumerate(described.shape))
    return DataDesc(described.name, shape, described.dtype, described.layout)


class Replicas:
    """Executors for inputs of these shapes. They have inputs of their own, and the `parameters`' arrays."""

    def __init__(
        self,
        symbol: Any,
        contexts: Sequence[Context],
        loads: Sequence[float],
        inputs: Sequence[DataDesc],
        parameters: Mapping[str, Parameter],
        requests: Mapping[str, str],
        stypes: Mapping[str, str],
    ) -> None:
        self.input_axes = {x.name: batch_axis(x) for x in inputs}
        sizes = [x.shape[batch_axis(x)] for x in inputs if 0 <= batch_axis(x) < len(x.shape)]
        self.batch_size = sizes[0] if sizes else 1
        if len(contexts) > 1 and (len(set(sizes)) != 1 or self.batch_size < len(contexts)):
            raise ShapeError(
                f"cannot share {dict(inputs)} among {len(contexts)} devices along one batch axis"
            )
        ends = [round(self.batch_size * load / sum(loads)) for load in itertools.accumulate(loads)]
        self._shares = list(itertools.pairwise([0, *ends]))
        self.executors = []
        for context, (begin, end) in zip(contexts, self._shares, strict=True):
            share = inputs if len(contexts) == 1 else [resized(x, end - begin) for x in inputs]
            arrays, gradients = {}, {}
            for name, (shape, dtype) in infer(symbol, share).items():
                parameter = parameters.get(name)
                stype = stypes.get(name)
                arrays[name] = (
                    parameter.data(context) if parameter else ndarray.zeros(shape, context, dtype, stype)
                )
                if arrays[name].shape != shape:
                    raise ShapeError(
                        f"{dict(inputs)} would reshape {name} from {arrays[name].shape} to {shape}"
                    )
                if requests.get(name, "null") != "null":
                    gradients[name] = (
                        parameter.grad(context) if parameter else ndarray.zeros(shape, context, dtype)
                    )
            self.executors.append(symbol.bind(context, arrays, gradients, requests, arrays))
        self.output_axes = [DataDesc.get_batch_axis(y.attr("__layout__")) for y in symbol]

    def split(self, x: Any, axis: int) -> list[Any]:
        if len(self._shares) == 1 or axis < 0:
            return [x] * len(self._shares)
        return [x[(slice(None),) * axis + (slice(*share),)] for share in self._shares]

    def forward(self, inputs: Mapping[str, Any], is_train: bool) -> None:
        shares = {name: self.split(x, self.input_axes[name]) for name, x in inputs.items()}
        for i, executor in enumerate(self.executors):
            executor.forward(is_train, **{name: parts[i] for name, parts in shares.items()})

    def backward(self, out_grads: Sequence[Any]) -> None:
        shares = [self.split(x, axis) for x, axis in zip(out_grads, self.output_axes)]
        for i, executor in enumerate(self.executors):
            executor.backward([parts[i].as_in_context(executor._ctx) for parts in shares])

    def release(self) -> None:
        """Frees what the last `forward` kept for `backward`."""
        for executor in self.executors:
            executor._recorded = None

    def outputs(self, merge: bool) -> list[Any]:
        return _gathered([executor.outputs for executor in self.executors], self.output_axes, merge)

    def unpadded(self, labels: Sequence[Any], axes: Sequence[int], pad: int) -> tuple[list[Any], list[Any]]:
        """The labels and the outputs, without the last `pad` samples.

        If one of them has not one entry for each sample, they cannot be told apart, and all stay whole.
        """
        given, outputs = list(labels), self.outputs(True)
        pairs = [*zip(given, axes), *zip(outputs, self.output_axes)]
        if not pad or not all(0 <= axis < x.ndim and x.shape[axis] == self.batch_size for x, axis in pairs):
            return given, outputs
        cut = [x[(slice(None),) * axis + (slice(self.batch_size - pad),)] for x, axis in pairs]
        return cut[: -len(outputs)], cut[-len(outputs) :]

    def arrays(self, table: str, names: Sequence[str], merge: bool) -> list[Any]:
        """The arrays of these names in each executor's `arg_dict`, `grad_dict` or `aux_dict`."""
        by_device = [[getattr(executor, table)[name] for name in names] for executor in self.executors]
        return _gathered(by_device, [self.input_axes.get(name, 0) for name in names], merge)


def _gathered(by_device: Sequence[Sequence[Any]], axes: Sequence[int], merge: bool) -> list[Any]:
    if not merge:
        return [list(parts) for parts in zip(*by_device)]
    return [
        REGISTRY["Concat"](first, *(x.as_in_context(first.context) for x in rest), dim=axis)
        if rest and axis >= 0 and first is not None
        else first
        for axis, first, *rest in zip(axes, *by_device)
    ]
