"""What stands for an array while a function is traced."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from .... import _native
from ... import primitives as p
from ...backends.operand import Buffer, Operand, Space, dense_strides
from ...errors import MXNetError, TracingError
from ...graph import Dim, DType, Shape, Size, Value, example, known, next_serial, same, user_line
from ..array import Array
from ..context import Context, context_of

if TYPE_CHECKING:
    from .tracing import Tracing


def _with_history_of(old: Value, contents: Value) -> Value:
    return p.custom_gradient(contents, [old], _passed_on)


def _passed_on(g: Value, old: Value) -> list[Value]:
    return [g]


def _on_values(name: str) -> Callable[..., Any]:
    """An array's method that needs its elements. A trace has those that do not depend on the arguments."""

    def method(self: Tracer, *args: Any, **kwargs: Any) -> Any:
        if self._tracing is None or self._tracing.watch is None:
            raise no_value()
        array = self._tracing.values_of(self)._alias(FLAVOURS[self._numpy][0], True)
        with _native.Swap(_native.modes, tracing=None):
            return getattr(array, name)(*args, **kwargs)

    return method


def no_value() -> TracingError:
    return TracingError(
        f"{user_line()} needs the value of an array, but a hybridized block is traced before values "
        "exist. To branch on a value use `cond` (F.contrib.cond, npx.cond) or `where`; to look at one, "
        "call hybridize(False)."
    )


class Tracer(_native.Tracer):
    """A mutable name for a graph value. The graph is pure: a write gives the tracer a new value.

    A view is a packed range of its base. Writing it rewrites the base, and it reads the base again once
    that has changed. What `detach` gives shares its twin's contents in the same way, but not its history.
    """

    __slots__ = (
        "_base",
        "_born",
        "_doubts",
        "_epoch",
        "_family",
        "_offset",
        "_seen",
        "_tracing",
        "_twin",
        "_value",
    )
    _numpy: ClassVar[bool] = False
    _tracing: Tracing
    _value: Value
    _base: Tracer | None
    _twin: Tracer | None
    _offset: Size
    _seen: Value | None
    # Counts recorded writes. A view taken in a pause holds its base's count, and has no history until that
    # moves.
    _epoch: int
    # Whether it shares memory with its family may depend on sizes. These would guard that, once it matters.
    _doubts: tuple[Callable[[], Any], ...]
    _family: int
    _born: int  # a serial number, which tells whether it was made inside a loop's body

    __class__ = property(_native.class_to_users)  # type: ignore[assignment]

    @property
    def _eager_class(self) -> type:
        """`isinstance` answers as it does eagerly, except in `hybrid_forward`, which expects symbols."""
        is_symbol = self._tracing is None or self._tracing.is_classic
        return type(self) if is_symbol else FLAVOURS[self._numpy][0]

    @classmethod
    def _of(cls, tracing: Tracing, value: Value) -> Tracer:
        self = cls.__new__(cls)
        self._tracing, self._value, self._base, self._offset, self._seen = tracing, value, None, 0, None
        self._twin, self._epoch, self._born = None, 0, next_serial()
        self._doubts, self._family = (), self._born
        if tracing is not None and tracing.watch is not None:
            tracing.made.append(weakref.ref(self))
        return self

    def _join_family(self, parent: Tracer, *doubts: Callable[[], Any]) -> None:
        self._family, self._doubts = parent._family, (*parent._doubts, *doubts)
        if self._doubts:
            self._tracing.doubtful[self._family].append(weakref.ref(self))

    def _resolve_doubts(self) -> None:
        """Guards which of its family share memory, as a write to any of them would show."""
        for reference in self._tracing.doubtful.pop(self._family, ()):
            if (relative := reference()) is not None:
                for decide in relative._doubts:
                    decide()
                relative._doubts = ()

    def _become_view_if_packed(self, parent: Tracer, source: Value, value: Value, recorded: bool) -> None:
        """`value` is its own, and `source` was the parent's."""
        if (view := _strided(value, source)) is None:
            return
        if self._tracing.defers_views:
            self._join_family(parent, lambda: _is_packed(view.shape, view.strides))
            is_packed = _is_packed(*([example(n) for n in sizes] for sizes in (view.shape, view.strides)))
        else:
            is_packed = _is_packed(view.shape, view.strides)
        if is_packed:
            self._become_view(parent, view.offset, recorded)

    def _become_view(self, parent: Tracer, offset: Size, recorded: bool = True) -> None:
        if self._family != parent._family:
            self._join_family(parent)
        self._base = parent if parent._base is None else parent._base
        self._offset, self._seen = parent._offset + offset, self._base._read()
        self._epoch = self._base._epoch if not recorded else -1 if parent._base is None else parent._epoch
        if self._epoch == self._base._epoch:
            self._tracing.paused_views.append(weakref.ref(self))

    def _become_twin(self, twin: Tracer) -> None:
        self._join_family(twin)
        self._twin, self._seen = twin, twin._read()

    def _read(self) -> Value:
        if self._twin is not None and self._seen is not (contents := self._twin._read()):
            return _with_history_of(self._value, contents)
        if self._base is not None and self._seen is not (whole := self._base._read()):
            part = p.narrow(p.reshape(whole, (whole.size,)), 0, self._offset, self._value.size)
            part = p.stop_gradient(part) if self._epoch == self._base._epoch else part
            self._seen, self._value = whole, p.reshape(part, self._value.shape)
        return self._value

    def _rebind(self, value: Value) -> None:
        """Changes the value of a tracer that is no view, and of no other."""
        if self._tracing.journal is not None:
            self._tracing.journal.setdefault(id(self), (self, self._value))
        self._value, self._seen = value, None

    def _write(self, value: Value, recorded: bool = True) -> None:
        """Unless it is `recorded`, every array keeps the history that it had."""
        self._resolve_doubts()
        if self._base is not None:
            whole, flat = self._base._read(), p.reshape(value, (value.size,))
            # A write of everything ends the base's history, so while recording the sizes decide.
            if not (value.size == whole.size if self._tracing.recording else same(value.size, whole.size)):
                flat = p.update_slice(p.reshape(whole, (whole.size,)), flat, (self._offset,))
            self._base._write(p.reshape(flat, whole.shape), recorded)
            if recorded:
                self._value, self._seen = value, self._base._read()
            return
        if recorded and self._tracing.journal is not None and self._tracing.watch:
            self._forbid_views_without_history()
        self._epoch += recorded
        self._rebind(value if recorded else _with_history_of(self._read(), value))
        if self._twin is not None:
            self._twin._write(value, recorded=False)
            self._seen = self._twin._read()

    def _forbid_views_without_history(self) -> None:
        """A write gives them one, but a trace cannot tell whether a write in a branch or a loop will run."""
        views = [view for reference in self._tracing.paused_views if (view := reference()) is not None]
        if any(view._base is self and view._epoch == self._epoch for view in views):
            effect = "writes in a branch or a loop to an array of which it took a view in a pause"
            self._tracing.watch.untraceable = user_line(), effect

    @property
    def shape(self) -> Shape:
        """The sizes, which follow each call's inputs."""
        return tuple(known(size) if isinstance(size, Dim) else size for size in self._value.shape)

    @property
    def ndim(self) -> int:
        return self._value.ndim

    @property
    def size(self) -> Size:
        return known(self._value.size)

    @property
    def _dtype(self) -> DType:
        return self._value.dtype

    @property
    def context(self) -> Context:
        return context_of(self._tracing.use_context(None))

    __bool__, __int__, __float__ = map(_on_values, ("__bool__", "__int__", "__float__"))
    __index__, __array__, asnumpy = map(_on_values, ("__index__", "__array__", "asnumpy"))
    asscalar, item, tolist = map(_on_values, ("asscalar", "item", "tolist"))


