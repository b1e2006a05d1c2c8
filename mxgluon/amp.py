"""Mixed precision: matrix products and convolutions in 16 bits, with weights and all else in float32.

`init` turns it on for the process, and the `convert_*` functions for one model. Both only say which operators
it applies to; the casts come from one pass of the compiler. See docs/mixed-precision.md.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from . import autograd, symbol
from ._core.engine import REGISTRY, Array, CachedFunction, Context, leaves
from ._core.errors import MXNetError
from ._core.graph import DType
from ._core.graph.dtype import bfloat16, float32
from ._core.named import NamedNode, Output, apply, from_outputs, substitute, variable, walk
from ._core.named.inference import DTYPE_FLAGS, declared_dtype
from ._core.named.replay import PRECISION
from ._core.ops import loss_scale
from ._core.ops.namespaces import find
from ._core.transforms import NARROW_OPERATORS, Precision
from .gluon import HybridBlock, SymbolBlock, Trainer
from .gluon._hybridizing.converted import Converted, ConvertedBlock, Source, home_of, read
from .onnx._import import ONNXBlock

__all__ = [
    "LossScaler",
    "convert_hybrid_block",
    "convert_model",
    "convert_symbol",
    "init",
    "init_trainer",
    "list_conditional_fp32_ops",
    "list_fp32_ops",
    "list_loss_output_functions",
    "list_lp16_fp32_ops",
    "list_lp16_ops",
    "list_lp16_use_fp32_params",
    "list_widest_type_cast",
    "scale_loss",
    "unscale",
]

Names = Sequence[str] | None
Conditions = Sequence[tuple[str, str, Sequence[str]]] | None  # an operator, a setting, and values of it

_amp_initialized = False
_has_converted = False
_MIN_SCALE, _MAX_SCALE = 2.0**-24, 2.0**24
_WITH_BODIES = ("_foreach", "_while_loop", "_cond")


def _half(given: Any) -> DType:
    # MXNet spells bfloat16 as a NumPy record with one field of that name.
    dtype = bfloat16 if getattr(given, "names", None) == ("bfloat16",) else DType.of(given)
    if not dtype.is_half:
        raise ValueError(f"expected float16 or bfloat16, but got {dtype}")
    return dtype


def _operators(names: Names) -> set[str]:
    if isinstance(names, str):
        raise TypeError(f"expected a list of operators' names, but got the string {names!r}")
    ops = {name: find(name) for name in names or ()}
    if unknown := [name for name, op in ops.items() if op is None]:
        raise ValueError(f"expected the names of operators, but there is none called {', '.join(unknown)}")
    found = {op.name for op in ops.values() if op}
    return found | {"_rnn_layers"} if "RNN" in found else found  # Gluon's layers call it by that name.


def _conditions(given: Conditions) -> list[tuple[set[str], str, set[str]]]:
    for condition in given or ():
        if isinstance(condition, str) or len(condition) != 3 or isinstance(condition[2], str):
            raise TypeError(f"expected an operator, a setting and a list of values, but got {condition!r}")
    return [(_operators([name]), key, set(map(str, values))) for name, key, values in given or ()]


def _precision(dtype: Any, narrow: Names, wide: Names) -> Precision:
    if both := sorted(_operators(narrow) & _operators(wide)):
        raise ValueError(
            f"expected each operator in one list, but {', '.join(both)} is in the float32 one too"
        )
    operators = NARROW_OPERATORS if narrow is None else _operators(narrow)
    return Precision(_half(dtype), frozenset(operators - _operators(wide)))


def _precision_without(dtype: Any, narrow: Names, wide: Names, conditions: Conditions) -> Precision:
    """A trace lacks its operators' settings, so one with a condition stays float32 for all of them."""
    precision = _precision(dtype, narrow, wide)
    conditional = {name for ops, _, _ in _conditions(conditions) for name in ops}
    return Precision(precision.dtype, precision.operators - conditional)


