"""MXNet's custom operators: classes whose methods run on arrays, in every call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._core import engine as _engine
from .._core.ops import custom as _custom


class CustomOp:
    """The computation of a custom operator. Its methods get arrays on the CPU, and write their results.

    A call has an instance to itself until its backward, so `forward` may leave things on it for `backward`.
    """

    def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
        """Fills `out_data`, with `assign`. It may also change `aux`."""

    def backward(self, req: Any, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any, aux: Any) -> None:
        """Fills `in_grad`, with `assign`. It may also change `aux`."""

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

    def infer_storage_type(self, in_stype: Any) -> Any:
        """`infer_shape`, for storage. A custom operator always gets dense arrays, so it is not consulted."""
        return (
            in_stype,
            ["default"] * len(self.list_outputs()),
            ["default"] * len(self.list_auxiliary_states()),
        )

    def infer_storage_type_backward(
        self, ograd_stype: Any, in_stype: Any, out_stype: Any, igrad_stype: Any, aux_stype: Any
    ) -> Any:
        """`infer_storage_type`, for backward."""
        groups = ograd_stype, in_stype, out_stype, igrad_stype, aux_stype
        return tuple(["default"] * len(group) for group in groups)

    def declare_backward_dependency(self, out_grad: Any, in_data: Any, out_data: Any) -> list[Any]:
        """What `backward` reads. It always gets everything, so this is not consulted."""
        return [*(out_grad if self.need_top_grad_ else ()), *in_data, *out_data]

    def create_operator(self, ctx: Any, in_shapes: Any, in_dtypes: Any) -> CustomOp:
        """The computation, for inputs like these."""
        return CustomOp()


def register(reg_name: str) -> Callable[[type[CustomOpProp]], type[CustomOpProp]]:
    """A decorator for a `CustomOpProp`, which makes it the `op_type` of this name."""
    if not isinstance(reg_name, str):
        raise TypeError(f'expected a name, as in @register("sigmoid"), but got {reg_name!r}')

    def decorate(properties: type[CustomOpProp]) -> type[CustomOpProp]:
        _custom.PROPERTIES[reg_name] = properties
        _custom.Custom.clear()
        _custom.Custom.as_numpy.clear()
        return properties

    return decorate


def get_all_registered_operators() -> list[str]:
    """The names of all operators, and then those that `register` was given."""
    return [*_engine.REGISTRY, *_custom.PROPERTIES]
