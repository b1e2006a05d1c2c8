"""Gives many parameters their values, all or none, without a second copy of a file's arrays."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..._core.engine.context import Contexts, native_device
from ..._core.formats.files.stored import Stored
from ..._core.graph import DType
from .narrow import NarrowParameter

if TYPE_CHECKING:
    from .parameter import Parameter


def load_values(values: Mapping[Parameter, Any], ctx: Contexts, cast_dtype: bool, dtype_source: str) -> None:
    """Whatever can fail comes first: the checks, new storage, and reading every byte once.

    A parameter that has storage keeps it, since trainers and views refer to it. Its array is read a second
    time, straight into it.
    """
    for parameter, value in values.items():
        parameter._check_load(value, ctx, cast_dtype, dtype_source)
    keeps_saved = cast_dtype and dtype_source == "saved"
    storage: dict[Parameter, list[Any]] = {}
    for parameter, value in values.items():
        if (
            isinstance(value, Stored)
            and parameter._data is None
            and not isinstance(parameter, NarrowParameter)
        ):
            dtype = DType.of(value.dtype if keeps_saved else parameter._dtype)
            first, *others = parameter._placement(ctx)
            array = value.to_array(parameter._kind(), first, dtype)
            storage[parameter] = [array, *(array._moved(native_device(other)) for other in others)]
        elif isinstance(value, Stored):
            collections.deque(value.pieces(), maxlen=0)

    pending = collections.deque(values.items())

    def commit() -> None:
        while pending:
            parameter, value = pending[0]
            if keeps_saved:
                parameter.cast(DType.of(value.dtype) if isinstance(value, Stored) else value.dtype)
            if parameter in storage:
                parameter._bind(storage[parameter])
                parameter._shape = value.shape
            else:
                parameter._load_init(value, ctx, cast_dtype)
            pending.popleft()

    try:
        commit()
    except KeyboardInterrupt:  # The old values are partly gone, so only the new ones can be whole.
        commit()
        raise