def list_lp16_ops(target_dtype: Any) -> list[str]:
    """The operators whose products run in `target_dtype` by default."""
    _half(target_dtype)
    return sorted(name for name, op in REGISTRY.items() if op.name in NARROW_OPERATORS)


def list_fp32_ops(target_dtype: Any) -> list[str]:
    """The operators that stay float32 by default, which is all the others."""
    return sorted(REGISTRY.keys() - list_lp16_ops(target_dtype))


def list_conditional_fp32_ops(target_dtype: Any) -> list[tuple[str, str, list[str]]]:
    """The operators that stay float32 only with some settings. By default there are none."""
    _half(target_dtype)
    return []


def list_lp16_fp32_ops(target_dtype: Any) -> list[str]:
    """The operators that follow their inputs into `target_dtype`. None do, since products give float32."""
    _half(target_dtype)
    return []


def list_widest_type_cast(target_dtype: Any) -> list[str]:
    """The operators whose inputs are cast to the widest of their dtypes. None need that."""
    _half(target_dtype)
    return []


def list_lp16_use_fp32_params(target_dtype: Any) -> dict[str, list[str]]:
    """The narrow operators that need some parameters in float32. None do."""
    _half(target_dtype)
    return {}


def list_loss_output_functions(target_dtype: Any) -> list[str]:
    """The loss heads, which ignore the gradient that they are given, and apply a loss's scale themselves."""
    _half(target_dtype)
    regressions = (f"{kind}RegressionOutput" for kind in ("Linear", "Logistic", "MAE"))
    return ["SoftmaxOutput", *regressions, "SVMOutput", "MakeLoss"]


def init(
    target_dtype: Any = "float16",
    target_precision_ops: Names = None,
    conditional_fp32_ops: Conditions = None,
    fp32_ops: Names = None,
    layout_optimization: bool = False,
) -> None:
    """From now on, every call in this process, eager or hybridized, uses "float16" or "bfloat16" products.

    `target_precision_ops` replaces `list_lp16_ops`. The operators in `fp32_ops` stay float32, and so do those
    in `conditional_fp32_ops`, whatever their settings. Layouts are always optimized.
    """
    global _amp_initialized
    precision = _precision_without(target_dtype, target_precision_ops, fp32_ops, conditional_fp32_ops)
    Precision.default = precision
    CachedFunction.invalidate_all("mixed precision was switched")
    if precision.dtype is not bfloat16:  # A loss may be recorded before `init_trainer` is called.
        loss_scale.start_using()
    _amp_initialized = True


def _marked(outputs: Sequence[Output], precision: Precision, conditions: Conditions, excluded: Names) -> Any:
    """A copy of a graph, with a note on each node that `precision` applies to."""
    outputs = substitute(outputs, {})
    nodes: list[Any] = [node for node in walk(outputs) if node.op is not None]
    if isinstance(excluded, str):
        raise TypeError(f"expected a list of nodes' names, but got the string {excluded!r}")
    if unknown := sorted(set(excluded or ()) - {node.name for node in nodes}):
        products = [node.name for node in nodes if node.op.name in precision.operators]
        raise ValueError(f"there is no node named {', '.join(unknown)}; those with products are {products}")
    rules = _conditions(conditions)

    def stays_wide(node: Any) -> bool:
        settings = {key: x.default for key, x in node.op.signature.parameters.items()} | node.arguments
        met = any(node.op.name in ops and str(settings.get(key)) in values for ops, key, values in rules)
        return met or node.name in (excluded or ())

    for node in nodes:
        node.annotations.pop(PRECISION, None)
        if (node.op.name in precision.operators or node.op_name in _WITH_BODIES) and not stays_wide(node):
            node.annotations[PRECISION] = precision.dtype.name
    return outputs


