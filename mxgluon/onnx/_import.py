"""ONNX models as blocks, and as symbols."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable
from typing import Any

import numpy

from .. import _native, symbol
from .._core.engine import Array, Context, Op, Tracer, current_tracing, from_numpy, leaves
from .._core.engine.context import Contexts
from .._core.errors import ShapeError
from .._core.formats.files.atomic import Path
from .._core.formats.onnx.importer import (
    Input,
    Model,
    UnsupportedError,
    expose_layers,
    read_model,
    run_model,
    to_text,
)
from .._core.graph import DType
from .._core.named import walk
from ..gluon import Block, HybridBlock, Parameter, ParameterDict
from ..gluon._hybridizing.converted import home_of, rehearsed
from ..gluon._hybridizing.export import named_graph
from ..gluon._parameters.loading import load_values
from ..ndarray import NDArray
from ..symbol._compose import from_outputs
from ..symbol._onnx import export, onnx_model
from ._as_symbols import fits_symbols

# A symbol is traced on examples. Their dynamic axes must outlast the model's strides and fit its tables.
# Each pair is for the first input and for the others, which may be states with the batch on a later axis.
_EXAMPLE_SIZES = ((64, 64), (224, 224), (8, 8), (224, 2), (512, 2))


def _operator(model: Model) -> Op:
    return Op(lambda inputs, weights: run_model(model, inputs, weights), "onnx")


class ONNXBlock(HybridBlock):
    """An imported model.

    It takes the inputs in the file's order, or by name, and is hybridized from the start.
    """

    _first_contexts: Contexts = None  # where new parameters go if it has none yet

    def __init__(self, model: Model, weights: dict[str, Any], ctx: Contexts) -> None:
        super().__init__(prefix="")
        self._params, self._first_contexts = ParameterDict(""), ctx
        self._extend(model, weights, ctx)
        self.hybridize()

    def _extend(self, model: Model, weights: dict[str, Any], ctx: Contexts, grad_req: str = "write") -> None:
        """Takes a model, and makes parameters of those of its weights that are new."""
        for name, values in weights.items():
            self._params[name] = self._reg_params[name] = Parameter(
                name,
                grad_req,
                shape=values.shape,
                dtype=DType.of(values.dtype).numpy.type,
                differentiable=name not in model.fixed,
            )
        load_values({self._params[name]: values for name, values in weights.items()}, ctx, False, "current")
        self._model, self._operator = model, _operator(model)
        self._drop_traces("got new weights")

    def _contexts(self) -> Contexts:
        return next((x.list_ctx() for x in self._reg_params.values()), self._first_contexts)

    def __getstate__(self) -> dict[str, Any]:
        return {key: x for key, x in super().__getstate__().items() if key != "_operator"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _operator=_operator(state["_model"]))

    def _examples(self) -> list[NDArray]:
        """Inputs of sizes that the model takes."""
        first_error = None
        for lead, rest in _EXAMPLE_SIZES:
            arrays = [_example(x, rest if i else lead) for i, x in enumerate(self._model.inputs)]
            examples = [from_numpy(NDArray, x, home_of(self)) for x in arrays]
            try:
                rehearsed(self, (examples, {}))
            except (ShapeError, ValueError) as error:
                first_error = first_error or error
            else:
                return examples
        raise ShapeError(
            f"the model takes none of the usual sizes, so it needs example inputs: {first_error}"
        )

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        """The model's output, or a list of them if it has several."""
        model = self._model
        names = [x.name for x in model.inputs]
        if len(args) > len(names) or kwargs.keys() != set(names[len(args) :]):
            raise TypeError(
                f"expected the inputs {names}, but got {len(args)} by position and {list(kwargs)}"
            )
        inputs = [*args, *(kwargs[name] for name in names[len(args) :])]
        for declared, x in zip(model.inputs, inputs):
            is_listed = isinstance(x, (list, tuple))
            if is_listed != declared.is_sequence or not all(
                isinstance(a, (Array, Tracer)) for a in leaves(x)
            ):
                wanted = "a list of mxgluon arrays" if declared.is_sequence else "an mxgluon array"
                raise TypeError(
                    f"expected {wanted} for the input {declared.name!r}, but got {type(x).__name__}"
                )
        weights = [self._reg_params[name].data() for name in model.weights]
        tracing = current_tracing()
        if getattr(tracing, "for_file", False) and not fits_symbols(
            _Spelt(self), model.inputs, inputs, home_of(self)
        ):
            lengths = tuple(len(x) for x in inputs if isinstance(x, (list, tuple)))
            with _native.Swap(export, is_whole=export.whole is self):
                outputs = onnx_model(*leaves(inputs), *weights, model=to_text(model), lengths=lengths)
        else:
            outputs = self._operator(inputs, weights)
        return outputs[0] if len(outputs) == 1 else outputs


def imports_in(net: Block) -> list[ONNXBlock]:
    return [block for _, block in net._walk_blocks() if isinstance(block, ONNXBlock)]


def hides_layers(net: Block) -> bool:
    """Whether `open_layers` would change the block."""
    return any(expose_layers(block._model) for block in imports_in(net))


def open_layers(net: Block) -> None:
    """Readies the imported models in a block for quantizing. They compute and train as before."""
    for block in imports_in(net):
        if exposed := expose_layers(block._model):
            block._extend(*exposed, block._contexts(), "null")


class _Spelt(HybridBlock):
    """An imported model that is always traced into primitives, and refuses what a graph could not follow."""

    def __init__(self, block: ONNXBlock) -> None:
        super().__init__(prefix="")
        self._parts = block._operator, [block._reg_params[name].data for name in block._model.weights]

    def forward(self, *inputs: Any) -> Any:
        operator, weights = self._parts
        outputs, tracing = operator(list(inputs), [data() for data in weights]), current_tracing()
        if tracing is not None and tracing.for_file and tracing.measured:
            raise UnsupportedError("the model's sizes or branches depend on data")
        return outputs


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
    if declared.shape is None or declared.is_sequence:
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
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*only mxgluon will load")
        outputs, arrays = named_graph(block, (block._examples(), {}), model.body.inputs)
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
