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
    """A layer or a model. A subclass creates its layers and parameters in `__init__`, and defines `forward`.

    Blocks and parameters that you assign to attributes are registered automatically. Subclass `HybridBlock`
    instead if the model should be compiled by `hybridize`.

    Args:
        prefix: The start of the names of the block's parameters. By default it is numbered, as in "dense0_".
        params: The `params` of another block. The two blocks then share those parameters.

    Example:
        >>> class Net(gluon.Block):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.hidden, self.output = nn.Dense(8), nn.Dense(2)
        ...
        ...     def forward(self, x):
        ...         return self.output(npx.relu(self.hidden(x)))
        >>> net = Net()
        >>> net.initialize()
        >>> net(np.ones((5, 3))).shape
        (5, 2)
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
        """Makes a block part of this one without assigning it to an attribute.

        Args:
            block: The new child.
            name: Its name in saved files and in `print`. The default is its position among the children.
        """
        if not isinstance(block, Block):
            raise TypeError(f"expected a Block, but got {block!r}")
        self._children[str(len(self._children)) if name is None else name] = block
        self._drop_traces("got a new child" + f", {name!r}" * (name is not None))

    def apply(self, fn: Callable[[Block], Any]) -> Block:
        """Calls a function on this block and all its descendants, children first. Returns this block.

        Args:
            fn: A function of one block.
        """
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

    def _joined_params(self) -> Sequence[Any]:
        """Each a `Joined` of the block's own parameters."""
        return ()

    def collect_params(self, select: str | None = None) -> ParameterDict:
        """Returns the parameters of this block and all its descendants, as a dict by name.

        A parameter made by `params.get` is listed under its own name, as in "dense0_weight". Any other is
        listed under its structural name, which is its path of attributes, as in "features.0.weight". You can
        look up and select parameters by either name.

        Args:
            select: A regular expression. Only parameters with a name whose start matches it are returned.

        Example:
            >>> net = nn.HybridSequential()
            >>> net.add(nn.Dense(4, in_units=3), nn.Dense(2, in_units=4))
            >>> [x.shape for x in net.collect_params(".*weight").values()]
            [(4, 3), (2, 4)]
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
        else:
            result._joined = {path + x.name: x for path, block in blocks for x in block._joined_params()}
        result._structural = structural
        return result

    def share_parameters(self, shared: Mapping[str, Parameter] | None) -> Block:
        """Replaces parameters of this block by those of another, to tie them. Returns this block.

        Args:
            shared: The other block's `collect_params()`, or a dict of parameters. They are matched by
                structural name, such as "0.weight". A name that this block lacks gives a warning.
        """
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
        """Gives every parameter its first value. One whose shape is unknown gets it in the first call.

        Args:
            init: The initializer, or its name, for parameters that have none of their own. The default is
                `Uniform()`, which draws from -0.07 to 0.07 whatever the layer's size.
            ctx: The device or list of devices to hold the parameters. The default is the current device.
            verbose: Whether the initializer logs each parameter.
            force_reinit: Whether to overwrite parameters that have values. Otherwise they give a warning.
            device: MXNet 2.0's name for `ctx`.

        Example:
            >>> layer = nn.Dense(2, in_units=1)
            >>> layer.initialize(mx.init.Constant(3))
            >>> layer.weight.data().tolist()
            [[3.0], [3.0]]
        """
        self.collect_params().initialize(init, ctx, verbose, force_reinit, device=device)

    def cast(self, dtype: Any) -> None:
        """Converts the parameters of this block and all its descendants.

        Args:
            dtype: The new element type, such as "float64".
        """
        for child in self._children.values():
            child.cast(dtype)
        for parameter in *self.params.values(), *self._reg_params.values():
            parameter.cast(dtype)

    def zero_grad(self) -> None:
        """Sets every gradient to zero."""
        self.collect_params().zero_grad()

    def reset_ctx(self, ctx: Contexts) -> None:
        """Moves every parameter.

        Args:
            ctx: The device or list of devices to hold them.
        """
        self.collect_params().reset_ctx(ctx)

    def reset_device(self, device: Contexts) -> None:
        """Moves every parameter. This is MXNet 2.0's name for `reset_ctx`.

        Args:
            device: The device or list of devices to hold them.
        """
        self.reset_ctx(device)

    def setattr(self, name: str, value: Any) -> None:
        """Sets an attribute of every parameter. `net.setattr("grad_req", "null")` freezes a block.

        Args:
            name: The attribute, such as "grad_req" or "lr_mult".
            value: Its new value.
        """
        self.collect_params().setattr(name, value)

    # Files

    def save_parameters(self, filename: Path, deduplicate: bool = False) -> None:
        """Writes the parameters to a file, under their structural names, such as "features.0.weight".

        Layers that are not registered as children, such as those in a plain list, are saved too.

        Args:
            filename: The path. A name that ends in `.safetensors` selects that format, and any other MXNet's.
            deduplicate: Whether to write a shared parameter only once. It still loads under any of its names.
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
        """Sets the parameters from a file. They need not be initialized. After an error, none has changed.

        Args:
            filename: A file from `save_parameters`, `ParameterDict.save` or `export`, or the `.index.json` of
                sharded safetensors.
            ctx: The device or devices for parameters that have none yet. The default is the current device.
            allow_missing: Whether a parameter may have no saved array. It then stays as it is.
            ignore_extra: Whether a saved array may have no parameter.
            cast_dtype: Whether a saved array and its parameter may differ in dtype.
            dtype_source: Which dtype is used when they differ: the parameter's ("current") or the array's
                ("saved").
            device: MXNet 2.0's name for `ctx`.
        """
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
        """Sets the parameters from arrays. They need not be initialized. After an error, none has changed.

        Args:
            param_dict: The arrays, under the names that they would have in a file.
            ctx: The device or devices for parameters that have none yet. The default is the current device.
            allow_missing: Whether a parameter may have no saved array. It then stays as it is.
            ignore_extra: Whether a saved array may have no parameter.
            cast_dtype: Whether a saved array and its parameter may differ in dtype.
            dtype_source: Which dtype is used when they differ: the parameter's ("current") or the array's
                ("saved").
            device: MXNet 2.0's name for `ctx`.
        """
        ctx = ctx if device is None else device
        whole_model(self).load_dict(
            param_dict, ctx, allow_missing, ignore_extra, self.prefix, None, cast_dtype, dtype_source
        )

    def save_params(self, filename: Path) -> None:
        """Writes the parameters under their own names, without the block's prefix. Prefer `save_parameters`.

        Args:
            filename: The path.
        """
        whole_model(self).save(filename, strip_prefix=self.prefix)

    load_params = load_parameters

    def save(self, prefix: Path) -> None:
        """Writes the parameters, and an outline of the blocks that says which are hybridized.

        Args:
            prefix: The start of the two paths, `prefix-model.params` and `prefix-model.json`.
        """
        snapshot.save(self, prefix)

    def load(self, prefix: Path) -> None:
        """Reads what `save` wrote, into a model that was built in the same order. Hybridizes the same blocks.

        Args:
            prefix: The one that was given to `save`.
        """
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
        """Writes the block as an ONNX model, and returns the path. See docs/onnx.md.

        The model is right for all the sizes that you declare, or this raises an error. An argument that the
        block writes to, such as a cache, becomes an extra output.

        Args:
            path: The file to write.
            *inputs: Example arguments for the block.
            dynamic_axes: The axes whose sizes may vary, as one `{axis: name}` for each input. `{axis: (name,
                least, most)}` limits a size to a range.
            input_names: The names of the model's inputs. The default is "data", or "data0", "data1" and so
                on.
            output_names: The names of its outputs.
            opset: The ONNX opset, from 13 to 28. The default is 17, or 21 if the block has narrow weights.
            verify: Whether to run the model in ONNX Runtime at several sizes, and compare. A difference
                raises an error that names the first block to differ.
        """
        from .._saving.onnx import export_block  # The exporter is large, so it loads on first use.

        return export_block(self, path, inputs, dynamic_axes, input_names, output_names, opset, verify)

    # Calls

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the block computes. Call the block itself, so that its hooks run too."""
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """Hybridizes every `HybridBlock` inside this block. Its own `forward` still runs as Python.

        Args:
            active: False makes them run eagerly again.
            **kwargs: The options of `HybridBlock.hybridize`.
        """
        for child in self._children.values():
            child.hybridize(active, **kwargs)

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Adds a function to call before each `forward`. Returns a handle, whose `detach()` removes it.

        Inside a hybridized parent the hook is traced, as part of the parent's `forward`.

        Args:
            hook: It is called as `hook(block, inputs)`, where `inputs` is a tuple.
        """
        return HookHandle._for_block(self).attach(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Adds a function to call after each `forward`. Returns a handle, whose `detach()` removes it.

        Inside a hybridized parent the hook is traced, as part of the parent's `forward`.

        Args:
            hook: It is called as `hook(block, inputs, output)`, where `inputs` is a tuple.
        """
        return HookHandle._for_block(self).attach(self._forward_hooks, hook)

    def register_op_hook(self, callback: Callable[..., Any], monitor_all: bool = False) -> None:
        """Adds a function that sees the result of every operator, after each hybridized call.

        All those results must be kept, which prevents most fusion and slows the block.

        Args:
            callback: It is called as `callback(name, operator, array)`. The two names are bytes.
            monitor_all: Whether it is also called for the operators' inputs.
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
        """Runs the block, and prints each layer's output shape and number of parameters.

        Args:
            *inputs: Arguments for the block.
        """
        print(summarize(self, inputs))

    def explain(self, *inputs: Any, show_passes: bool = False, **kwargs: Any) -> Explanation:
        """Prints the program that a hybridized call would run, and returns the text. Nothing runs.

        It lists each kernel with its implementation, its operands and what was fused into it. It ends with
        the reason for the last recompilation. Under `autograd.record()` it includes the backward.

        Args:
            *inputs: Arguments for the block.
            show_passes: Whether to show the graph after each compiler pass too.
            **kwargs: Keyword arguments for the block.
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
        """Returns the layout of the intermediate values of a hybridized call. Nothing runs.

        The block need not be hybridized. Under `autograd.record()` the plan includes the backward. It has
        `arena_bytes`, `peak_live_bytes` and `naive_bytes`, and prints as a table. See docs/hybridize.md.

        Args:
            *inputs: Arguments for the block.
        """
        return self._cached_function().memory_plan(*inputs)