def _with_narrow_weights(
    outputs: Sequence[Output], names: Sequence[str], dtype: DType
) -> tuple[Any, set[str]]:
    """Declares as `dtype` the variables among `names` that only marked nodes read, and gives their names."""
    nodes = walk(outputs)
    wide: set[NamedNode] = {y.node for y in outputs}
    wide |= {
        x.node
        for node in nodes
        if PRECISION not in node.annotations or node.op_name in _WITH_BODIES
        for x in node.inputs
    }
    casts = {}
    for node in nodes:
        if (
            node.op is None
            and node.name in names
            and node not in wide
            and declared_dtype(node) in (None, float32)
        ):
            stored = variable(node.name, {**node.annotations, "__dtype__": str(DTYPE_FLAGS[dtype])})
            arguments = {"data": stored, "dtype": "float32"}
            casts[Output(node)] = Output(
                apply(REGISTRY["amp_cast"], "amp_cast", f"{node.name}_cast", arguments)
            )
    return substitute(outputs, casts), {x.name for x in casts}


def convert_symbol(
    sym: Any,
    target_dtype: Any = "float16",
    target_dtype_ops: Names = None,
    fp32_ops: Names = None,
    conditional_fp32_ops: Conditions = None,
    excluded_sym_names: Names = None,
    data_names: Names = None,
    cast_optional_params: bool = False,
) -> Any:
    """A copy of a Symbol whose products run in `target_dtype`. Its inputs and results keep their dtypes.

    `target_dtype_ops` replaces `list_lp16_ops`. These stay float32: the operators in `fp32_ops`, those that
    match an (operator, setting, values) of `conditional_fp32_ops`, and the nodes in `excluded_sym_names`.
    With `cast_optional_params`, weights that nothing reads as float32 are declared as `target_dtype`; all
    arguments but `data_names`, by default "data", count as weights.
    """
    global _has_converted
    if not isinstance(sym, symbol.Symbol):
        raise TypeError(f"expected a Symbol, but got {type(sym).__name__}")
    precision = _precision(target_dtype, target_dtype_ops, fp32_ops)
    outputs = _marked(sym._outputs, precision, conditional_fp32_ops, excluded_sym_names)
    if cast_optional_params:
        weights = [name for name in sym.list_arguments() if name not in (data_names or ["data"])]
        outputs, _ = _with_narrow_weights(outputs, weights, precision.dtype)
    _has_converted = True
    return from_outputs(outputs, sym._numpy)


def convert_model(
    sym: Any,
    arg_params: Mapping[str, Any],
    aux_params: Mapping[str, Any],
    target_dtype: Any = "float16",
    target_dtype_ops: Names = None,
    fp32_ops: Names = None,
    conditional_fp32_ops: Conditions = None,
    excluded_sym_names: Names = None,
    cast_optional_params: bool = False,
) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """`convert_symbol` for a checkpoint. Gives the new Symbol, and parameters of the dtypes that it takes."""
    sym = convert_symbol(
        sym, target_dtype, target_dtype_ops, fp32_ops, conditional_fp32_ops, excluded_sym_names
    )
    arguments = dict(arg_params)
    if cast_optional_params:
        weights = [name for name, x in arguments.items() if x._dtype is float32]
        outputs, narrow = _with_narrow_weights(sym._outputs, weights, dtype := _half(target_dtype))
        sym = from_outputs(outputs, sym._numpy)
        arguments |= {name: arguments[name].astype(dtype.name) for name in narrow}
    return sym, arguments, dict(aux_params)


def convert_hybrid_block(block: HybridBlock, *args: Any, **kwargs: Any) -> HybridBlock:
    """A copy of a block, whose products run in 16 bits. It takes either of MXNet's forms:

        convert_hybrid_block(block, target_dtype="float16", target_dtype_ops=None, fp32_ops=None,
            conditional_fp32_ops=None, excluded_sym_names=None, ctx=None, cast_optional_params=False)
        convert_hybrid_block(block, data_example, target_dtype, target_dtype_ops=None, fp32_ops=None,
            conditional_fp32_ops=None, excluded_sym_names=None, device=None, cast_params_offline=False)

    The first needs an import, or a block that has been hybridized and called. The second traces it on
    `data_example`, an array or a list of its arguments. The copy is on the block's device, unless one is
    given. The other arguments are those of `convert_symbol`.

    The copy is a `SymbolBlock` if a graph can stand for the block. It has the block's own class if that
    writes to its arguments or its state, computes what named operators cannot, or is an uncalled ONNX import.
    """
    if not isinstance(block, HybridBlock):
        raise TypeError(f"expected a HybridBlock, but got {type(block).__name__}")
    example = kwargs.pop("data_example", None)
    if args and any(isinstance(x, Array) for x in leaves(args[0])):
        example, args = args[0], args[1:]
    elif args and any(hasattr(x, "__array__") and not isinstance(x, type) for x in leaves(args[0])):
        raise TypeError(f"expected mxgluon arrays as the data_example, but got a {type(args[0]).__name__}")
    synonyms = {"device": "ctx", "cast_params_offline": "cast_optional_params"}
    return _convert_block(block, example, *args, **{synonyms.get(key, key): x for key, x in kwargs.items()})


