"""`Parameter` and `Constant`."""

from __future__ import annotations

import operator
import warnings
import weakref
from collections.abc import Sequence
from typing import Any

import numpy

from ... import _native, autograd, initializer, symbol
from ..._core.engine import (
    REGISTRY,
    Array,
    Context,
    Tracer,
    current_context,
    empty,
    from_numpy,
    to_numpy,
    untraced,
)
from ..._core.engine.array import is_sparse
from ..._core.engine.context import Contexts, context_list, native_device
from ..._core.engine.tracing.tracer import FLAVOURS
from ..._core.engine.weight_streams import drawing_weights
from ..._core.errors import DeferredInitializationError, MXNetError, ParameterError
from ..._core.formats.files.stored import Stored, in_memory
from ..._core.graph import DType
from ..._sparse.array import RowSparseNDArray, kind_of, rows_of
from .._watching import Watched, call
from .unshaped import Unshaped


def _in_current_flavour(array: Any) -> Any:
    """In NumPy mode, a NumPy-style view of a classic array, through which gradients and writes reach it."""
    return array.as_np_ndarray() if _native.is_np_array() and not is_sparse(array) else array


class Parameter(Watched):
    """An array that a block learns, with its gradient, on one or more devices.

    Args:
        name: Its name in exported graphs and in messages.
        grad_req: Whether backward overwrites the gradient ("write"), adds to it ("add") or skips it ("null").
        shape: Its sizes. A size of 0 or -1 is unknown, and is inferred in the block's first call.
        dtype: The element type.
        lr_mult: A factor on the optimizer's learning rate, for this parameter.
        wd_mult: A factor on the optimizer's weight decay, for this parameter.
        init: Its initializer, which takes precedence over the one given to the block's `initialize`.
        allow_deferred_init: Whether `initialize` may wait for unknown sizes. Otherwise they are an error.
        differentiable: With False it never has a gradient, whatever `grad_req` is set to.
        stype: The storage type of the value. With "row_sparse", read some rows at a time with
            `row_sparse_data`.
        grad_stype: The storage type of the gradient. With "row_sparse", it holds only the rows that were
            used.

    Example:
        >>> weight = gluon.Parameter("weight", shape=(2,), init=mx.init.Constant(3))
        >>> weight.initialize()
        >>> with autograd.record():
        ...     loss = (weight.data() ** 2).sum()
        >>> loss.backward()
        >>> weight.grad().tolist()
        [6.0, 6.0]
    """

    _on_initialized: Any = None  # a trainer's function that broadcasts the new value

    _trainer_ref: Any = None
    _unwatched_names = frozenset(
        "name _data _deferred_init _dtype _gradients _keeps_grad _on_initialized _revision _shape "
        "_trainer_ref _var _watching_caches".split()
    )
    _is_in_constants = False  # whether a graph pass has had its value, to compute constants from

    def __init__(
        self,
        name: str = "weight",
        grad_req: str = "write",
        shape: int | Sequence[int | None] | None = None,
        dtype: Any = numpy.float32,
        lr_mult: float = 1.0,
        wd_mult: float = 1.0,
        init: Any = None,
        allow_deferred_init: bool = False,
        differentiable: bool = True,
        stype: str = "default",
        grad_stype: str = "default",
    ) -> None:
        for storage in stype, grad_stype:
            if storage not in ("default", "row_sparse", "csr"):
                raise ParameterError(f"expected the storage default, row_sparse or csr, but got {storage!r}")
        self.name, self.lr_mult, self.wd_mult, self.init = name, lr_mult, wd_mult, init
        self._dtype, self._stype, self._grad_stype = dtype, stype, grad_stype
        self._allow_deferred_init, self._differentiable = allow_deferred_init, differentiable
        self._data: list[Any] | None = None
        # Made on first use, and given memory only when they are first read or written.
        self._gradients: list[Any] | None = None
        self._numpy_style = _native.is_np_array()
        self._deferred_init: tuple[Any, ...] = ()  # the parameter's own initializer, devices, the default one
        self._var: Any = None
        self._revision = 0  # tells a trainer that the arrays are others
        # A trainer's program holds the gradients, so freezing and thawing must not replace them.
        self._keeps_grad = False
        self._shape: tuple[int, ...] | None = None  # -1 for an unknown size
        self._grad_req = "null"
        self.shape = shape
        self.grad_req = grad_req

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self.name} (shape={self.shape}, dtype={self.dtype})"

    @property
    def shape(self) -> Any:
        """The sizes; an unknown one is 0, or -1 in NumPy mode.

        Setting it may only fill in what is unknown.
        """
        if self._shape is None or _native.is_np_shape():
            return self._shape
        return tuple(max(size, 0) for size in self._shape)

    @shape.setter
    def shape(self, shape: Any) -> None:
        if shape is not None:
            self._shape = self._merged(shape)

    def _merged(self, shape: Any) -> tuple[int, ...]:
        zero = 0 if _native.is_np_shape() and not self._allow_deferred_init else -1
        given = shape if isinstance(shape, (tuple, list, numpy.ndarray)) else (shape,)
        sizes = tuple(-1 if size is None else max(operator.index(size), -1) or zero for size in given)
        if self._shape is None:
            return sizes
        if len(sizes) != len(self._shape) or any(
            a != b and -1 not in (a, b) for a, b in zip(sizes, self._shape)
        ):
            raise ParameterError(
                f"the parameter {self.name} has the shape {self.shape}, but got {tuple(given)}"
            )
        return tuple(map(max, sizes, self._shape))

    @property
    def _shape_is_known(self) -> bool:
        return self._shape is not None and -1 not in self._shape

    @property
    def dtype(self) -> Any:
        """The element type. Setting it casts."""
        self._watch_trace()
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self.cast(dtype)

    @property
    def grad_req(self) -> str:
        """What backward does with the gradient: "write", "add" or "null"."""
        return self._grad_req

    @grad_req.setter
    def grad_req(self, request: str) -> None:
        if request not in ("write", "add", "null"):
            raise ParameterError(f"expected the grad_req write, add or null, but got {request!r}")
        if self._differentiable and request != self._grad_req:
            if self._grad_req == "null":
                self.zero_grad()
            self._grad_req = request
            self._revision += 1
            if self._data is not None:
                self._attach_gradients()

    def _make_variable(self) -> None:
        if self._gradients is None and self._grad_req != "null" and self._data is not None:
            with drawing_weights():  # for its lock
                if self._gradients is None:
                    self._attach_gradients()

    @property
    def _grad(self) -> Any:
        """The gradient on each device, or None."""
        self._make_variable()
        return None if self._grad_req == "null" else self._gradients

    @_grad.setter
    def _grad(self, gradients: Any) -> None:
        self._gradients = gradients

    @property
    def _ctx_list(self) -> list[Context] | None:
        return None if self._data is None else self.list_ctx()

    @_ctx_list.setter
    def _ctx_list(self, _: Any) -> None:
        """A subclass that takes over another parameter's `_data` sets this too, but the arrays tell it."""

    @property
    def _ctx_map(self) -> list[list[int | None]] | None:
        """MXNet's table of positions in `_data`: for GPUs and then for the host, by device id."""
        if self._data is None:
            return None
        table: list[list[int | None]] = [[], []]
        for i, context in enumerate(self.list_ctx()):
            row = table[context.device_type != "gpu"]
            row += [None] * (context.device_id + 1 - len(row))
            row[context.device_id] = i
        return table

    @_ctx_map.setter
    def _ctx_map(self, _: Any) -> None:
        """Likewise."""

    def _attach_gradients(self) -> None:
        frozen, arrays, gradients = self._grad_req == "null", self._arrays(), self._gradients
        if gradients is None and not frozen:
            gradients = list(map(self._zero_gradient, arrays))
        for i, array in enumerate(arrays):
            array._attach_grad(gradients[i] if gradients and not frozen else None, self._grad_req == "add")
        self._gradients = None if frozen and not self._keeps_grad else gradients

    def _zero_gradient(self, x: Any) -> Any:
        if self._grad_stype != "default":
            return kind_of(self._grad_stype)._zeros(x.shape, x._dtype, x.context)
        shape = x._fixed_shape if self._stype == "default" else x.shape
        return _native.deferred_zeros(FLAVOURS[x._numpy][0], shape, x._dtype.code, x._device)

    def _bind(self, arrays: list[Any]) -> None:
        for array in arrays:
            array._mark_parameter(True)
        if self._stype == "row_sparse":
            rows = numpy.arange(len(arrays[0]))
            arrays = [RowSparseNDArray._at(x.shape, rows, x) for x in arrays]
        elif self._stype == "csr":
            with untraced():
                arrays = [x.tostype("csr") for x in arrays]
        self._gradients = self._var = None
        self._data, self._deferred_init = arrays, ()
        self._revision += 1
        self._drop_traces("got new storage (it was initialized, cast or moved)")

    def _kind(self) -> Any:
        return FLAVOURS[self._numpy_style or _native.is_np_array()][0]

    def _store(self, values: Any, contexts: Sequence[Context], like: Any = None) -> None:
        kind = self._kind() if like is None else FLAVOURS[like._numpy][0]
        values = values.astype(DType.of(self._dtype).numpy, copy=False)
        self._bind([from_numpy(kind, values, context) for context in contexts])
        self._shape = values.shape

    def initialize(
        self,
        init: Any = None,
        ctx: Contexts = None,
        default_init: Any = None,
        force_reinit: bool = False,
        *,
        device: Contexts = None,
    ) -> None:
        """Gives the parameter its first value, now or as soon as its shape is known.

        Args:
            init: The initializer, or its name. The default is the parameter's own.
            ctx: The device or list of devices to hold it. The default is the current device.
            default_init: The initializer to use if there is neither of those. The default is `Uniform()`.
            force_reinit: Whether to overwrite a value that it already has. Otherwise that gives a warning.
            device: MXNet 2.0's name for `ctx`.
        """
        if self._data is not None and not force_reinit:
            warnings.warn(
                f"{self.name} is initialized already; force_reinit=True does it again", stacklevel=2
            )
            return
        if not (self._shape_is_known or self._allow_deferred_init):
            raise ParameterError(f"cannot initialize {self.name}: its shape {self.shape} is not fully known")
        own = self.init if init is None else init
        own, default = (initializer.create(x) if isinstance(x, str) else x for x in (own, default_init))
        plan = own, context_list(ctx, device), initializer.Uniform() if default is None else default
        if self._shape_is_known:
            self._run_initializer(*plan)
        else:
            self._deferred_init = plan

    def _run_initializer(self, own: Any, contexts: list[Context], default: Any) -> None:
        assert self._shape is not None
        chosen = default if own is None else own
        if isinstance(chosen, initializer.Initializer):
            fill = default if callable(default) else chosen
            description = initializer.InitDesc(self.name, {"__init__": chosen})
        else:
            fill, description = chosen, initializer.InitDesc(self.name)
        with drawing_weights(), untraced(), autograd.pause(), contexts[0]:
            first = from_numpy(self._kind(), numpy.zeros(self._shape, DType.of(self._dtype).numpy))
            fill(description, first)
            self._bind([first, *(first._moved(native_device(other)) for other in contexts[1:])])
            if self._on_initialized is not None:
                self._on_initialized()

    def _arrays(self) -> list[Any]:
        """The value on each device, after finishing a deferred initialization that can be."""
        if self._data is None:
            with drawing_weights():  # Its lock also lets just one of several racing threads do this.
                if self._data is None and self._deferred_init and self._shape_is_known:
                    self._run_initializer(*self._deferred_init)
        if self._data is not None:
            return self._data
        if self._deferred_init:
            raise DeferredInitializationError(
                f"the parameter {self.name} has no value yet: its shape {self.shape} is not fully known. "
                "Call its block once, or give the sizes (in_units, in_channels) when you make it."
            )
        raise MXNetError(
            f"the parameter {self.name} has not been initialized. Call initialize() on the outermost block, "
            "and check that every layer is an attribute of it or was passed to register_child."
        )

    def _position(self, ctx: Context | None) -> int:
        arrays = self._arrays()
        if ctx is None:
            if len(arrays) == 1:
                return 0
            tracing = _native.current_tracing()
            for i, array in enumerate(arrays):
                if tracing is not None and array._device is tracing.device:
                    return i
            ctx = current_context()
        elif not isinstance(ctx, Context):
            raise TypeError(f"expected a device such as mx.cpu(), but got {ctx!r}")
        for i, array in enumerate(arrays):
            device = array._device  # All kinds of host memory count as one.
            if device.index == ctx.device_id and (device.kind == "cpu") == (ctx.device_type != "gpu"):
                return i
        raise MXNetError(f"the parameter {self.name} was initialized on {self.list_ctx()}, not on {ctx}")

    def data(self, ctx: Context | None = None, *, device: Context | None = None) -> Any:
        """Returns the value. It is not a copy, so writing to it changes the parameter.

        Args:
            ctx: Which device's, if there are several. The default is the current device.
            device: MXNet 2.0's name for `ctx`.
        """
        if call.on_symbols:
            return self.var()
        if self._stype == "row_sparse":
            raise MXNetError(
                f"the parameter {self.name} is row_sparse: read it with row_sparse_data, in a Block. "
                'For a HybridBlock, keep the stype "default" and set grad_stype="row_sparse".'
            )
        if call.shapes_only and self._data is None and self._shape_is_known:
            array = empty(FLAVOURS[False][0], self._merged(self._shape), DType.of(self._dtype), device or ctx)
        else:
            array = self._arrays()[self._position(device or ctx)]
        return self._for_reading(array)

    def _for_reading(self, array: Any) -> Any:
        tracing = _native.current_tracing()
        if tracing is None or tracing.recording:
            self._make_variable()
        if tracing is not None:
            self._watch_trace()
            array = tracing.tracer(array, self.name)
        return _in_current_flavour(array)

    def _operand(self, ctx: Context | None) -> Any:
        """What `hybrid_forward` is given: the value, or a stand-in whose shape an operator can tell."""
        if self._data is not None or self._shape_is_known or not (self._deferred_init or call.shapes_only):
            return self.data(ctx)

        return Unshaped(self, ctx)

    def list_data(self) -> list[Any]:
        """The value on each device, in the order of `list_ctx`."""
        # As in MXNet, what a subclass makes of the value in its `data` does not apply.
        return [Parameter.data(self, array.context) for array in self._arrays()]

    @property
    def _trainer(self) -> Any:
        return self._trainer_ref and self._trainer_ref()

    @_trainer.setter
    def _trainer(self, trainer: Any) -> None:
        self._set_trainer(trainer)

    def _set_trainer(self, trainer: Any) -> None:
        if self._stype != "default" and trainer is not None and self._trainer not in (None, trainer):
            raise MXNetError(
                f"the {self._stype} parameter {self.name} has a Trainer already, and can have only one"
            )
        vars(self)["_trainer_ref"] = None if trainer is None else weakref.ref(trainer)

    def _some_rows(self, array: Any, row_id: Any) -> Any:
        if "row_sparse" not in (self._stype, self._grad_stype):
            raise MXNetError(
                f"the parameter {self.name} is not row_sparse: read it with data() or list_data()"
            )
        if self._stype == "row_sparse" and self._trainer_ref is None:
            raise MXNetError(f"the rows of the parameter {self.name} can be read once it has a Trainer")
        self._make_variable()
        result = rows_of(array, row_id)
        result._history = array._on_tape
        return result

    def row_sparse_data(self, row_id: Any) -> Any:
        """Returns a row_sparse copy of some rows. Gradients flow through it to the parameter.

        Args:
            row_id: An array of row numbers. The result is on its device.
        """
        if not isinstance(row_id, Array):
            raise TypeError(f"expected an array of row numbers, but got {type(row_id).__name__}")
        return self._some_rows(self._arrays()[self._position(row_id.context)], row_id)

    def list_row_sparse_data(self, row_id: Any) -> list[Any]:
        """Returns `row_sparse_data` for each device, in the order of `list_ctx`.

        Args:
            row_id: An array of row numbers.
        """
        return [self._some_rows(array, row_id) for array in self._arrays()]

    def grad(self, ctx: Context | None = None, *, device: Context | None = None) -> Any:
        """Returns the gradient. It is not a copy, so you can clip or scale it in place.

        Args:
            ctx: Which device's, if there are several. The default is the current device.
            device: MXNet 2.0's name for `ctx`.
        """
        return self.list_grad()[self._position(device or ctx)]

    def list_grad(self) -> list[Any]:
        """The gradient on each device, in the order of `list_ctx`."""
        self._arrays()
        if self._grad is None:
            raise MXNetError(f'the parameter {self.name} has no gradient, because its grad_req is "null"')
        if watch := getattr(_native.current_tracing(), "watch", None):
            self._watch_trace()
            for array in self._arrays():
                watch.saw_gradient(array)
        return [_in_current_flavour(array) for array in self._grad]

    def _check_and_get(self, arr_list: list[Any] | None, ctx: Any) -> Any:
        """For subclasses: the entry of `_data` or `_grad` on a device, or with `list`, all of them."""
        arrays = self._arrays()
        if arr_list is not None and arr_list is not arrays:
            return arr_list if ctx is list else arr_list[self._position(ctx)]
        if ctx is list:
            return list(map(self._for_reading, arrays))
        if call.on_symbols:
            return self.var()
        return self._for_reading(arrays[self._position(ctx)])

    def list_ctx(self) -> list[Context]:
        """The devices that hold the parameter, or will once it is initialized."""
        deferred = self._deferred_init
        return list(deferred[1]) if deferred else [array.context for array in self._arrays()]

    def reset_ctx(self, ctx: Contexts) -> None:
        """Moves the parameter.

        Args:
            ctx: The device or list of devices to hold it.
        """
        contexts = context_list(ctx)
        if self._data is not None:
            self._store(self._reduce(), contexts, self._data[0])
        elif self._deferred_init:
            self._deferred_init = self._deferred_init[0], contexts, self._deferred_init[2]
        else:
            raise ParameterError(f"cannot move the parameter {self.name}: it has not been initialized")

    def reset_device(self, device: Contexts) -> None:
        """Moves the parameter. This is MXNet 2.0's name for `reset_ctx`.

        Args:
            device: The device or list of devices to hold it.
        """
        self.reset_ctx(device)

    list_device = list_ctx

    def set_data(self, data: Any) -> None:
        """Overwrites the value on every device.

        The gradients of calls that were recorded before use the value that those calls read.

        Args:
            data: An mxgluon or NumPy array of the parameter's shape. It is converted to the parameter's
                dtype.
        """
        is_traced = self._data is not None and getattr(_native.current_tracing(), "watch", None)
        if isinstance(data, Tracer) or is_traced:
            array = self.data()
            with autograd.pause():
                array[:] = in_memory(data)
            return
        data = data if isinstance(data, (Array, Stored)) else numpy.asarray(data)
        self._check_shape(data.shape)
        if self._data is None:
            self._store(to_numpy(data), self.list_ctx())
            return
        dtype = self._data[0]._dtype
        if isinstance(data, Stored) and self._stype == "default":
            for array in self._data:
                data.copy_into(array)
        else:
            if not isinstance(data, Array) or data._dtype is not dtype or is_sparse(data):
                values = to_numpy(data).astype(dtype.numpy)
                data = from_numpy(FLAVOURS[False][0], values, self._data[0].context)
            for array in self._data:
                (array._filled() if self._stype == "row_sparse" else array)._copy_from(data)
        if self._is_in_constants:
            self._drop_traces("got a new value, after a pass had made constants from the old")

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        own = shape if self._shape is None else self._shape
        if len(own) != len(shape) or any(size not in (-1, given) for size, given in zip(own, shape)):
            raise ParameterError(f"the parameter {self.name} has the shape {self.shape}, but got {shape}")

    def _check_load(self, data: Any, ctx: Contexts, cast_dtype: bool, dtype_source: str) -> None:
        if dtype_source not in ("current", "saved"):
            raise ParameterError(f'expected the dtype_source "current" or "saved", but got {dtype_source!r}')
        self._check_shape(data.shape)
        if DType.of(data.dtype) is not DType.of(self._dtype) and not cast_dtype:
            raise ParameterError(
                f"the parameter {self.name} is {DType.of(self._dtype)}, but got {DType.of(data.dtype)}; "
                "pass cast_dtype=True to convert"
            )
        if ctx is not None and set(context_list(ctx)) != set(self._placement(ctx)):
            raise ParameterError(f"cannot load {self.name} on {ctx}: it was initialized on {self.list_ctx()}")

    def _placement(self, fallback: Contexts) -> list[Context]:
        return self.list_ctx() if self._data is not None or self._deferred_init else context_list(fallback)

    def _load_init(
        self, data: Any, ctx: Contexts = None, cast_dtype: bool = False, dtype_source: str = "current"
    ) -> None:
        """Sets the value, whether or not the parameter was initialized."""
        self._check_load(data, ctx, cast_dtype, dtype_source)
        if cast_dtype and dtype_source == "saved":
            self.cast(data.dtype)
        if self._data is None:
            self._store(to_numpy(data), self._placement(ctx))
        else:
            self.set_data(data)

    def _reduce(self) -> Any:
        """One NumPy array for all devices. Their running statistics may differ, so it is the mean."""
        first, *others = (array.asnumpy() for array in self._arrays())
        if all(numpy.array_equal(first, other) for other in others):
            return first
        return numpy.asarray(numpy.mean([first, *others], axis=0, dtype="float64")).astype(first.dtype)

    def zero_grad(self) -> None:
        """Sets the gradient to zero on every device."""
        for grad in self._gradients or ():
            REGISTRY["zeros_like"](grad, out=grad)

    def cast(self, dtype: Any) -> None:
        """Converts the value to another element type. The gradient is reset to zero.

        Args:
            dtype: The new type, such as "float64".
        """
        target = DType.of(dtype)
        self._dtype, self._var = dtype if isinstance(dtype, (str, type, numpy.dtype)) else target.numpy, None
        if self._data is not None and self._data[0]._dtype is not target:
            kind = FLAVOURS[self._data[0]._numpy][0]
            self._bind([from_numpy(kind, x.asnumpy().astype(target.numpy), x.context) for x in self._data])

    def var(self) -> Any:
        """The symbol that stands for the parameter."""
        if self._var is None:
            own = self.init if isinstance(self.init, (str, initializer.Initializer)) else None
            self._var = symbol.var(
                self.name,
                shape=self.shape,
                dtype=self.dtype,
                lr_mult=self.lr_mult,
                wd_mult=self.wd_mult,
                init=own,
                stype=self._stype,
            )
        return self._var.as_np_ndarray() if _native.is_np_array() else self._var

    def __getstate__(self) -> dict[str, Any]:
        state = {**vars(self), "_gradients": None, "_var": None, "_keeps_grad": False, "_trainer_ref": None}
        state.pop("_watching_caches", None)
        state.pop("_on_initialized", None)
        state["_data"] = self._data and [(x._numpy, x.asnumpy(), x.context) for x in self._data]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if saved := state["_data"]:
            self._bind([from_numpy(FLAVOURS[flavour][0], values, ctx) for flavour, values, ctx in saved])


class Constant(Parameter):
    """A parameter that training leaves alone: `Constant(name, value)`, or just `Constant(value)`."""

    def __init__(self, name: Any = "const", value: Any = None) -> None:
        if value is None and not isinstance(name, str):
            name, value = "const", name
        if value is None:
            raise ParameterError(f"the constant {name} needs a value")
        if not isinstance(value, Array):
            with untraced():
                value = from_numpy(FLAVOURS[_native.is_np_array()][0], numpy.asarray(value, "float32"))
        self.value = value
        super().__init__(
            name, "null", value.shape, value.dtype, init=initializer.Constant(value), differentiable=False
        )
        self._shape = value.shape
