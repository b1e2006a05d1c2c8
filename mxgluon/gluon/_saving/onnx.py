"""Checks the arguments of an ONNX export, and runs its steps."""

from __future__ import annotations

import contextlib
import operator
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy

from ..._core import primitives as p
from ..._core.engine import Array, from_numpy, leaves, map_leaves, opened
from ..._core.engine.tracing.tracer import FLAVOURS
from ..._core.extras import require
from ..._core.formats.files.atomic import Path
from ..._core.formats.onnx import exporter
from ..._core.formats.onnx.exporter import Axis, writes
from ..._core.transforms import narrow_dtypes


def export_block(
    net: Callable[..., Any],
    path: Path,
    inputs: Sequence[Any],
    dynamic_axes: Any = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset: int | None = None,
    verify: bool = False,
) -> Path:
    """Writes `net(*inputs)` as an ONNX model, and returns `path`. See `Block.export_onnx`."""
    require("onnx")
    if not isinstance(path, (str, os.PathLike)):
        raise TypeError(f"expected the path of the model first, but got {type(path).__name__}")
    if not os.path.isdir(folder := os.path.dirname(os.path.abspath(path))):
        raise FileNotFoundError(f"expected the folder {folder} for the model, but there is none")
    if opset is not None and opset not in exporter.OPSETS:
        raise ValueError(
            f"expected an opset from {exporter.OPSETS[0]} to {exporter.OPSETS[-1]}, but got {opset!r}"
        )
    args = map_leaves(_as_array, opened(tuple(inputs)))
    arrays = [leaf for leaf in leaves(args) if isinstance(leaf, Array)]
    input_names = _names("input_names", input_names, "data", len(arrays))
    given = exporter.Capture(_as_traced(net), args, input_names, _axes(dynamic_axes, input_names, arrays))
    if opset is None:
        opset = exporter.BLOCKS_OPSET if any(x.op is p.unpack_weight for x in given.graph.nodes) else 17
    model = exporter.first_right(given, lambda x: _checked_model(net, x, output_names, int(opset), verify))
    for text in (text for kind, text in given.lost if kind == "python"):
        warnings.warn(f"the ONNX model repeats one call of the block: {text}", stacklevel=3)
    if narrow_dtypes(given.graph, None):
        warnings.warn("the ONNX model computes in float32, without the block's mixed precision", stacklevel=3)
    model.save(path)
    return path


def _checked_model(
    net: Any, captured: exporter.Capture, output_names: Sequence[str] | None, opset: int, verify: bool
) -> exporter.Model:
    names = _weight_names(net)
    kept = [names.get(id(array)) for array in captured.written_weights]
    written = [f"the parameter {name}" if name else "an array that it keeps" for name in kept]
    written += [f"its own state ({text})" for kind, text in captured.lost if kind == "carried"]
    if written:
        raise exporter.ExportError(
            f"the block writes to {written[0]}, but an ONNX model has no state. Pass that array as an "
            "argument: its new value then becomes a further output."
        )
    if not captured.graph.outputs:
        raise ValueError(
            "the block returned no array, so there is nothing to export; did it get example inputs?"
        )
    for value, array in zip(captured.graph.inputs, captured.arrays, strict=True):
        value.name = names.get(id(array), value.name)
    outputs = dict(zip(_output_names(captured, output_names), captured.graph.outputs, strict=True))
    model = exporter.Model(captured, outputs, opset)
    exporter.check_not_fixed(captured)  # The definitions of composites leave guards too.
    model.check()
    coverage, trials = exporter.Coverage(captured), exporter.Trials(model)
    coverage.check(trials.difference)
    if verify:
        trials.verify(coverage.others())
    return model


def _output_names(captured: exporter.Capture, given: Sequence[str] | None) -> list[str]:
    """Those of the arrays returned, and then those of the arguments written, which `given` may leave out."""
    count = len(captured.graph.outputs)
    if given is None or isinstance(given, str) or len(given) != count:
        count -= len(captured.writes)
    names = _names("output_names", given, "output", count)
    if shared := set(captured.input_names) & set(names):
        raise ValueError(f"{shared.pop()!r} names both an input and an output")
    for name in writes.output_names(captured.writes, captured.args, captured.input_names):
        while name in names or name in captured.input_names:
            name += "_"
        names.append(name)
    return names[: len(captured.graph.outputs)]


def _as_traced(net: Any) -> Callable[..., Any]:
    """`net` as it runs with no cache, and with the random constants of its own trace if it is hybridized."""
    cache = getattr(net, "_trace_cache", None)

    def call(*args: Any) -> Any:
        with contextlib.ExitStack() as scopes:
            if cache is not None:
                scopes.enter_context(cache.draws.repeated())
            if hasattr(net, "_observed_by"):
                scopes.enter_context(net._observed_by(lambda block, result: None))
            return net(*args)

    call.__wrapped__ = net  # type: ignore[attr-defined]  # The way to its state, for `undoing`.
    return call


def _weight_names(net: Any) -> dict[int, str]:
    """By an array's id, its name in `save_parameters`. A tied weight takes the first of its names."""
    parameters = net._collect_params_with_prefix() if hasattr(net, "_collect_params_with_prefix") else {}
    ready = [(name, parameter) for name, parameter in parameters.items() if parameter._data is not None]
    return {id(array): name for name, parameter in reversed(ready) for array in parameter._data}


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


def _axis(given: Any, place: str, size: int) -> Axis:
    """Takes a name, or (name, least, most), or (name, least, most, step). `most` may be None."""
    if isinstance(given, Axis):
        return given
    name, *limits = given if isinstance(given, (tuple, list)) and len(given) in (3, 4) else [given]
    whole = [hasattr(x, "__index__") and x >= i // 2 or (x is None and i == 1) for i, x in enumerate(limits)]
    if not isinstance(name, str) or not name or not all(whole):
        raise ValueError(f"expected a name, or (name, least, most), for {place}, but got {given!r}")
    limits = [x if x is None else int(x) for x in limits or [None if size else 0]]
    axis = Axis(name, *limits)
    if axis.nearest(size) != size:
        raise ValueError(f"{axis}, but {place} has the size {size}")
    return axis


def _axes(given: Any, names: Sequence[str], arrays: Sequence[Array]) -> dict[tuple[int, int], Axis]:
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
            place = f"axis {axis} of {names[position]!r}"
            axes[position, operator.index(axis) % array.ndim] = _axis(name, place, array.shape[axis])
    # One mention of a name may give the range for all.
    ranges = {axis.name: axis for axis in axes.values() if axis.least is not None}
    for axis in axes.values():
        if axis.least is not None and axis != ranges[axis.name]:
            raise ValueError(f"expected one range for an axis, but {axis}, and {ranges[axis.name]}")
    return {key: ranges.get(axis.name, axis) for key, axis in axes.items()}
