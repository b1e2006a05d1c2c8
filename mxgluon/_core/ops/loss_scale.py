"""The loss scale of mixed precision, for the loss heads.

A head ignores the gradient that reaches it, and with that the scale. So the scaled loss notes its scale as
backward passes it, and the heads, which come later, ask for that while they run.
"""

from __future__ import annotations

import dis
import threading
from collections.abc import Callable
from typing import Any

import numpy

from ... import _native
from .. import primitives as p
from ..engine import CachedFunction, Op, leaves
from ..graph import Type, Value


class _Backward(threading.local):
    scale = 1.0


_backward = _Backward()
# Asking calls back into Python, so only the programs of a process that scales its losses do it.
is_used = False


def start_using() -> None:
    global is_used
    if not is_used:
        is_used = True
        CachedFunction.invalidate_all("loss scaling was switched on")


def during_backward() -> _native.Swap:
    """A scope for one backward, with which the scale that it meets ends."""
    return _native.Swap(_backward, scale=_backward.scale)


def current() -> float:
    return _backward.scale


def announcing(loss: Any, scale: float) -> Any:
    """`loss`, which has been multiplied by `scale`, and tells that to the heads behind it."""

    def backward(head: Any) -> list[Any]:
        _backward.scale = scale
        return [head]

    if not loss._requires_grad:
        return loss
    result = loss._alias(type(loss), True)
    _native.record_function(backward, [loss._on_tape], [result._on_tape])
    return result


def scaled(slope: Value, ignored: Value) -> Value:
    """A head's gradient times the scale. Reading the `ignored` gradient keeps the question in backward."""
    if not is_used or not slope.dtype.is_float:
        return slope
    dtype = slope.dtype.wide
    token = p.stop_gradient(p.reduce(ignored, "sum"))
    (scale,) = p.host_call(lambda _: [numpy.asarray(current(), dtype.numpy)], [token], [Type((), dtype)])
    return p.cast(p.wide(slope) * p.stop_gradient(scale), slope.dtype)


scaled_array = Op(scaled, "loss_scale")


def ignores_arguments(method: Callable[..., Any], positions: slice) -> bool:
    """Whether a user's `backward` never reads these of its arguments after `self`, and so is a head's."""
    code = getattr(method, "__code__", None)
    if code is None or not hasattr(method, "__self__"):
        return False
    has_rest = bool(code.co_flags & 0x04)  # `*args`, whose name follows those of the keywords
    named = code.co_varnames[1 : code.co_argcount][positions]
    rest = code.co_varnames[code.co_argcount + code.co_kwonlyargcount :][:has_rest]
    read = leaves([x.argval for x in dis.get_instructions(code) if "LOAD_FAST" in x.opname])
    return {*named, *rest}.isdisjoint([*read, *code.co_cellvars])
