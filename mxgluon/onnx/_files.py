"""MXNet's interface to ONNX: symbols and model files in, and what a model takes and gives."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy

from .. import symbol
from .._core.engine import Context, from_numpy
from .._core.formats.files.atomic import Path
from .._core.formats.files.stored import Source
from .._core.formats.mxnet.arrays import open_arrays
from .._core.formats.onnx.importer.model import parse_model
from .._core.graph import DType
from .._core.named import walk
from .._core.named.replay import optional_labels
from ..gluon import SymbolBlock
from ..ndarray import NDArray


def export_model(
    sym: Any,
    params: Any,
    in_shapes: Sequence[Sequence[int]] | None = None,
    in_types: Any = numpy.float32,
    onnx_file_path: Any = "model.onnx",
    verbose: bool = False,
    dynamic: bool = False,
    dynamic_input_shapes: Sequence[Sequence[Any]] | None = None,
    run_shape_inference: bool = False,
    input_type: Any = None,
    input_shape: Sequence[Sequence[int]] | None = None,
    large_model: bool = False,
    *,
    opset_version: int | None = None,
    verify: bool = False,
) -> Any:
    """Writes a symbol and its parameters as an ONNX model, and returns `onnx_file_path`.

    - `sym` is a Symbol or the path of its JSON. `params` is a dict of arrays, a list of such dicts, or a
      path.
    - `in_shapes` has a shape for each variable that `params` lacks, in the order of `sym.list_inputs()`. The
      labels of loss heads may be left out. One named like `softmax_label` is never an input of the model.
    - `in_types` is one dtype, or one for each shape. `input_shape` and `input_type` are older names for the
      two.
    - With `dynamic`, each None in `dynamic_input_shapes` takes any size. Axes with the same string in place
      of None share that name and their size. `(name, least, most)` declares a range of sizes.
    - `run_shape_inference` and `large_model` change nothing: shapes are always checked, and a model over 2 GB
      always gets external data.
    """
    from ..gluon._saving.onnx import export_block  # The exporter is large, so it loads on first use.

    graph = symbol.load(sym) if isinstance(sym, (str, os.PathLike)) else sym
    if not isinstance(graph, symbol.Symbol):
        raise TypeError(f"expected a Symbol or the path of its JSON, but got {type(sym).__name__}")
    arrays = _parameters(params)
    free = [name for name in dict.fromkeys(graph.list_inputs()) if name not in arrays]
    labels = optional_labels(walk(graph._outputs))
    needed = [name for name in free if name not in labels]
    in_shapes = in_shapes if input_shape is None else input_shape
    with_labels = in_shapes is not None and len(in_shapes) == len(free)
    names = [x for x in free if x not in labels or (with_labels and not x.endswith("_label"))]

    def by_input(argument: str, given: Any) -> list[Any]:
        if given is None or len(given) not in (len(names), len(free)):
            raise ValueError(
                f"expected an entry in `{argument}` for each variable that has no parameter, {needed}, "
                f"but got {given!r}"
            )
        entries = dict(zip(names if len(given) == len(names) else free, given, strict=True))
        return [entries[name] for name in names]

    shapes = by_input("in_shapes", in_shapes)
    types = in_types if input_type is None else input_type
    types = by_input("in_types", types) if isinstance(types, (list, tuple)) else [types] * len(names)
    examples = list(map(_example, names, shapes, types))
    patterns = by_input("dynamic_input_shapes", dynamic_input_shapes) if dynamic else shapes
    axes = list(map(_dynamic_axes, names, shapes, patterns))

    block = SymbolBlock(graph, [symbol.var(name) for name in names])
    source = os.fspath(params) if isinstance(params, (str, os.PathLike)) else None
    block.collect_params().load_dict(
        arrays, Context("cpu"), ignore_extra=True, filename=source, cast_dtype=True, dtype_source="saved"
    )
    export_block(
        block, onnx_file_path, examples, axes, names, _output_names(graph, names), opset_version, verify
    )
    if verbose:
        logging.getLogger(__package__).info(
            "wrote %s: %s", onnx_file_path, get_model_metadata(onnx_file_path)
        )
    return onnx_file_path


def get_model_metadata(model_file: Path) -> dict[str, list[tuple[str, tuple[int, ...]]]]:
    """The (name, shape) pairs of a model's "input_tensor_data" and "output_tensor_data".

    A dynamic size is 0.
    """
    model = parse_model(Source.at(model_file))
    weights = {tensor.name for tensor in model.graph.initializer}

    def described(values: Any) -> list[tuple[str, tuple[int, ...]]]:
        return [(x.name, tuple(axis.dim_value for axis in x.type.tensor_type.shape.dim)) for x in values]

    return {
        "input_tensor_data": described(x for x in model.graph.input if x.name not in weights),
        "output_tensor_data": described(model.graph.output),
    }


def _parameters(params: Any) -> dict[str, Any]:
    parts: Any = open_arrays(params) if isinstance(params, (str, os.PathLike)) else params
    parts = [parts] if isinstance(parts, Mapping) else parts
    if not isinstance(parts, (list, tuple)) or not all(isinstance(part, Mapping) for part in parts):
        found = os.fspath(params) if isinstance(params, (str, os.PathLike)) else type(params).__name__
        raise TypeError(f"expected arrays with names as the parameters, but got {found}")
    return {re.sub("^(arg|aux):", "", name): array for part in parts for name, array in part.items()}


def _example(name: str, shape: Any, dtype: Any) -> NDArray:
    if not isinstance(shape, (list, tuple)) or not all(hasattr(n, "__index__") and n >= 0 for n in shape):
        raise ValueError(
            f"expected a tuple of sizes for {name!r}, but got {shape!r}; "
            "mark the dynamic ones in `dynamic_input_shapes`"
        )
    # Integers are ones, which are valid as indices and as lengths.
    values = numpy.random.default_rng(0).random(shape, numpy.float32) if DType.of(dtype).is_float else 1
    return from_numpy(NDArray, numpy.full(shape, values, DType.of(dtype).numpy), Context("cpu"))


def _dynamic_axes(name: str, shape: Sequence[int], pattern: Sequence[Any]) -> dict[int, Any]:
    from .._core.formats.onnx.exporter import Axis

    axes = {
        i: size or Axis(f"{name}_{i}", is_named=False)
        for i, size in enumerate(pattern)
        if size is None or isinstance(size, (str, tuple, list))
    }
    if len(pattern) != len(shape) or any(pattern[i] != size for i, size in enumerate(shape) if i not in axes):
        raise ValueError(
            f"the dynamic shape {tuple(pattern)} of {name!r} does not fit its shape {tuple(shape)}"
        )
    return axes


def _output_names(graph: Any, inputs: Sequence[str]) -> list[str]:
    names: list[str] = []
    for name in graph.list_outputs():
        name = name.removesuffix("_output")
        while name in names or name in inputs:
            name += "_"
        names.append(name)
    return names
