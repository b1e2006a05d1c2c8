"""ONNX models as blocks, and as symbols."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable
from typing import Any

import numpy

from .. import symbol
from .._core.engine import Array, Context, Op, Tracer, from_numpy
from .._core.engine.context import Contexts
from .._core.errors import ShapeError
from .._core.formats.files.atomic import Path
from .._core.formats.onnx.importer import Input, Model, UnsupportedError, read_model, run_model
from .._core.graph import DType
from .._core.named import walk
from ..gluon import HybridBlock, Parameter, ParameterDict
from ..gluon._hybridizing.export import named_graph
from ..gluon._parameters.loading import load_values
from ..ndarray import NDArray
from ..symbol._compose import from_outputs

# A symbol is traced on examples. Their dynamic axes must outlast the model's strides and fit its tables.
_EXAMPLE_SIZES = (64, 224, 8)


def _operator(model: Model) -> Op:
    return Op(lambda inputs, weights: run_model(model, inputs, weights), "onnx")


class ONNXBlock(HybridBlock):
    """An imported model.

    It takes the inputs in the file's order, or by name, and is hybridized from the start.
    """

    def __init__(self, model: Model, weights: dict[str, Any], ctx: Contexts) -> None:
        super().__init__(prefix="")
        self._model, self._params = model, ParameterDict("")
        for name, values in weights.items():
            self._params[name] = self._reg_params[name] = Parameter(
                name,
                shape=values.shape,
                dtype=DType.of(values.dtype).numpy.type,
                differentiable=name not in model.fixed,
            )
        load_values({self._params[name]: values for name, values in weights.items()}, ctx, False, "current")
        self._operator = _operator(model)
        self.hybridize()

    def __getstate__(self) -> dict[str, Any]:
        return {key: x for key, x in super().__getstate__().items() if key != "_operator"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _operator=_operator(state["_model"]))

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        """The model's output, or a list of them if it has several."""
        model = self._model
        names = [x.name for x in model.inputs]
        if len(args) > len(names) or kwargs.keys() != set(names[len(args) :]):
            raise TypeError(
                f"expected the inputs {names}, but got {len(args)} by position and {list(kwargs)}"
            )
        inputs = [*args, *(kwargs[name] for name in names[len(args) :])]
        for name, x in zip(names, inputs):
            if not isinstance(x, (Array, Tracer)):
                raise TypeError(
                    f"expected an mxgluon array for the input {name!r}, but got {type(x).__name__}"
                )
        outputs = self._operator(inputs, [self._reg_params[name].data() for name in model.weights])
        return outputs[0] if len(outputs) == 1 else outputs


def _matching(argument: str, patterns: str | Iterable[str], names: list[str]) -> set[str]:
    found: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        matches = [pattern] if pattern in names else list(filter(re.compile(pattern).match, names))
        if not matches:
            shown = ", ".join(map(repr, names[:8])) + ", ..." * (len(names) > 8)
            raise ValueError(f"{pattern!r} in `{argument}` matches none of the model's parameters: {shown}")
        found.update(matches)
    return found


def import_to_gluon(
    path: Path | None = None,
    ctx: Contexts = None,
    *,
    frozen: str | Iterable[str] = (),
    trainable: str | Iterable[str] = (),
    model_file: Path | None = None,
) -> HybridBlock:
    """The ONNX model in a file, as a hybridized block on `ctx` that can be trained and exported again.

    The block takes the model's inputs in order or by name, and returns its output, or a list of several. Its
    parameters are the floating-point initializers, under their own names. One error lists everything in the
    model that is not supported. `model_file` is MXNet's name for `path`.

    Training leaves masks, statistics and other fixed buffers alone: their `grad_req` is "null". `frozen` adds
    parameters to those, and `trainable` takes some out. Each takes names, or patterns that match the start
    of a name, as in `collect_params`.
    """
    if (file := model_file if path is None else path) is None:
        raise TypeError("expected the path of an ONNX model")
    model, weights = read_model(file)
    fixed = model.fixed | _matching("frozen", frozen, model.weights)
    fixed -= _matching("trainable", trainable, model.weights)
    return ONNXBlock(model._replace(fixed=fixed), weights, ctx)


def _example(declared: Input, size: int) -> Any:
    if declared.shape is None:
        raise UnsupportedError(f"a Symbol needs the rank of the input {declared.name!r}; use import_to_gluon")
    shape = [n if isinstance(n, int) else size if axis else 2 for axis, n in enumerate(declared.shape)]
    return numpy.ones(shape, declared.dtype.numpy)


def import_model(model_file: Path) -> tuple[symbol.Symbol, dict[str, Any], dict[str, Any]]:
    """The ONNX model in a file, as (sym, arg_params, aux_params). Inputs and weights keep their names.

    Fixed buffers and tables are arguments whose `lr_mult` and `wd_mult` are 0.
    """
    model, weights = read_model(model_file)
    cpu = Context("cpu")
    block = ONNXBlock(model, weights, cpu)
    for size in _EXAMPLE_SIZES:
        examples = [from_numpy(NDArray, _example(x, size), cpu) for x in model.inputs]
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", "the node .* needs")
                outputs, arrays = named_graph(block, (examples, {}), model.body.inputs)
            break
        except ShapeError:
            if size == _EXAMPLE_SIZES[-1]:
                raise
        except UserWarning as warning:
            reason = str(warning).partition(") ")[2].partition(", so only")[0]
            raise UnsupportedError(f"as a Symbol, the model {reason}; use import_to_gluon") from None
    learnt = set(model.weights) - model.fixed
    for node in walk(outputs):
        if node.op is None and node.name in arrays and node.name not in learnt:
            node.annotations.update(__lr_mult__="0", __wd_mult__="0")
    graph = from_outputs(outputs)
    arguments, states = (
        {name: from_numpy(NDArray, arrays[name], cpu) for name in names if name in arrays}
        for names in (graph.list_arguments(), graph.list_auxiliary_states())
    )
    return graph, arguments, states