def _convert_block(
    block: HybridBlock,
    example: Any,
    target_dtype: Any = "float16",
    target_dtype_ops: Names = None,
    fp32_ops: Names = None,
    conditional_fp32_ops: Conditions = None,
    excluded_sym_names: Names = None,
    ctx: Context | Sequence[Context] | None = None,
    cast_optional_params: bool = False,
) -> HybridBlock:
    call: Any = block._trace_cache and block._trace_cache.last_traced
    if example is not None:
        call = (tuple(example) if isinstance(example, (list, tuple)) else (example,)), {}
    is_graph = isinstance(block, SymbolBlock) and all(x._data for x in block._reg_params.values())
    if not (call or is_graph or isinstance(block, ONNXBlock)):
        raise MXNetError(
            "convert_hybrid_block needs to know the inputs: give it a data_example, or call hybridize(), "
            "and then the block, first"
        )
    devices: list[Any] = list(ctx) if isinstance(ctx, (list, tuple)) else [ctx or home_of(block)]
    options = target_dtype, target_dtype_ops, fp32_ops, conditional_fp32_ops, excluded_sym_names
    if not (call or is_graph) or (source := read(block, lambda: call, devices[0])) is None:
        if cast_optional_params:
            warnings.warn(f"the copy of {block.name} keeps its parameters in float32", stacklevel=3)
        return _marked_copy(block, ctx, *options)
    narrowed = functools.partial(_narrowed, (*options, cast_optional_params))
    originals = block.collect_params()
    paths = {id(x): path for path, x in block._collect_params_with_prefix().items()}
    # The copy's files name the parameters as the block's do, so that each loads the other's.
    named = narrowed(source, devices[0])._replace(
        saved_names={key: paths[id(x)] for key, x in originals.items() if id(x) in paths}
    )
    converted = ConvertedBlock.replacing(block, source, named, devices[0], narrowed)
    for name, parameter in converted.collect_params().items():
        parameter.grad_req = originals[name].grad_req if name in originals else "null"
    if len(devices) > 1:
        converted.reset_ctx(devices)
    return converted


def _marked_copy(
    block: HybridBlock,
    ctx: Any,
    dtype: Any,
    narrow: Names,
    wide: Names,
    conditions: Conditions,
    excluded: Names,
) -> HybridBlock:
    """A copy that marks its own traces. It has no nodes, so an exclusion is of a block."""
    global _has_converted
    precision, converted = _precision_without(dtype, narrow, wide, conditions), copy.deepcopy(block)
    layers = {key: x for path, x in converted._walk_blocks() for key in (path[:-1], x.name, f"{x.prefix}fwd")}
    if unknown := sorted(set(excluded or ()) - layers.keys()):
        raise ValueError(
            f"expected names or paths of blocks to exclude, but there is no {', '.join(unknown)}"
        )
    converted.apply(lambda x: setattr(x, "_amp_precision", precision))
    for name in excluded or ():
        layers[name].apply(lambda x: setattr(x, "_amp_precision", Precision(precision.dtype, frozenset())))
    if ctx is not None:
        converted.reset_ctx(ctx)
    converted.hybridize(static_alloc=block._flags[0], static_shape=block._flags[1])
    _has_converted = True
    return converted


