"""A float32 matrix that is stored in bfloat16, int8 or int4, as `primitives/narrow_weights.py` lays out."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NoReturn

import numpy

from ... import symbol
from ..._core import primitives as p
from ..._core.engine import REGISTRY, Array, Context, Tracer, to_numpy
from ..._core.engine.context import Contexts
from ..._core.engine.tracing.tracer import FLAVOURS
from ..._core.errors import ParameterError
from ..._core.formats.files.stored import Stored
from ..._core.graph import DType
from ..._core.graph.dtype import bfloat16, float32, int8, uint8
from .._watching import call
from .parameter import Parameter

_READ_ONLY = "a narrow weight's data() is a copy, so a write to it would be lost; use set_data"
FORMATS = {"bfloat16": bfloat16, "int8": int8, "int4": uint8}
_SMALL_SHARE = 1 / 16  # of all weights
_AT_ONCE = 2**15  # How many weights are packed together: the search passes over them often, in the cache.
# What the largest weight of an int4 group is tried as. -8 is the lowest code, so those beyond it are clipped.
_TRIED_EXTREMES = -8.0, -7.0, -7.5, -8.5, -9.0, 7.0


def _in_16_bits(scales: Any) -> Any:
    """The nearest numbers that bfloat16, the type of stored scales, has."""
    bits = numpy.asarray(scales, "float32").view("uint32")
    return ((bits + 0x8000) & 0xFFFF0000).view("float32")


def _dots(a: Any, b: Any) -> Any:
    return numpy.einsum("ij,ij->j", a, b)


def _codes(groups: Any, scales: Any, lowest: int, highest: int) -> Any:
    codes = groups / numpy.where(scales == 0, 1, scales)
    return numpy.clip(numpy.rint(codes, out=codes), lowest, highest, out=codes)


def _int4_codes(groups: Any) -> tuple[Any, Any]:
    """For each column, the codes that fit it best among a few roundings, and their scale."""
    low, high = groups.min(axis=0), groups.max(axis=0)
    extreme = numpy.where(high > -low, high, low)
    shares = groups / numpy.where(extreme == 0, 1, extreme)
    best, most = numpy.zeros_like(extreme), numpy.zeros_like(extreme)
    for tried in _TRIED_EXTREMES:
        codes = numpy.clip(numpy.rint(shares * tried), -8, 7)
        overlap = _dots(codes, shares)
        scale = overlap / numpy.maximum(_dots(codes, codes), 1)
        best, most = numpy.where(scale * overlap > most, scale, best), numpy.maximum(scale * overlap, most)
    codes = _codes(shares, best, -8, 7)
    # The scale of least squared error shrinks the weights, which adds up over layers. This one does not.
    overlap = _dots(codes, shares)
    return codes, extreme * _dots(shares, shares) / numpy.where(overlap == 0, 1, overlap)


def _packed_rows(rows: Any, dtype: DType) -> list[Any]:
    if dtype is bfloat16:
        return [rows]
    padded = numpy.pad(rows, ((0, 0), (0, -rows.shape[1] % p.WEIGHT_GROUP)))
    groups = padded.reshape(-1, p.WEIGHT_GROUP).T.copy()  # NumPy is quick along the last axis.
    if dtype is int8:  # The margin makes up for a scale that is rounded down.
        scales = _in_16_bits(abs(groups).max(axis=0) * (1.004 / 127))
        codes = _codes(groups, scales, -127, 127).T.reshape(padded.shape)
    else:
        codes, scales = _int4_codes(groups)
        nibbles, scales = codes + 8, _in_16_bits(scales)
        codes = (nibbles[::2] + 16 * nibbles[1::2]).T.reshape(len(rows), -1)
    return [codes, scales.reshape(len(rows), -1)]


def _pack(name: str, matrix: Any, dtype: DType, by_columns: bool) -> list[Any]:
    """The codes and the scales of a matrix of any float type, with no float32 copy of it all."""
    rows: Any = matrix if isinstance(matrix, Stored) and not by_columns else to_numpy(matrix)
    rows = rows.T if by_columns else rows
    units, depth = rows.shape
    sizes = p.packed_sizes(dtype, depth)
    parts = [numpy.empty((units, size), kind.numpy) for size, kind in zip(sizes, (dtype, bfloat16))]
    step = max(_AT_ONCE // depth, 1)
    for start in range(0, units, step):
        some = numpy.asarray(rows[start : start + step], "float32")
        if not numpy.isfinite(some).all():
            raise ParameterError(f"expected finite weights, but {name} has NaN or infinity")
        for part, packed in zip(parts, _packed_rows(some, dtype)):
            part[start : start + step] = packed[:, : part.shape[1]]
    return parts


@functools.cache
def read_only(numpy_style: bool, refusal: str) -> type:
    """A kind of array that refuses writes in these words."""
    kind = FLAVOURS[numpy_style][0]

    def refuse(*args: Any) -> NoReturn:
        raise ParameterError(refusal)

    writes = dict.fromkeys(["__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"], refuse)
    return type(kind.__name__, (kind,), {"__slots__": (), "__module__": kind.__module__, **writes})


class _Scales(Parameter):
    """They get their values with the codes, and never from an initializer."""

    def initialize(self, *args: Any, **kwargs: Any) -> None:
        pass

    def cast(self, dtype: Any) -> None:
        pass


class NarrowParameter(Parameter):
    """A parameter that computes as a float32 matrix, and does not train.

    `shape`, `dtype`, `data()` and `var()` are the matrix's. Its arrays, which files hold, are the codes, and
    `scales` is a parameter beside it. `set_data` and loading take either the codes or a float matrix.
    """

    scales: Parameter | None
    _by_columns: bool  # whether the matrix is (depth, units), and so stored transposed
    _full_shape: Any

    def _take_format(self, dtype: DType, by_columns: bool) -> None:
        """Completes a `Parameter` whose class has just become this one."""
        self._full_shape, self._by_columns, self.grad_req = self._shape, by_columns, "null"
        self._dtype, self._differentiable, self._var = dtype.numpy, False, None
        units, depth = self._stored_order(self._full_shape)
        self._shape, *others = ((units, size) for size in p.packed_sizes(dtype, depth))
        name = f"{self.name}_scale"
        self.scales = (
            _Scales(name, "null", others[0], bfloat16.numpy, differentiable=False) if others else None
        )

    def _stored_order(self, shape: Sequence[int]) -> Sequence[int]:
        return shape[::-1] if self._by_columns else shape

    @property
    def shape(self) -> Any:
        return self._full_shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        if len(shape) != 2 or any(size not in (own, 0, -1) for size, own in zip(shape, self._full_shape)):
            raise ParameterError(f"the parameter {self.name} has the shape {self.shape}, but got {shape}")

    @property
    def dtype(self) -> Any:
        return numpy.float32

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self.cast(dtype)

    def cast(self, dtype: Any) -> None:
        if DType.of(dtype) not in (float32, DType.of(self._dtype)):
            raise ParameterError(f"cannot cast {self.name} to {DType.of(dtype)}: it is stored narrow")

    def __repr__(self) -> str:
        stored = next(name for name, dtype in FORMATS.items() if dtype is DType.of(self._dtype))
        return f"Parameter {self.name} (shape={self.shape}, stored as {stored})"

    def _unpacked(self, codes: Any, scales: Any) -> Any:
        depth = self._stored_order(self._full_shape)[1]
        rows = REGISTRY["_contrib_unpack_weight"](codes, scales, depth=depth)
        return REGISTRY["transpose"](rows) if self._by_columns else rows

    def data(self, ctx: Context | None = None, *, device: Context | None = None) -> Any:
        """A float32 copy, to read. In a hybridized block, products and look-ups read the codes instead."""
        if call.on_symbols:
            return self.var()
        codes = super().data(device or ctx)
        matrix = self._unpacked(codes, self.scales and self.scales.data(codes.context))
        if isinstance(matrix, Tracer):
            matrix._tracing.read_only[matrix._family] = _READ_ONLY
            return matrix
        return matrix._alias(read_only(matrix._numpy, _READ_ONLY), True)

    def list_data(self) -> list[Any]:
        return [self.data(context) for context in self.list_ctx()]

    def var(self) -> Any:
        return self._unpacked(self.codes_var(), self.scales and self.scales.var())

    def codes_var(self) -> Any:
        """The variable that stands for the codes."""
        if self._var is None:
            self._var = symbol.var(self.name, shape=self._shape, dtype=self._dtype)
        return super().var()

    def _store_parts(self, parts: Sequence[Any], contexts: Sequence[Context]) -> None:
        for parameter, values in zip((self, self.scales), parts):
            assert parameter is not None
            parameter._store(values, contexts, self._data[0] if self._data else None)

    def _are_codes(self, data: Any) -> bool:
        return data.shape == self._shape and DType.of(data.dtype) is DType.of(self._dtype)

    def _pack(self, data: Any) -> list[Any]:
        return _pack(self.name, data, DType.of(self._dtype), self._by_columns)

    def set_data(self, data: Any) -> None:
        """Overwrites the value on every device, rounding it to the format."""
        if isinstance(data, Tracer):
            raise ParameterError(f"a hybridized block cannot write to {self.name}, which is stored narrow")
        data = data if isinstance(data, (Array, Stored)) else numpy.asarray(data)
        self._load_init(data, self.list_ctx())

    def _check_load(self, data: Any, ctx: Contexts, cast_dtype: bool, dtype_source: str) -> None:
        is_matrix = data.shape == self._full_shape and DType.of(data.dtype).is_float
        if not (is_matrix or self._are_codes(data)):
            raise ParameterError(
                f"expected floats {self.shape} or {DType.of(self._dtype)} codes {self._shape} for "
                f"{self.name}, but got {data.dtype} {data.shape}"
            )

    def _load_init(
        self, data: Any, ctx: Contexts = None, cast_dtype: bool = False, dtype_source: str = "current"
    ) -> None:
        self._check_load(data, ctx, cast_dtype, dtype_source)
        if self._data is not None and self._are_codes(data):
            super().set_data(data)
            return
        parts = [to_numpy(data)] if self._are_codes(data) else self._pack(data)
        self._store_parts(parts, self._placement(ctx))

    def _run_initializer(self, own: Any, contexts: list[Context], default: Any) -> None:
        wide = Parameter(self.name, "null", self._full_shape)
        wide._run_initializer(own, contexts[:1], default)
        self._store_parts(self._pack(wide._reduce()), contexts)

    def reset_ctx(self, ctx: Contexts) -> None:
        super().reset_ctx(ctx)
        if self.scales is not None and self._data is not None:
            self.scales.reset_ctx(ctx)


def _needing_8_bits(weights: Collection[Parameter], tied: Collection[Parameter]) -> set[Parameter]:
    """Where int4 would cost most accuracy for the bytes: tied tables, and the smallest matrices."""
    sizes = {x: math.prod(x.shape) for x in weights}
    budget = sum(sizes.values()) * _SMALL_SHARE
    small = [size for size in set(sizes.values()) if sum(x for x in sizes.values() if x <= size) <= budget]
    return {x for x in weights if x in tied or sizes[x] in small}


def store_narrow(
    net: Any, weights: Mapping[Parameter, bool], dtype: DType, tied: Collection[Parameter] = ()
) -> None:
    """Makes parameters of `net` narrow in place. Each comes with whether it is (depth, units).

    Those that are both a table and a product's weight are `tied`; shared ones are found here. On an error
    none has changed.
    """
    tables, others = set[Parameter](), set[Parameter]()
    for _, block in net._walk_blocks():
        (tables if getattr(block, "_is_table", False) else others).update(block._reg_params.values())
    wider = _needing_8_bits(weights, {*tied, *(tables & others)}) if dtype is uint8 else ()
    formats = {x: (int8 if x in wider else dtype, by_columns) for x, by_columns in weights.items()}
    packed = {x: _pack(x.name, x._reduce(), *how) for x, how in formats.items() if x._data is not None}
    for parameter, how in formats.items():
        parameter.__class__ = NarrowParameter
        assert isinstance(parameter, NarrowParameter)
        parameter._take_format(*how)
        if parameter in packed:
            parameter._store_parts(packed.pop(parameter), parameter.list_ctx())
    for _, block in net._walk_blocks():
        if getattr(block, "_has_narrow_weight", False) and not block._active:
            block.hybridize()


def computed_scales(values: Mapping[Parameter, Any]) -> list[Parameter]:
    """The scales that need no value of their own, since their weights are given as floats."""
    return [
        x.scales
        for x, value in values.items()
        if isinstance(x, NarrowParameter) and x.scales is not None and not x._are_codes(value)
    ]


def with_scales(named: Mapping[str, Parameter]) -> dict[str, Parameter]:
    """The same parameters, and after each narrow one its scales."""
    found = {}
    for name, parameter in named.items():
        found[name] = parameter
        if isinstance(parameter, NarrowParameter) and parameter.scales is not None:
            found[f"{name}_scale"] = parameter.scales
    return found
