"""The methods of a classic array. They only call operators, so a tracer has the same ones."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy

from .._core import ops  # noqa: F401
from .._core import primitives as p
from .._core.engine import REGISTRY, Array, Context, Op, Tracer, current_tracing, from_numpy
from .._core.engine.context import is_staging
from .._core.errors import BoundsError, ShapeError
from .._core.graph import DType
from .._core.graph.dtype import boolean

if TYPE_CHECKING:
    from .._stubs.methods import MethodsBase
else:
    MethodsBase = object

_getitem, _setitem, _cast, _copy = (REGISTRY[name] for name in ("_getitem", "_setitem", "Cast", "_copy"))
_SIMPLE_KEYS = frozenset({int, numpy.int32, numpy.int64, slice, type(None), type(...)})


def _sharing_memory(name: str, **options: Any) -> Op:
    """The form of an operator that gives a view."""
    return Op(REGISTRY[name].body, name, view=True, **options)


# Unlike BlockGrad, which passes zeros back, this cuts the recording.
_detached = Op(lambda data: p.stop_gradient(data), "BlockGrad")
_reshape_view = _sharing_memory("Reshape", sizes=["shape"])


def _optional_view(name: str) -> Callable[..., Any]:
    copy, view = REGISTRY[name], _sharing_memory(name)

    def method(self: Any, *args: Any, inplace: bool = False, **kwargs: Any) -> Any:
        return (view if inplace else copy)(self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"{copy.__doc__} With `inplace`, the result shares its memory."
    return method


def _arithmetic(name: str, reflected: str) -> tuple[Op, Op, Callable[[Any, Any], Any]]:
    """An operator's three methods, such as `+`, `+` with a number on its left, and `+=`."""
    operator = REGISTRY[name]
    return operator, REGISTRY[reflected], lambda self, other: operator(self, other, out=self)


def equality(name: str) -> Callable[[Any, Any], Any]:
    """`==` or `!=`, which Python also tries on things that are no operands, as in `x in [None, "all"]`."""
    operator = REGISTRY[name]
    return lambda self, other: (
        NotImplemented if other is None or isinstance(other, str) else operator(self, other)
    )


def packed(arguments: tuple[Any, ...]) -> Any:
    """`f(2, 3)` and `f((2, 3))` mean the same."""
    single = len(arguments) == 1 and (
        arguments[0] is None or isinstance(arguments[0], (tuple, list, numpy.ndarray))
    )
    return (tuple(arguments[0]) if arguments[0] is not None else None) if single else arguments


def _operand(given: Any, like: Any, dtype: Any = None) -> Any:
    """A list, a NumPy array or an array elsewhere, as an array beside `like`. All else stays as it is."""
    if isinstance(given, Array):
        return given if current_tracing() or given._device is like._device else given._moved(like._device)
    if not isinstance(given, (list, tuple, range, numpy.ndarray)):
        return given
    if current_tracing() and not isinstance(given, numpy.ndarray):  # It may hold sizes, or tracers.
        return list(given)
    data = numpy.asarray(given, dtype)
    if dtype is None and (data.dtype.kind in "iu" or not data.size):
        data = data.astype(numpy.int64, copy=False)
    return from_numpy(Array, data, like.context)


def _is_mask(item: Any) -> bool:
    return isinstance(item, (Array, Tracer)) and item._dtype is boolean


def _index_item(item: Any, like: Any) -> Any:
    if type(item) in _SIMPLE_KEYS:
        return item
    # A list of bools is a mask, whose number of true elements is needed at once.
    is_bools = isinstance(item, list) and bool(item) and isinstance(item[0], (bool, numpy.bool_))
    return _operand(numpy.array(item) if is_bools else item, like)


def _index_items(key: Any, like: Any) -> list[Any]:
    return [_index_item(x, like) for x in key] if isinstance(key, tuple) else [_index_item(key, like)]