class Pending(_native.Tracer):
    """A weight whose shape is not known yet. An operator with a `weights` rule calls `resolve` with it."""

    def __init__(self, name: str, resolve: Callable[[tuple[int, ...]], Array]) -> None:
        self.name, self.resolve = name, resolve

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        return getattr(self.value(f"`.{attribute}`"), attribute)

    def value(self, user: str) -> Any:
        """The array, for a `user` that cannot tell the shape. A subclass may have it from an earlier one."""
        raise MXNetError(
            f"the shape of the parameter {self.name} is not known, and {user} cannot tell it. "
            "Give the shape when you make the parameter, or set it in the block's `infer_shape`."
        )


# The array and tracer types of the classic front end, and of NumPy's.
FLAVOURS: dict[bool, tuple[type[Array], type[Tracer]]] = dict.fromkeys((False, True), (Array, Tracer))


def register_flavour(array_type: type[Array], tracer_type: type[Tracer]) -> None:
    """Makes operators return these types."""
    FLAVOURS[array_type._numpy] = array_type, tracer_type


def _strided(value: Value, source: Value) -> Operand | None:
    """Where the elements of `value` are in `source`, if strides can tell."""
    # A reshape of a reshape skips the first, so the way back may end at what `source` is a reshape of.
    nodes, sources = [], [source]
    while inner := sources[-1].made_by(p.reshape_p):
        sources.append(inner.inputs[0])
    while value not in sources:
        if value.node is None or value.node.op not in (p.reshape_p, p.slice_p, p.broadcast_p):
            return None
        nodes.append(value.node)
        value = value.node.inputs[0]
    view = Operand(Buffer(Space.EXTERNAL, value.size, value.dtype), value.shape, dense_strides(value.shape))
    for node in reversed(nodes):
        if node.op is p.slice_p:
            view = view.sliced(**node.attrs)
        elif node.op is p.broadcast_p:
            view = view.broadcast(node.attrs["shape"])
        elif reshaped := view.reshaped(node.outputs[0].shape):
            view = reshaped
        else:
            return None
    return view


def _is_packed(shape: Sequence[Size], strides: Sequence[Size]) -> bool:
    """Sharing memory is visible to the user, so here the sizes decide, at the price of guards."""
    pairs = zip(strides, dense_strides(tuple(shape)), shape, strict=True)
    return all(same(a, b) or size == 1 or a == b for a, b, size in pairs)
