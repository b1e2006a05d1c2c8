"""The oldest kind of custom operator, as a `CustomOp`."""

from __future__ import annotations

import itertools
from typing import Any

from .. import symbol
from ._classes import CustomOp, CustomOpProp, register

_numbers = itertools.count()


class _OnNumpy(CustomOp):
    def __init__(self, operator: NumpyOp) -> None:
        self.operator = operator

    def _call(self, method: Any, req: Any, **groups: Any) -> None:
        """The last group is the one that `method` fills."""
        copies = {name: [x.asnumpy() for x in arrays] for name, arrays in groups.items()}
        method(**copies)
        for target, request, result in zip([*groups.values()][-1], req, [*copies.values()][-1]):
            self.assign(target, request, result)

    def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
        self._call(self.operator.forward, req, in_data=in_data, out_data=out_data)

    def backward(self, req: Any, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any, aux: Any) -> None:
        self._call(
            self.operator.backward,
            req,
            out_grad=out_grad,
            in_data=in_data,
            out_data=out_data,
            in_grad=in_grad,
        )


class NumpyOp(CustomOpProp):
    """An operator of symbols whose methods fill NumPy arrays. Calling an instance adds it to a graph.

    A file of that graph cannot be loaded by another process. New code should use `CustomOp`.
    """

    def forward(self, in_data: Any, out_data: Any) -> None:
        """Fills `out_data`, by default with the first input."""
        out_data[0][:] = in_data[0]

    def backward(self, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any) -> None:
        """Fills `in_grad`, by default the first one with ones."""
        in_grad[0][:] = 1

    def need_top_grad(self) -> bool:
        """Whether `backward` reads `out_grad`."""
        return self.need_top_grad_

    def create_operator(self, ctx: Any, in_shapes: Any, in_dtypes: Any) -> CustomOp:
        """A `CustomOp` that calls this instance."""
        return _OnNumpy(self)

    def get_symbol(self, *args: Any, **kwargs: Any) -> Any:
        """The operator's result for these symbols."""
        op_type, describe = f"{type(self).__name__}_{next(_numbers)}", lambda: self
        register(op_type)(describe)  # type: ignore[arg-type]
        return symbol.Custom(*args, op_type=op_type, **kwargs)

    __call__ = get_symbol