def _without_masks(items: list[Any], like: Any) -> tuple[Any, ...]:
    """The same key, with the coordinates of its true elements for each mask."""
    if not any(map(_is_mask, items)):
        return tuple(items)
    shape = like.shape
    widths = [
        x.ndim if _is_mask(x) else int(not (x is None or x is ... or isinstance(x, bool))) for x in items
    ]
    key, axis = [], 0
    for item, width in zip(items, widths):
        if not _is_mask(item):
            key.append(item)
        elif item.shape != shape[axis : axis + width]:
            raise BoundsError(
                f"a mask of shape {item.shape} does not fit axis {axis} of an array of shape {shape}"
            )
        else:
            key += REGISTRY["_np_nonzero"](item) if width else [bool(item)]
        axis += len(shape) - sum(widths) if item is ... else width
    return tuple(key)


class Methods(MethodsBase):
    """What classic arrays and their tracers have in common."""

    __slots__ = ()
    __array_priority__ = 1000.0  # NumPy then leaves mixed arithmetic to us.
    __hash__ = object.__hash__
    stype = "default"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    __add__, __radd__, __iadd__ = _arithmetic("broadcast_add", "_plus_scalar")
    __sub__, __rsub__, __isub__ = _arithmetic("broadcast_sub", "_rminus_scalar")
    __mul__, __rmul__, __imul__ = _arithmetic("broadcast_mul", "_mul_scalar")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("broadcast_div", "_rdiv_scalar")
    __mod__, __rmod__, __imod__ = _arithmetic("broadcast_mod", "_rmod_scalar")
    __pow__, __rpow__ = REGISTRY["broadcast_power"], REGISTRY["_rpower_scalar"]
    __lt__, __le__ = REGISTRY["broadcast_lesser"], REGISTRY["broadcast_lesser_equal"]
    __gt__, __ge__ = REGISTRY["broadcast_greater"], REGISTRY["broadcast_greater_equal"]
    __eq__, __ne__ = equality("broadcast_equal"), equality("broadcast_not_equal")
    __neg__, __abs__, __pos__ = REGISTRY["negative"], REGISTRY["abs"], _copy

    expand_dims, flatten, squeeze = map(_optional_view, ("expand_dims", "flatten", "squeeze"))

    def __getitem__(self, key: Any) -> Any:
        if type(key) in _SIMPLE_KEYS or (type(key) is tuple and _SIMPLE_KEYS.issuperset(map(type, key))):
            return _getitem(self, key)
        return _getitem(self, _without_masks(_index_items(key, self), self))

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(value) is not float and type(value) is not int:
            value = _operand(
                value, self, self._dtype.numpy if not isinstance(value, (Array, Tracer)) else None
            )
        if type(key) in _SIMPLE_KEYS or (type(key) is tuple and _SIMPLE_KEYS.issuperset(map(type, key))):
            return _setitem(self, key, value)
        items = _index_items(key, self)
        *before, last = items or [None]
        if _is_mask(last) and all(isinstance(x, slice) and x == slice(None) for x in before):
            # One value for all that a mask selects needs no count of them.
            rank = numpy.ndim(value) if isinstance(value, list) else getattr(value, "ndim", 0)
            if rank <= self.ndim - len(before) - last.ndim:
                return REGISTRY["_fill_where"](self, last, value, len(before))
        return _setitem(self, _without_masks(items, self), value)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("an array of no dimensions has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    @property
    def dtype(self) -> Any:
        """The element type, as a NumPy scalar type such as `numpy.float32`."""
        return self._dtype.numpy.type

    @property
    def ctx(self) -> Context:
        """The device that holds the array."""
        return self.context

    device = ctx

    @property
    def T(self) -> Any:
        """A copy with the axes reversed; the array itself if it has fewer than two."""
        return self if self.ndim < 2 else self.transpose()

    def reshape(self, *sizes: Any, shape: Any = None, reverse: bool = False, name: str | None = None) -> Any:
        """A view of the same memory in another shape, which may hold the codes of `nd.reshape`."""
        if bool(sizes) == (shape is not None):
            raise ValueError("expected the shape once: as sizes, as a tuple, or by the keyword `shape`")
        return _reshape_view(self, packed(sizes or (shape,)), reverse, **({"name": name} if name else {}))

    def transpose(self, *order: Any, axes: Any = None, **common: Any) -> Any:
        """A copy with the axes reordered; by default, reversed."""
        return REGISTRY["transpose"](self, packed(order or (axes,)), **common)

    def split_v2(self, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Any:
        """Splits an axis into a number of equal parts, or at a list of positions."""
        if isinstance(indices_or_sections, (tuple, list)):
            return REGISTRY["_split_v2"](self, (0, *indices_or_sections), axis, squeeze_axis)
        return REGISTRY["_split_v2"](self, (), axis, squeeze_axis, indices_or_sections)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        """The elements in another dtype. Without `copy`, the array itself if it has that dtype."""
        target = DType.of(dtype)
        return self if not copy and target is self._dtype else _cast(self, target.name)

    def copy(self, order: str = "C") -> Any:
        """A copy on the same device."""
        if order != "C":
            raise ValueError(f"expected the order 'C', but got {order!r}; arrays are row-major")
        if not (current_tracing() or self._is_sparse) and is_staging(self._device):
            return self._moved(self._device)
        return _copy(self)

    def detach(self) -> Any:
        """The same values, cut off from what was recorded."""
        result = _detached(self)
        if isinstance(result, Tracer) and result._tracing is not None:
            result._become_twin(result._tracing.tracer(self))  # type: ignore[arg-type]
        return result

    def copyto(self, other: Any) -> Any:
        """Copies into an array of the same shape, or to a new one on a device, and returns that."""
        if isinstance(other, Context):
            return self.copy() if other == self.context else self.as_in_context(other)
        if not isinstance(other, Methods):
            raise TypeError(f"expected an array or a device to copy to, but got {type(other).__name__}")
        if other.shape != self.shape and not other.size == self.size == 1:
            raise ShapeError(f"cannot copy an array of shape {self.shape} into one of shape {other.shape}")
        other[...] = self
        return other

    def as_in_context(self, context: Context) -> Any:
        """The array itself if it is on this device, and otherwise a copy there."""
        return self if context == self.context else _copy(self, ctx=context)

    def as_in_ctx(self, ctx: Context) -> Any:
        """`as_in_context`."""
        return self.as_in_context(ctx)

    def to_device(self, device: Context) -> Any:
        """`as_in_context`."""
        return self.as_in_context(device)

    def slice_assign(self, rhs: Any, begin: Any, end: Any, step: Any = None) -> Any:
        """Writes an array where `slice` would read, and returns the array itself."""
        return REGISTRY["_slice_assign"](self, rhs, begin, end, step, out=self)

    def slice_assign_scalar(self, value: float, begin: Any, end: Any, step: Any = None) -> Any:
        """Writes a number where `slice` would read, and returns the array itself."""
        return REGISTRY["_slice_assign_scalar"](self, value, begin, end, step, out=self)

    def tostype(self, stype: str) -> Any:
        """A copy in the storage type "default", "row_sparse" or "csr". In a trace, all are dense."""
        return self.copy() if stype == "default" else REGISTRY["cast_storage"](self, stype)

    def wait_to_read(self) -> None:
        """Returns once the array has been computed."""


# The operators that are also methods, with the array as their first argument.
_OPERATORS = """
    abs arccos arccosh arcsin arcsinh arctan arctanh argmax argmax_channel argmin argsort broadcast_axes
    broadcast_like broadcast_to cbrt ceil clip cos cosh degrees depth_to_space diag exp expm1 fix flip floor
    log log10 log1p log2 log_softmax max mean min nanprod nansum norm one_hot ones_like pad pick prod
    radians rcbrt reciprocal relu repeat reshape_like rint round rsqrt shape_array sigmoid sign sin sinh
    size_array slice slice_axis slice_like softmax softmin sort space_to_depth split sqrt square sum
    swapaxes take tan tanh tile topk trunc zeros_like
"""
for _name in _OPERATORS.split():
    setattr(Methods, _name, REGISTRY[_name])
