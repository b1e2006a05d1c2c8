"""Operators written in Python, on arrays. `nd.Custom(*inputs, op_type=name, **settings)` runs one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ._core.ops import custom as _custom

__all__ = ["CustomOp", "CustomOpProp", "get_all_registered_operators", "register"]


class CustomOp:
    """The computation of a custom operator. Its methods get arrays on the CPU, and write their results.

    Each call has an instance of its own, so `forward` may leave things on it for `backward`.
    """

    def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
        """Fills `out_data`, with `assign`. It may also change `aux`."""

    def backward(self, req: Any, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any, aux: Any) -> None:
        """Fills `in_grad`, with `assign`."""

    def assign(self, dst: Any, req: str, src: Any) -> None:
        """Stores `src` in `dst` as `req` asks."""
        if req != "null":
            dst[...] = dst + src if req == "add" else src


class CustomOpProp:
    """Describes a custom operator. It is made from the call's settings, each as text."""

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def list_arguments(self) -> list[str]:
        """The names of the inputs."""
        return ["data"]

    def list_outputs(self) -> list[str]:
        """The names of the outputs."""
        return ["output"]

    def list_auxiliary_states(self) -> list[str]:
        """The names of the further inputs that `forward` may change."""
        return []

    def infer_shape(self, in_shape: Any) -> Any:
        """The shapes of the inputs, outputs and auxiliary states.

        By default outputs are like the first input.
        """
        return in_shape, [in_shape[0]] * len(self.list_outputs()), []

    def infer_type(self, in_type: Any) -> Any:
        """`infer_shape`, for dtypes."""
        return (
            in_type,
            [in_type[0]] * len(self.list_outputs()),
            [in_type[0]] * len(self.list_auxiliary_states()),
        )

    def create_operator(self, ctx: Any, in_shapes: Any, in_dtypes: Any) -> CustomOp:
        """The computation, for inputs like these."""
        return CustomOp()


def register(reg_name: str) -> Callable[[type[CustomOpProp]], type[CustomOpProp]]:
    """A decorator for a `CustomOpProp`, which makes it the `op_type` of this name."""

    def decorate(properties: type[CustomOpProp]) -> type[CustomOpProp]:
        _custom.PROPERTIES[reg_name] = properties
        _custom.Custom.clear()
        return properties

    return decorate


def get_all_registered_operators() -> list[str]:
    """The names that `register` was given."""
    return list(_custom.PROPERTIES)
