"""`Block`: a tree of layers with their parameters."""

from __future__ import annotations

import contextlib
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ... import _native
from ..._core.engine import MemoryPlan, StatefulFunction, leaves
from ..._core.engine.context import Contexts
from ..._core.engine.reports.explanation import Explanation
from ..._core.transforms.pipeline import watching
from .._parameters.narrow import with_scales
from .._parameters.parameter import Parameter
from .._parameters.parameter_dict import ParameterDict, Path
from .._saving import snapshot
from .._saving.parameters import save_parameters, warn_of_unregistered, whole_model
from .._watching import Watched, call
from ..utils import HookHandle
from . import naming
from .summary import as_html, summarize

_PLAIN = (bool, int, str)
_UNSET = object()
_CACHES = frozenset({"_watching_caches", "_trace_cache", "_direct_cache", "_trace_history"})


def first_array(args: Any, kwargs: Any) -> Any:
    """The first array, tracer or symbol among a call's arguments; None if there is none."""
    if args and hasattr(type(args[0]), "_numpy"):
        return args[0]
    return next((leaf for leaf in leaves((args, kwargs)) if hasattr(type(leaf), "_numpy")), None)


class Block(Watched):
    """A layer or a model. A subclass makes its layers and parameters in `__init__`, and defines `forward`.

    Blocks and parameters that are assigned to attributes are registered by themselves. `prefix` starts the
    names of the block's parameters; by default it is numbered, as in "dense0_". With `params`, the dict of
    another block, the two share their parameters.
    """

    _unwatched_names = _CACHES | {"_in_format", "_out_format", "_name_counts"}

    def __init__(self, prefix: str | None = None, params: Any = None) -> None:
        self._empty_prefix = prefix == ""
        self._prefix, self._params = naming.new_names(prefix, params, self._alias())
        self._name = self._prefix.removesuffix("_")
        self._name_counts: dict[str, int] = {}
        self._children: dict[str, Block] = {}
        self._reg_params: dict[str, Parameter] = {}
        self._forward_pre_hooks: dict[int, Callable[..., Any]] = {}
        self._forward_hooks: dict[int, Callable[..., Any]] = {}

    def _alias(self) -> str:
        return type(self).__name__.lower()

    @property
    def prefix(self) -> str:
        """The start of the names of the block's parameters."""
        return self._prefix

    @property
    def name(self) -> str:
        """The prefix, without its last underscore."""
        return self._name

    @property
    def params(self) -> ParameterDict:
        """The parameters that the block made with `params.get`.

        For its children's too, see `collect_params`.
        """
        return self._params

    def name_scope(self) -> contextlib.AbstractContextManager[None]:
        """A `with` block in which new blocks are named after this one."""
        return naming.name_scope(self)

    def __repr__(self) -> str:
        lines = [f"  ({key}): " + repr(child).replace("\n", "\n  ") for key, child in self._children.items()]
        return "{}(\n{}\n)".format(type(self).__name__, "\n".join(lines))

    def _repr_html_(self) -> str:
        return as_html(self)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in _CACHES}

    # The tree

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name, _UNSET)
        if old is value or (type(old) is type(value) and type(old) in _PLAIN and old == value):
            return
        if isinstance(value, (Block, Parameter)) and "_children" not in vars(self):
            raise AttributeError(f"call super().__init__() before you assign {name} in {type(self).__name__}")
        for kind in Block, Parameter:
            if isinstance(old, kind) and not (value is None or isinstance(value, kind)):
                raise TypeError(
                    f"expected a {kind.__name__} or None for {name}, but got {type(value).__name__}"
                )
        if isinstance(value, Block):
            self.register_child(value, name)
        elif isinstance(value, Parameter):
            self._reg_params[name] = value
        object.__setattr__(self, name, value)
        # The traces' guards see to settings and arrays, and keep those that may serve again.
        is_part = isinstance(old, (Block, Parameter)) or isinstance(value, (Block, Parameter))
        if old is _UNSET or is_part or name in ("forward", "hybrid_forward"):
            self._forget_attribute(name, old)

    def __delattr__(self, name: str) -> None:
        old = vars(self).get(name)
        object.__delattr__(self, name)
        self._forget_attribute(name, old)

    def _forget_attribute(self, name: str, old: Any) -> None:
        """Forgets what the attribute `name` held."""
        if isinstance(old, Block) and self._children.get(name) is old:
            del self._children[name]
        elif isinstance(old, Parameter):
            if self._reg_params.get(name) is old:
                del self._reg_params[name]
            if old not in self._reg_params.values():
                self._params._params.pop(old.name, None)
        self._drop_traces(f"had its attribute {name!r} changed")

    def register_child(self, block: Block, name: str | None = None) -> None:
        """Makes `block` part of this one, although it is no attribute.

        By default its name is its position.
        """
        if not isinstance(block, Block):
            raise TypeError(f"expected a Block, but got {block!r}")
        self._children[str(len(self._children)) if name is None else name] = block
        self._drop_traces("got a new child" + f", {name!r}" * (name is not None))

    def apply(self, fn: Callable[[Block], Any]) -> Block:
        """Calls `fn` on every block of the tree, children first, and returns this block."""
        for child in self._children.values():
            child.apply(fn)
        fn(self)
        return self

    def _walk_blocks(self, path: str = "") -> Iterator[tuple[str, Block]]:
        yield path, self
        for key, child in self._children.items():
            yield from child._walk_blocks(f"{path}{key}.")

    # Parameters

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """The parameters that are attributes, by structural name.

        A shared one appears under each of its names.
        """
        path = f"{prefix}." if prefix else ""
        named = with_scales({path + self._saved_name(key): x for key, x in self._reg_params.items()})
        for key, child in self._children.items():
            named.update(child._collect_params_with_prefix(path + key))
        return named

    def _saved_name(self, attribute: str) -> str:
        return attribute

    def collect_params(self, select: str | None = None) -> ParameterDict:
        """The parameters of the whole tree, or those with a name whose start matches the pattern `select`.

        A parameter made by `params.get` is listed under its own name, as in "dense0_weight", and any other
        under its structural name, as in "features.0.weight". Both kinds of name serve for look-ups and for
        `select`.
        """
        blocks, structural = list(self._walk_blocks()), self._collect_params_with_prefix()
        named = {parameter for _, block in blocks for parameter in block.params.values()}
        keys: dict[Parameter, str] = {}
        result = ParameterDict(self.params.prefix)
        for path, block in blocks:
            warn_of_unregistered(block)
            unnamed = [(path + key, x) for key, x in block._reg_params.items() if x not in named]
            for key, parameter in *block.params.items(), *unnamed:
                if parameter not in keys:
                    if key in result:  # Copies of a block have the same names.
                        key = next((name for name, x in structural.items() if x is parameter), path + key)
                    keys[parameter], result[key] = key, parameter
        result._params = with_scales(result._params)
        if select:
            chosen = {x for name, x in (*result.items(), *structural.items()) if re.match(select, name)}
            result._params = {name: x for name, x in result.items() if x in chosen}
            structural = {name: x for name, x in structural.items() if x in chosen}
        result._structural = structural
        return result

    def share_parameters(self, shared: Mapping[str, Parameter] | None) -> Block:
        """Uses the parameters of `shared` for those with the same structural names. Returns this block."""
        given = dict(getattr(shared, "_structural", None) or shared or {})
        own = {
            path + block._saved_name(key): (block, key)
            for path, block in self._walk_blocks()
            for key in block._reg_params
        }
        for name in given.keys() - own.keys():
            warnings.warn(
                f"{name} is not a parameter of this {type(self).__name__}, so it is not shared", stacklevel=2
            )
        for name, (block, key) in own.items():
            if name in given:
                was_named = block._reg_params[key] in block.params.values()
                setattr(block, key, given[name])
                if was_named and given[name].name not in block.params:
                    block.params[given[name].name] = given[name]
        return self

    def initialize(
        self,
        init: Any = None,
        ctx: Contexts = None,
        verbose: bool = False,
        force_reinit: bool = False,
        *,
        device: Contexts = None,
    ) -> None:
        """Initializes every parameter on these devices. One of unknown shape waits for the first call.

        Those with no initializer of their own use `init`, by default `Uniform()`.
        """
        self.collect_params().initialize(init, ctx, verbose, force_reinit, device=device)

    def cast(self, dtype: Any) -> None:
        """Converts the parameters of the whole tree to another element type."""
        for child in self._children.values():
            child.cast(dtype)
        for parameter in *self.params.values(), *self._reg_params.values():
            parameter.cast(dtype)

    def zero_grad(self) -> None:
        """Sets every gradient to zero."""
        self.collect_params().zero_grad()

    def reset_ctx(self, ctx: Contexts) -> None:
        """Moves every parameter to these devices."""
        self.collect_params().reset_ctx(ctx)

    def reset_device(self, device: Contexts) -> None:
        """MXNet 2.0's name for `reset_ctx`."""
        self.reset_ctx(device)

    def setattr(self, name: str, value: Any) -> None:
        """Sets an attribute, such as `grad_req` or `lr_mult`, of every parameter."""
        self.collect_params().setattr(name, value)

    # Files

    def save_parameters(self, filename: Path, deduplicate: bool = False) -> None:
        """Writes the parameters under their structural names, in MXNet's format.

        A name that ends in `.safetensors` picks that format instead. With `deduplicate`, a shared parameter
        is written once, and loads under any of its names. Layers that are not registered, such as those in
        a plain list, are saved too.
        """
        save_parameters(self, filename, deduplicate)

    def load_parameters(
        self,
        filename: Path,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
        *,
        device: Contexts = None,
    ) -> None:
        """Reads a file from `save_parameters`, `ParameterDict.save` or `export`. See `load_dict`."""
        ctx = ctx if device is None else device
        whole_model(self).load(
            filename, ctx, allow_missing, ignore_extra, self.prefix, cast_dtype, dtype_source
        )

    def load_dict(
        self,
        param_dict: Mapping[str, Any],
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
        *,
        device: Contexts = None,
    ) -> None:
        """Sets the parameters, initialized or not, from arrays by name. On an error nothing has changed.

        Every parameter needs an array unless `allow_missing`, and every array a parameter unless
        `ignore_extra`. Their dtypes must agree unless `cast_dtype`, when `dtype_source` picks the "current"
        or the "saved" one.
        """
        ctx = ctx if device is None else device
        whole_model(self).load_dict(
            param_dict, ctx, allow_missing, ignore_extra, self.prefix, None, cast_dtype, dtype_source
        )

    def save_params(self, filename: Path) -> None:
        """Writes the parameters under their own names, less the block's prefix. Prefer `save_parameters`."""
        whole_model(self).save(filename, strip_prefix=self.prefix)

    load_params = load_parameters

    def save(self, prefix: Path) -> None:
        """Writes the parameters to `prefix-model.params`, and the tree's outline to `prefix-model.json`."""
        snapshot.save(self, prefix)

    def load(self, prefix: Path) -> None:
        """Reads what `save` wrote into a model built in the same order, and hybridizes the same blocks."""
        snapshot.load(self, prefix)

    def export_onnx(
        self,
        path: Path,
        *inputs: Any,
        dynamic_axes: Any = None,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        opset: int | None = None,
        verify: bool = False,
    ) -> Any:
        """Writes what the block computes from inputs like these as an ONNX model, and returns the path.

        `dynamic_axes` holds one `{axis: name}` for each input, of the axes that may have any size, or
        `{axis: (name, least, most)}` for a range of sizes. The model is right at all of them, or this raises.
        An argument that the block writes becomes a further output. `opset` is from 13 to 28: by default 17,
        or 21 for narrow weights. `verify` compares ONNX Runtime's results at several sizes, and names the
        first block that differs.
        """
        from .._saving.onnx import export_block  # The exporter is large, so it loads on first use.

        return export_block(self, path, inputs, dynamic_axes, input_names, output_names, opset, verify)

    # Calls

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the block computes. Call the block itself, so that its hooks run too."""
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """Hybridizes the `HybridBlock`s in the tree."""
        for child in self._children.values():
            child.hybridize(active, **kwargs)

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Calls `hook(block, inputs)` before each `forward`.

        Inside a hybridized parent it is traced, as part of that `forward`.
        """
        return HookHandle._for_block(self).attach(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Calls `hook(block, inputs, output)` after each `forward`.

        Inside a hybridized parent it is traced, as part of that `forward`.
        """
        return HookHandle._for_block(self).attach(self._forward_hooks, hook)

    def register_op_hook(self, callback: Callable[..., Any], monitor_all: bool = False) -> None:
        """After each hybridized call, calls `callback(name, operator, array)` for every operator's outputs.

        With `monitor_all` it gets their inputs too. The names are bytes. Keeping the arrays hinders fusion.
        """
        for child in self._children.values():
            child.register_op_hook(callback, monitor_all)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs `forward`, and the hooks."""
        return self._as_own_call(self._forward_with_hooks, args, kwargs)

    def _forward_with_hooks(self, *args: Any, **kwargs: Any) -> Any:
        for hook in tuple(self._forward_pre_hooks.values()):
            hook(self, args)
        result = self._call_forward(args, kwargs)
        for hook in tuple(self._forward_hooks.values()):
            hook(self, args, result)
        if call.observer is not None:
            call.observer(self, result)
        return result

    def _call_forward(self, args: Any, kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def _is_classic(self) -> bool:
        """Whether it is written in the 1.x dialect, with `hybrid_forward`."""
        return False

    def _as_own_call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Calls `function` as this block's work: under its name, and in NumPy mode for such arrays."""
        if not _native.is_np_array() and getattr(first_array(args, kwargs), "_numpy", False):
            with _native.Swap(_native.modes, np_array=True, np_shape=True):
                return self._as_own_call(function, args, kwargs)
        tracing = _native.current_tracing()
        if tracing is not None and call.paths is None:
            call.paths = {}
            try:
                if watch := getattr(tracing, "watch", None):
                    watch.add_root(self, naming.ROOT)
                for path, block in naming.descendants(self):
                    call.paths[id(block)] = naming.ROOT + path
                    block._watch_trace()
                return self._as_own_call(function, args, kwargs)
            finally:
                call.paths = None
        try:
            if tracing is None and _native.is_recording() and _native.check_needs_places():
                with naming.named_on_tape(self):
                    return function(*args, **kwargs)
            if tracing is None or call.paths is None:
                return function(*args, **kwargs)
            self._watch_trace()
            path = call.paths.get(id(self), tracing.place.block)
            with tracing.block(path, type(self).__name__) | _native.Swap(
                tracing, is_classic=self._is_classic()
            ):
                with (
                    self.name_scope() if tracing.observer else contextlib.nullcontext()
                ):  # for exported nodes
                    return function(*args, **kwargs)
        except Exception as error:
            naming.name_in_error(error, self)
            raise

    def _observed_by(self, observer: Callable[[Block, Any], None]) -> _native.Swap:
        """A scope in which no block of the tree uses its cache, and `observer` gets each one's result."""
        for _, block in naming.descendants(self):
            vars(block).pop("_direct_cache", None)
        return _native.Swap(call, observer=observer)

    def summary(self, *inputs: Any) -> None:
        """Runs the block on `inputs`, and prints each layer's output shape and number of parameters."""
        print(summarize(self, inputs))

    def explain(self, *inputs: Any, show_passes: bool = False, **kwargs: Any) -> Explanation:
        """Prints the program of a hybridized call on these inputs; under `autograd.record`, with backward.

        It shows each kernel with its implementation, its layouts and what was fused into it, and then why the
        block was last compiled again. `show_passes` adds the graph after each pass. Nothing runs. The text is
        also returned.
        """
        explanation = self._cached_function().explain(*inputs, **kwargs)
        if show_passes:  # A cache of its own has to compile, whatever the block's holds.
            graphs: list[Any] = []
            with watching(graphs):
                Block._cached_function(self).explain(*inputs, **kwargs)
            explanation = explanation.with_passes(graphs)
        print(explanation)
        return explanation

    def _cached_function(self) -> StatefulFunction:
        return StatefulFunction(self, lambda: self)

    def memory_plan(self, *inputs: Any) -> MemoryPlan:
        """The arena that a hybridized call on these inputs uses; under `autograd.record`, with backward.

        Nothing runs, and the block need not be hybridized. The result has `arena_bytes`, `peak_live_bytes`
        and `naive_bytes`, and prints as a table.
        """
        return self._cached_function().memory_plan(*inputs)
