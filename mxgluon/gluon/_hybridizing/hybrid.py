"""`HybridBlock`: a block that can be traced once, and then run as one native program."""

from __future__ import annotations

import contextlib
import functools
import os
import weakref
from collections.abc import Callable
from typing import Any

from ... import _native, autograd, ndarray, symbol
from ..._core import partition
from ..._core.engine import (
    Array,
    Context,
    StatefulFunction,
    Tracer,
    current_context,
    leaves,
    map_leaves,
    trace,
    undoing,
    untraced,
)
from ..._core.engine.context import context_of
from ..._core.errors import MXNetError
from ..._core.named import infer
from .._blocks import naming
from .._blocks.block import Block, first_array
from .._watching import call
from .cache import BlockCache, is_free_symbol
from .check import CheckedCache
from .export import export
from .monitor import MonitoredCache
from .partitioned import through_steps

# They tuned MXNet's engine, and have nothing to tune here.
_OBSOLETE_OPTIONS = (
    "inline_limit",
    "forward_bulk_size",
    "backward_bulk_size",
    "partition_if_dynamic",
)


def _context_in_force(x: Any) -> Context | None:
    """The device of an array, if an eager call on it has no mode, device or name to set."""
    if not isinstance(x, Array) or _native.current_tracing() is not None:
        return None
    if (x._numpy and not _native.is_np_array()) or (_native.is_recording() and _native.check_needs_places()):
        return None
    return ctx if (ctx := context_of(x._device)) is current_context() else None


