"""Checks the arguments of an export, and runs its steps."""

from __future__ import annotations

import contextlib
import operator
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy

from .._core.engine import Array, from_numpy, leaves, map_leaves
from .._core.engine.tracer import FLAVOURS
from .._core.extras import require
from .._core.formats import onnx as formats
from .._core.transforms import narrow_dtypes
from ..gluon import Block, HybridBlock

_Path = TypeVar("_Path", str, os.PathLike[str])


def export_block(
    net: Callable[..., Any],
    path: _Path,
    inputs: Sequence[Any],
    dynamic_axes: Any = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset: int = 17,
    verify: bool = False,
) -> _Path:
    """Writes `net(*inputs)` as an ONNX model, and returns `path`. See `Block.export_onnx`."""
    require("onnx")
    if not isinstance(path, (str, os.PathLike)):
        raise TypeError(f"expected the path of the model first, but got {type(path).__name__}")
    if not os.path.isdir(folder := os.path.dirname(os.path.abspath(path))):
        raise FileNotFoundError(f"expected the folder {folder} for the model, but there is none")
    if opset not in formats.OPSETS:
        raise ValueError(
            f"expected an opset from {formats.OPSETS[0]} to {formats.OPSETS[-1]}, but got {opset!r}"
        )
    args = map_leaves(_as_array, tuple(inputs))
    arrays = [leaf for leaf in leaves(args) if isinstance(leaf, Array)]
    input_names = _names("input_names", input_names, "data", len(arrays))
    captured = formats.capture(_as_traced(net), args, input_names, _axes(dynamic_axes, input_names, arrays))
    outputs = captured.graph.outputs
    if not outputs:
        raise ValueError(
            "the block returned no array, so there is nothing to export; did it get example inputs?"
        )
    output_names = _names("output_names", output_names, "output", len(outputs))
    if shared := set(input_names) & set(output_names):
        raise ValueError(f"{shared.pop()!r} names both an input and an output")

    _name_weights(net, captured)
    model = formats.Model(captured, dict(zip(output_names, outputs, strict=True)), int(opset))
    if complaint := captured.complaint():  # The definitions of composites leave guards too.
        raise complaint
    model.check()
    if narrow_dtypes(captured.graph, None):
        warnings.warn("the ONNX model computes in float32, without the block's mixed precision", stacklevel=3)
    if verify:
        formats.verify(model, args)
    captured.warn_of_branches()
    model.save(path)
    return path


def _as_traced(net: Any) -> Callable[..., Any]:
    """`net`, with the random constants of its own trace if it is hybridized."""
    cache = net._trace_cache if isinstance(net, HybridBlock) else None

    def call(*args: Any) -> Any:
        with contextlib.nullcontext() if cache is None else cache.draws.repeated():
            return net(*args)

    return call


def _name_weights(net: Any, captured: formats.Capture) -> None:
    """Names weights as `save_parameters` does. A tied weight takes the first of its names."""
    parameters = net._collect_params_with_prefix() if isinstance(net, Block) else {}
    ready = [(name, parameter) for name, parameter in parameters.items() if parameter._data is not None]
    names = {id(array): name for name, parameter in reversed(ready) for array in parameter.list_data()}
    for value, array in zip(captured.graph.inputs, captured.arrays, strict=True):
        value.name = names.get(id(array), value.name)


def _as_array(leaf: Any) -> Any:
    return from_numpy(FLAVOURS[False][0], leaf) if isinstance(leaf, numpy.ndarray) else leaf


def _names(argument: str, given: Sequence[str] | None, stem: str, count: int) -> list[str]:
    if given is None:
        return [stem] if count == 1 else [f"{stem}{i}" for i in range(count)]
    names = [given] if isinstance(given, str) else list(given)
    if (
        not all(isinstance(name, str) and name for name in names)
        or not len(set(names)) == len(names) == count
    ):
        raise ValueError(
            f"expected {count} distinct name(s) in `{argument}`, one for each array, but got {given!r}"
        )
    return names


def _axes(given: Any, names: Sequence[str], arrays: Sequence[Array]) -> dict[tuple[int, int], str]:
    """Takes one {axis: name} or None for each array, such dicts by input name, or that of a lone input."""
    if not given:
        return {}
    if isinstance(given, Mapping) and all(isinstance(key, str) for key in given):
        if unknown := given.keys() - set(names):
            raise ValueError(f"`dynamic_axes` names {sorted(unknown)}, but the inputs are {list(names)}")
        given = [given.get(name) for name in names]
    entries = [given] if isinstance(given, Mapping) else list(given)
    if len(entries) != len(arrays) or not all(x is None or isinstance(x, Mapping) for x in entries):
        raise ValueError(
            f"expected one {{axis: name}} in `dynamic_axes` for each of the {len(arrays)} input arrays, "
            f"but got {given!r}"
        )
    axes = {}
    for position, (entry, array) in enumerate(zip(entries, arrays, strict=True)):
        for axis, name in (entry or {}).items():
            if not hasattr(axis, "__index__") or not -array.ndim <= axis < array.ndim:
                raise ValueError(
                    f"the input {names[position]!r}, of shape {array.shape}, has no axis {axis!r}"
                )
            if not isinstance(name, str) or not name:
                raise ValueError(f"expected a name for axis {axis} of {names[position]!r}, but got {name!r}")
            axes[position, operator.index(axis) % array.ndim] = name
    return axes
