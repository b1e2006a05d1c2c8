"""Blocks that hold other blocks, or a function."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from ... import ndarray
from ..._core.engine import REGISTRY
from ..block import Block, HybridBlock

__all__ = [
    "Concatenate",
    "HybridConcatenate",
    "HybridLambda",
    "HybridSequential",
    "Identity",
    "Lambda",
    "Sequential",
]


class _Sequence(Block):
    @property
    def _child_list(self) -> list[Block]:
        return list(self._children.values())

    def add(self, *blocks: Block) -> None:
        """Appends blocks to the container.

        Args:
            *blocks: The blocks, in the order in which they run.
        """
        for block in blocks:
            self.register_child(block)

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[Block]:
        return iter(self._child_list)

    def __getitem__(self, key: int | slice) -> Any:
        """A block or, for a slice, a container of the same blocks."""
        if not isinstance(key, slice):
            return self._child_list[key]
        part = self._empty_copy()
        part.add(*self._child_list[key])
        return part

    def _empty_copy(self) -> Any:
        return type(self)(prefix=self._prefix)

    def _call_in_order(self, x: Any, others: Any) -> Any:
        for block in self._children.values():
            x = block(x, *others)
            others = ()
        return x


class Sequential(_Sequence):
    """Runs blocks in order, each on the result of the one before.

    Use it when a block is not hybrid. Otherwise `HybridSequential` is faster. It has `add`, `len`, indexing
    and iteration. Further arguments of a call go to the first block only.

    Args:
        prefix: The start of the parameters' names. See `Block`.
        params: Parameters to share. See `Block`.
    """

    def forward(self, x: Any, *args: Any) -> Any:
        return self._call_in_order(x, args)

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        if active and len(self) and all(isinstance(block, HybridBlock) for block in self):
            warnings.warn(
                f"all layers of {self.name} are hybrid, so a HybridSequential would run them as one program",
                stacklevel=2,
            )
        super().hybridize(active, **kwargs)


class HybridSequential(_Sequence, HybridBlock):
    """Runs hybrid blocks in order, each on the result of the one before.

    Once hybridized, they run as one program. It has `add`, `len`, indexing and iteration. Further arguments
    of a call go to the first block only.

    Args:
        prefix: The start of the parameters' names. See `Block`.
        params: Parameters to share. See `Block`.

    Example:
        >>> net = nn.HybridSequential()
        >>> net.add(nn.Dense(16, activation="relu"), nn.Dense(2))
        >>> net.initialize()
        >>> net.hybridize()
        >>> net(np.ones((4, 3))).shape, net[:1](np.ones((4, 3))).shape
        ((4, 2), (4, 16))
    """

    def hybrid_forward(self, F: Any, x: Any, *args: Any) -> Any:
        return self._call_in_order(x, args)


class _SideBySide(_Sequence):
    def __init__(self, axis: int = -1, prefix: str | None = None, params: Any = None) -> None:
        super().__init__(prefix, params)
        self.axis = axis

    def _empty_copy(self) -> Any:
        return type(self)(self.axis, prefix=self._prefix)


class Concatenate(_SideBySide, Sequential):
    """Gives the same input to each block that was added, and concatenates their results.

    Args:
        axis: The axis along which the results are joined. Their other sizes must agree.
        prefix: The start of the parameters' names. See `Block`.
        params: Parameters to share. See `Block`.
    """

    def forward(self, x: Any, *args: Any) -> Any:
        return REGISTRY["concat"](*(block(x, *args) for block in self), dim=self.axis)


class HybridConcatenate(_SideBySide, HybridSequential):
    """Gives the same input to each hybrid block that was added, and concatenates their results.

    Args:
        axis: The axis along which the results are joined. Their other sizes must agree.
        prefix: The start of the parameters' names. See `Block`.
        params: Parameters to share. See `Block`.
    """

    def hybrid_forward(self, F: Any, x: Any, *args: Any) -> Any:
        return F.concat(*(block(x, *args) for block in self), dim=self.axis)


class Identity(HybridBlock):
    """Returns its input. It can stand where a layer is optional.

    Args:
        prefix: The start of the parameters' names. See `Block`.
        params: Parameters to share. See `Block`.
    """

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x


def _checked(function: Any) -> Any:
    if not (hasattr(ndarray, function) if isinstance(function, str) else callable(function)):
        raise ValueError(f"expected a function or the name of an operator, but got {function!r}")
    return function


def _takes_operators(function: Callable[..., Any], inputs: int) -> bool:
    parameters = list(inspect.signature(function).parameters.values())
    required = [x for x in parameters if x.default is x.empty and x.kind <= x.POSITIONAL_OR_KEYWORD]
    return len(required) > inputs or (len(parameters) > 1 and parameters[0].name == "F")


class Lambda(Block):
    """Makes a block from a function.

    Args:
        function: A function of arrays, or the name of an operator in `nd`.
        prefix: The start of the parameters' names. See `Block`.
    """

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix)
        self._function = _checked(function)

    def forward(self, *args: Any) -> Any:
        function = self._function
        return (getattr(ndarray, function) if isinstance(function, str) else function)(*args)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({getattr(self._function, '__name__', self._function)})"


class HybridLambda(HybridBlock):
    """Makes a hybrid block from a function.

    Args:
        function: A function `(x, ...)` or `(F, x, ...)`, or the name of an operator. It is given `F` if its
            first parameter has that name, or if it needs more arguments than the inputs.
        prefix: The start of the parameters' names. See `Block`.

    Example:
        >>> nn.HybridLambda(lambda x: 2 * x)(np.ones(2)).tolist()
        [2.0, 2.0]
    """

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix)
        self._function = _checked(function)

    def hybrid_forward(self, F: Any, *args: Any) -> Any:
        function = self._function
        if isinstance(function, str):
            return getattr(F, function)(*args)
        return function(F, *args) if _takes_operators(function, len(args)) else function(*args)

    __repr__ = Lambda.__repr__