def _narrowed(options: Sequence[Any], source: Source, ctx: Context) -> Converted:
    graph, arrays, _ = convert_model(from_outputs(source.outputs), source.weights, {}, *options)
    return Converted(graph._outputs, arrays, {})


class LossScaler:
    """Halves the loss's scale when a gradient overflows, and doubles it after a run of steps with none."""

    def __init__(self) -> None:
        self.loss_scale = 2.0**16
        self._scale_seq_len = 2000
        self._good_steps = 0

    def _state(self) -> dict[str, float]:
        return {"loss": float(self.loss_scale), "good steps": self._good_steps, "run": self._scale_seq_len}

    def _restore(self, state: Mapping[str, float]) -> None:
        self.loss_scale = state.get("loss", self.loss_scale)
        self._good_steps = int(state.get("good steps", self._good_steps))
        self._scale_seq_len = int(state.get("run", self._scale_seq_len))

    def has_overflow(self, params: Any) -> bool:
        """Whether a gradient is not finite, in which case the step must be skipped. Adjusts the scale."""
        by_device: dict[Context, list[Any]] = {}
        for gradient in (x.list_grad()[0] for x in params if x.grad_req != "null"):
            is_dense = getattr(gradient, "stype", "default") == "default"
            by_device.setdefault(gradient.context, []).append(gradient if is_dense else gradient.data)
        overflow = not all(REGISTRY["multi_all_finite"](*x, num_arrays=len(x)) for x in by_device.values())
        self._good_steps = 0 if overflow else self._good_steps + 1
        if overflow:
            self.loss_scale = max(self.loss_scale / 2, _MIN_SCALE)
        elif self._good_steps % self._scale_seq_len == 0:
            self.loss_scale = min(2 * self.loss_scale, _MAX_SCALE)
        return overflow


def init_trainer(optimizer_or_trainer: Trainer) -> None:
    """Gives a trainer a loss scale, so that small float16 gradients survive.

    It then skips steps that overflow. The scale is among its saved states, which may be loaded before or
    after this call.
    """
    trainer: Any = optimizer_or_trainer
    if not isinstance(optimizer_or_trainer, Trainer):
        raise TypeError(f"expected a gluon.Trainer, but got {type(trainer).__name__}")
    if not (_amp_initialized or _has_converted):
        raise MXNetError("call amp.init() or amp.convert_hybrid_block before amp.init_trainer")
    if trainer._amp_loss_scaler is None:
        trainer._amp_loss_scaler, trainer._amp_original_scale = LossScaler(), trainer._scale
        trainer._amp_loss_scaler._restore(trainer._amp_loaded)
    loss_scale.start_using()


def _scaler(trainer: Any) -> LossScaler:
    if getattr(trainer, "_amp_loss_scaler", None) is None:
        raise MXNetError("call amp.init_trainer on this trainer first")
    return trainer._amp_loss_scaler


@contextlib.contextmanager
def scale_loss(loss: Any, optimizer_or_trainer: Trainer) -> Iterator[Any]:
    """A `with` block that gives the loss or losses to call backward on."""
    trainer: Any = optimizer_or_trainer
    scale = _scaler(trainer).loss_scale
    trainer._scale = trainer._amp_original_scale / scale
    several = isinstance(loss, (list, tuple))
    with autograd.record(train_mode=autograd.is_training()):
        scaled = [loss_scale.announcing(x * scale, scale) for x in (loss if several else [loss])]
    yield scaled if several else scaled[0]


def unscale(optimizer_or_trainer: Trainer) -> None:
    """Takes the scale out of the gradients now, so that they can be clipped before the step."""
    trainer: Any = optimizer_or_trainer
    _scaler(trainer)
    factor, trainer._scale = trainer._scale / trainer._amp_original_scale, trainer._amp_original_scale
    with autograd.pause():
        for parameter in trainer._params:
            for gradient in parameter.list_grad() if parameter.grad_req != "null" else ():
                gradient *= factor
