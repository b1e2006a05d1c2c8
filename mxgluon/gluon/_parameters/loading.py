"""Gives many parameters their values, all or none, without a second copy of a file's arrays."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..._core.engine import Array, Context, from_numpy, to_numpy
from ..._core.engine.array import is_sparse
from ..._core.engine.context import Contexts, native_device
from ..._core.engine.tracing.tracer import FLAVOURS
from ..._core.formats.files.stored import Stored
from ..._core.graph import DType
from .narrow import NarrowParameter

if TYPE_CHECKING:
    from .parameter import Parameter


def _new_arrays(parameter: Parameter, value: Any, dtype: DType, contexts: list[Context]) -> list[Any]:
    kind = parameter._kind() if parameter._data is None else FLAVOURS[parameter._data[0]._numpy][0]
    first, *others = contexts
    if isinstance(value, Stored):
        array = value.to_array(kind, first, dtype)
    else:
        array = from_numpy(kind, to_numpy(value).astype(dtype.numpy, copy=False), first)
    return [array, *(array._moved(native_device(other)) for other in others)]


def _prepare_to_overwrite(parameter: Parameter, value: Any) -> None:
    """Reads a stored value once, and takes the memory of weights that are kept only in packed form."""
    if isinstance(value, Stored):
        collections.deque(value.pieces(), maxlen=0)
    for array in *parameter._arrays(), value:
        if isinstance(array, Array) and not is_sparse(array):
            array._make_resident()


def load_values(values: Mapping[Parameter, Any], ctx: Contexts, cast_dtype: bool, dtype_source: str) -> None:
    """Whatever can fail comes first: the checks, new storage, and reading every byte once.

    A parameter that has storage keeps it, since trainers and views refer to it. Its array is read a second
    time, straight into it.
    """
    for parameter, value in values.items():
        parameter._check_load(value, ctx, cast_dtype, dtype_source)
    keeps_saved = cast_dtype and dtype_source == "saved"
    storage: dict[Parameter, list[Any]] = {}
    overwritten: dict[Parameter, Any] = {}
    for parameter, value in values.items():
        contexts, own = parameter._placement(ctx), DType.of(parameter._dtype)
        dtype = DType.of(value.dtype) if keeps_saved else own
        if isinstance(parameter, NarrowParameter) and not parameter._are_codes(value):
            for part, packed in zip(filter(None, (parameter, parameter.scales)), parameter._pack(value)):
                storage[part] = _new_arrays(part, packed, DType.of(part._dtype), contexts)
        elif parameter._data is None or dtype is not own:
            storage[parameter] = _new_arrays(parameter, value, dtype, contexts)
        else:
            _prepare_to_overwrite(parameter, value)
            overwritten[parameter] = value

    pending = collections.deque([*storage, *overwritten])

    def commit() -> None:
        while pending:
            parameter = pending[0]
            if parameter in overwritten:
                parameter.set_data(overwritten[parameter])
            else:
                arrays = storage[parameter]
                parameter._bind(arrays)
                parameter._shape = arrays[0]._fixed_shape
                if keeps_saved:
                    parameter.cast(arrays[0]._dtype)
            pending.popleft()

    try:
        commit()
    except KeyboardInterrupt:  # The old values are partly gone, so only the new ones can be whole.
        commit()
        raise