class HybridBlock(Block):
    """A block that `hybridize()` can compile. All its children must be hybrid blocks too.

    A subclass defines one of two methods. `forward(self, x)` uses `np` and `npx`, and reads parameters with
    `.data()`. `hybrid_forward(self, F, x, weight)` is MXNet 1.x's style: `F` has the operators, and each
    `Parameter` attribute arrives by keyword. `F` is `nd` in an eager call, and `sym` during tracing.

    Args:
        prefix: The start of the names of the block's parameters. By default it is numbered, as in "dense0_".
        params: The `params` of another block. The two blocks then share those parameters.

    Example:
        >>> class Scale(gluon.HybridBlock):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.gain = gluon.Parameter("gain", shape=(1,), init=mx.init.Constant(2))
        ...
        ...     def forward(self, x):
        ...         return x * self.gain.data()
        >>> net = Scale()
        >>> net.initialize()
        >>> net.hybridize()
        >>> net(np.array([1, 2])).tolist()
        [2.0, 4.0]
    """

    _active = False
    _flags: tuple[bool, bool] = (False, False)
    _backend_steps: tuple[partition.Step, ...] = ()  # the back ends and passes that its traces go through
    _recompute_mode: bool | None = None  # None follows the block that calls this one
    _amp_precision: Any = None  # of its products, if `amp` has converted it
    _trace_cache: BlockCache | None = None
    _direct_cache: BlockCache | None = None  # the cache, as long as a call has nothing else to do
    _op_hook: tuple[Callable[..., Any], bool] | None = None
    # The nesting of the last traced call, which `export` loses. Published code carries it over by itself.
    _in_format: Any = None
    _out_format: Any = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the block, and its hooks."""
        direct = self._direct_cache
        if direct is not None or (self._active and (direct := self._find_direct(args, kwargs)) is not None):
            return direct(*args, **kwargs)
        is_observed = self._forward_hooks or self._forward_pre_hooks or call.observer is not None
        is_classic = self._is_classic()
        if self._active or is_observed or (is_classic and self._defines_own("forward")):
            return self._as_own_call(self._forward_with_hooks, args, kwargs)
        if not args or (ctx := _context_in_force(args[0])) is None:
            return self._as_own_call(self._uncached_call, args, kwargs)
        # A thin layer takes less time than the two calls above would take to find nothing to do.
        try:
            return self._call_own_forward(ctx, is_classic, args, kwargs)
        except Exception as error:
            naming.name_in_error(error, self)
            raise

    def _find_direct(self, args: Any, kwargs: Any) -> BlockCache | None:
        """The first call takes it too: the long way turns NumPy mode on, which would key a second trace."""
        hooked = self._forward_hooks or self._forward_pre_hooks
        if hooked or self._defines_both() or not self._uses_cache(args, kwargs):
            return None
        cache = self._own_cache()
        return vars(self).setdefault("_direct_cache", cache) if type(cache) is BlockCache else None

    def hybridize(
        self,
        active: bool = True,
        backend: str | bool | None = None,
        clear: bool | None = None,
        static_alloc: bool = False,
        static_shape: bool = False,
        *,
        recompute: bool | None = None,
        **kwargs: Any,
    ) -> None:
        """Compiles the block: its next call is traced, and later calls run a native program and no Python.

        No option changes the results. See docs/hybridize.md. Positional arguments may be in MXNet 1.9's
        order, as here, or in 2.0's.

        Args:
            active: False makes the block run eagerly again.
            backend: The name of a back end or a pass in `mx.subgraph`, to apply to each trace.
            clear: False applies `backend` after those that the block has. By default it replaces them.
            static_alloc: Whether the block keeps the memory of its intermediate values between calls.
            static_shape: Whether their addresses are also computed just once for each shape. On a GPU the
                call is then replayed as a CUDA graph.
            recompute: Whether training keeps only a few activations, and computes the others again in
                backward. None keeps the block's setting, so you can set it on a child and then hybridize the
                parent.
            **kwargs: Options for `backend`, directly or in a dict named `backend_opts`.
        """
        if isinstance(backend, bool):  # 2.0 has partition_if_dynamic there, and then the two static flags.
            if clear is not None:
                static_alloc, static_shape = clear, static_alloc or static_shape
            backend, clear = None, None
        options = {key: value for key, value in kwargs.items() if key not in _OBSOLETE_OPTIONS}
        if backend is None and (unknown := [key for key, x in options.items() if x not in (None, {})]):
            raise TypeError(
                "hybridize() takes active, static_alloc, static_shape, recompute and a backend with its "
                f"options, but got {', '.join(unknown)}"
            )
        added = () if backend is None else (partition.step(backend, options),)
        vars(self)["_backend_steps"] = (*(() if clear or clear is None else self._backend_steps), *added)
        if recompute not in (None, False, True):
            raise TypeError(f"expected True or False for recompute, but got {recompute!r}")
        self._clear_cached_op()
        self._recompute_mode = self._recompute_mode if recompute is None else bool(recompute)
        self._active, self._flags = bool(active), (bool(static_alloc), bool(static_shape))
        passed = {} if recompute is None else {"recompute": recompute}
        super().hybridize(active, static_alloc=static_alloc, static_shape=static_shape, **passed)

    def optimize_for(
        self,
        x: Any,
        *args: Any,
        backend: str | None = None,
        clear: bool = False,
        static_alloc: bool = False,
        static_shape: bool = False,
        **kwargs: Any,
    ) -> None:
        """Hybridizes the block with a back end or a pass, and traces it at once, so that it can be exported.

        If that fails, the block keeps the back ends that it had. See docs/partitioning.md.

        Args:
            x: An example of the block's first argument.
            *args: Examples of its other arguments.
            backend: The name of a back end or a pass in `mx.subgraph`.
            clear: Whether it replaces those that the block has. By default it is applied after them.
            static_alloc: As for `hybridize`.
            static_shape: As for `hybridize`.
            **kwargs: Options for `backend`.
        """
        steps, flags = self._backend_steps, {"static_alloc": static_alloc, "static_shape": static_shape}
        self.hybridize(True, backend=backend, clear=clear, **flags, **kwargs)
        try:
            if self._defines_both():
                with autograd.pause():  # Only running `forward` tells what it gives `hybrid_forward`.
                    self(x, *args)
            else:
                self._own_cache().memory_plan(x, *args)
        except BaseException:
            vars(self)["_backend_steps"] = steps
            self._clear_cached_op()
            raise

    def register_op_hook(self, callback: Callable[..., Any], monitor_all: bool = False) -> None:
        self._op_hook = callback, monitor_all
        self._clear_cached_op()
        super().register_op_hook(callback, monitor_all)

    def _clear_cached_op(self) -> None:
        self._drop_traces("was hybridized again, or given other options")
        vars(self).pop("_trace_cache", None)

    def _drop_traces(self, change: str) -> None:
        vars(self).pop("_direct_cache", None)
        super()._drop_traces(change)

    def register_child(self, block: Block, name: str | None = None) -> None:
        if isinstance(block, Block) and not isinstance(block, HybridBlock):
            raise ValueError(
                f"expected a HybridBlock as the child of a HybridBlock, but got a {type(block).__name__}. "
                "In place of Sequential, use HybridSequential."
            )
        super().register_child(block, name)

    def _defines_own(self, method: str) -> bool:
        return getattr(getattr(self, method), "__func__", None) is not getattr(HybridBlock, method)

    def _is_classic(self) -> bool:
        return self._defines_own("hybrid_forward")

    def _defines_both(self) -> bool:
        """Whether a `forward` of its own stands around `hybrid_forward`."""
        return self._defines_own("forward") and self._defines_own("hybrid_forward")

    # The cache stands before `hybrid_forward` if there is one, so a `forward` around it still sees arrays.

    def _call_forward(self, args: Any, kwargs: Any) -> Any:
        if self._defines_own("hybrid_forward"):
            return self.forward(*args, **kwargs)
        return self._run_call(args, kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the block computes. By default it calls `hybrid_forward`."""
        if not self._defines_own("hybrid_forward"):
            raise NotImplementedError(f"{type(self).__name__} must define forward or hybrid_forward")
        return self._run_call(args, kwargs)

    def _uses_cache(self, args: Any, kwargs: Any) -> bool:
        if not self._active or call.observer is not None or _native.current_tracing() is not None:
            return False
        return not is_free_symbol(first_array(args, kwargs))

    def _run_call(self, args: Any, kwargs: Any) -> Any:
        return (self._own_cache() if self._uses_cache(args, kwargs) else self._uncached_call)(*args, **kwargs)

    def _own_cache(self) -> BlockCache:
        if self._trace_cache is not None:
            return self._trace_cache
        if self._op_hook is not None:
            return vars(self).setdefault("_trace_cache", MonitoredCache(self, *self._op_hook))
        kind = CheckedCache if os.environ.get("MXGLUON_CHECK", "0") not in ("", "0") else BlockCache
        cache = kind(self, *self._flags)
        steps = self._backend_steps or partition.from_environment()
        if not all(x.is_built_in for x in steps):
            cache._function = functools.partial(through_steps, weakref.proxy(self), steps, cache._function)
        return vars(self).setdefault("_trace_cache", cache)

    def _uncached_call(self, *args: Any, **kwargs: Any) -> Any:
        """The part of a call that the cache replaces."""
        first = first_array(args, kwargs)
        if is_free_symbol(first):
            return self._on_symbols(args, kwargs)
        ctx = None if first is None else first.context
        if ctx is not None and ctx is not (current := current_context()) and ctx != current:
            with ctx:
                return self._uncached_call(*args, **kwargs)
        if self._recompute_mode is not None and (tracing := _native.current_tracing()) is not None:
            if tracing.place.recompute != self._recompute_mode:
                with tracing.marking(recompute=self._recompute_mode):
                    return self._uncached_call(*args, **kwargs)
        if self._amp_precision is not None and (tracing := _native.current_tracing()) is not None:
            if tracing.place.precision != self._amp_precision:
                with tracing.marking(precision=self._amp_precision):
                    return self._uncached_call(*args, **kwargs)
        return self._call_own_forward(ctx, self._is_classic(), args, kwargs)

    def _call_own_forward(self, ctx: Context | None, is_classic: bool, args: Any, kwargs: Any) -> Any:
        """Calls `hybrid_forward` or else `forward`, once the modes and the device are set."""
        parameters = self._reg_params
        for parameter in parameters.values():
            if parameter._data is None and not parameter._shape_is_known:
                self._infer_for_call(args, kwargs)
                break
        if not is_classic:
            return self.forward(*args, **kwargs)
        operands = {}
        for key, parameter in parameters.items():
            operands[key] = parameter._operand(ctx)
        front_end = symbol if _native.current_tracing() else ndarray
        return self.hybrid_forward(front_end, *args, **kwargs, **operands)

    def _infer_for_call(self, args: Any, kwargs: Any) -> None:
        """Completes the shapes of parameters that the block's operators may not be able to tell."""
        if self._infer_by_own_rule(args):
            if watch := getattr(_native.current_tracing(), "watch", None):
                watch.builds |= not type(self).infer_shape.__module__.startswith("mxgluon.gluon")
        elif self._is_classic() and not self.hybrid_forward.__module__.startswith("mxgluon.gluon"):
            self._infer_through_symbols(args, kwargs)

    def _infer_by_own_rule(self, args: Any) -> bool:
        """Calls `infer_shape` for a call's arguments, if the class overrides it."""
        if has_rule := self._defines_own("infer_shape"):
            self.infer_shape(*args)
        return has_rule

    def _on_symbols(self, args: Any, kwargs: Any) -> Any:
        outer, call.on_symbols = call.on_symbols, True
        try:
            with self.name_scope():
                if not self._defines_own("hybrid_forward"):
                    return self.forward(*args, **kwargs)
                variables = {key: parameter.var() for key, parameter in self._reg_params.items()}
                return self.hybrid_forward(symbol, *args, **kwargs, **variables)
        finally:
            call.on_symbols = outer

    def _infer_through_symbols(self, args: Any, kwargs: Any) -> None:
        """Learns the shapes of parameters that reach their operator through others, as in `sin(weight)`."""

        def declared(x: Any) -> Any:
            if not isinstance(x, (Array, Tracer)):
                return x
            variable = symbol.var(f"input{id(x)}", shape=x.shape, dtype=x._dtype)
            return variable.as_np_ndarray() if x._numpy else variable

        # Code that cannot run on symbols may still give its weights straight to operators.
        with (
            contextlib.suppress(MXNetError, TypeError, AttributeError),
            untraced(),
            undoing(self, args, kwargs),
        ):
            results = leaves(self._on_symbols(*map_leaves(declared, (args, kwargs))))
            shapes = infer([y for x in results if is_free_symbol(x) for y in x._outputs], {}, {}).shapes
            for parameter in self._reg_params.values():
                if None not in (shape := shapes.get(parameter.var()._outputs[0], (None,))):
                    parameter.shape = shape

    def export(
        self, path: str | os.PathLike[str], epoch: int = 0, remove_amp_cast: bool = True
    ) -> tuple[str, str]:
        """Writes the graph and the parameters, and returns the names of the two files.

        Hybridize the block and call it first. The graph is that of the last traced call, in inference mode.
        Its inputs are named "data", or "data0", "data1" and so on. `SymbolBlock.imports` reads the files. So
        does MXNet 1.9, unless this gives a warning.

        Args:
            path: The start of the two paths, `path-symbol.json` and `path-0000.params`.
            epoch: The number in the name of the parameters' file.
            remove_amp_cast: It has no effect, since mxgluon's graphs hold no such casts.
        """
        if self._trace_cache is None or self._trace_cache.last_traced is None:
            raise MXNetError("export needs to know the inputs: call hybridize(), and then the block, first")
        with self._trace_cache.draws.repeated():
            return export(self, self._trace_cache.last_traced, path, epoch)

    def hybrid_forward(self, F: Any, *args: Any, **kwargs: Any) -> Any:
        """What the block computes, with the operators of `F`. Its parameters arrive by keyword."""
        raise NotImplementedError(f"{type(self).__name__} must define hybrid_forward to be called on symbols")

    def infer_shape(self, *args: Any) -> None:
        """Completes the shapes of the parameters, without computing anything.

        Override it if no operator can infer the shape of one of your parameters. The first call then uses it.

        Args:
            *args: Example arguments for the block.
        """
        if call.shapes_only:  # An override has called this one.
            return
        call.shapes_only = True
        try:
            trace(self, args, {})
        finally:
            call.shapes_only = False

    def _cached_function(self) -> StatefulFunction:
        if self._active and not self._defines_both():
            return self._own_cache()
        return super()._cached_function()
