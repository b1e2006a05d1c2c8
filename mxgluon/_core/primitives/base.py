"""What a primitive is."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ..errors import AxisError, DTypeError, ShapeError
from ..graph import DType, Node, Shape, Size, Type, Value, example, known, same

PRIMITIVES: dict[str, Primitive] = {}
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Primitive:
    """An operation that transforms, back ends and ONNX know. Calling it adds a node.

    `infer(*inputs, **attrs)` checks the inputs, and gives a `Type` or a list of them.

    `gradient(g, y, *inputs, **attrs)` gives one gradient, or None, for each input. `y` is the output and `g`
    its gradient; with several outputs both are tuples, and `g` holds None for outputs that have none.
    Gradients that nobody needs are dead code, and cost nothing.

    A *composite* also has `definition(*inputs, **attrs)`, in simpler primitives. It stands in wherever a back
    end has no kernel, ONNX has no operator, or no gradient is given.
    """

    def __init__(self, name: str, infer: Callable[..., Any], *, elementwise: bool = False) -> None:
        self.name, self.infer, self.elementwise = name, infer, elementwise
        self.gradient: Callable[..., Any] | None = None
        self.definition: Callable[..., Any] | None = None
        self.is_linear_in_head = True  # False where `gradient` runs users' rules, which may ignore `g`
        # If so, `gradient` takes a `Flagged` for each output and which inputs vary, in place of `g` and `y`.
        self.has_bodies = False
        # Is offered each call first, and may give a value to use in its place.
        self.respelled: Callable[..., Value | None] | None = None
        PRIMITIVES[name] = self

    def __call__(self, *inputs: Value, **attrs: Any) -> Any:
        if self.respelled is not None and (y := self.respelled(*inputs, **attrs)) is not None:
            return y
        types = self.infer(*inputs, **attrs)
        if isinstance(types, list):
            return Node(self, inputs, attrs, types).outputs
        return Node(self, inputs, attrs, (types,)).outputs[0]

    def define_gradient(self, rule: _Function) -> _Function:
        self.gradient = rule
        return rule

    def define(self, definition: _Function) -> _Function:
        self.definition = definition
        return definition

    def __repr__(self) -> str:
        return self.name


def primitive(infer: Callable[..., Any]) -> Primitive:
    """Makes a primitive from its type rule.

    A name ending in `_p` leaves the plain one to a friendlier function.
    """
    return Primitive(infer.__name__.removesuffix("_p"), infer)


def like_first(x: Value, *inputs: Value, **attrs: Any) -> Type:
    """The type rule of a result that is like the first input."""
    return x.type


def axis_index(axis: Any, rank: int) -> int:
    """`axis` counted from the front."""
    axis = operator.index(axis)
    if not -rank <= axis < rank:
        raise AxisError(f"axis {axis} is out of range for an array of {rank} dimensions")
    return axis % rank


def common_dtype(*values: Value) -> DType:
    """The dtype of values that must all have the same."""
    dtype = values[0].dtype
    for value in values:
        if value.dtype is not dtype:
            raise DTypeError(f"expected operands of one dtype, but got {dtype} and {value.dtype}")
    return dtype


def float_dtype(*values: Value) -> DType:
    """`common_dtype`, which must be a floating-point one."""
    dtype = common_dtype(*values)
    if not dtype.is_float:
        raise DTypeError(f"expected floating-point data, but got {dtype}")
    return dtype


def _is_open(size: Size) -> bool:
    return getattr(size, "op", None) == "open"


def broadcast_shapes(*shapes: Sequence[Size]) -> Shape:
    """NumPy's rule, with no more guards than it needs."""
    longest = max(shapes, key=len)
    result = list(longest)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            have = result[axis]
            if size is have or same(size, 1):
                continue
            if same(have, 1):
                result[axis] = size
            elif (example(size) == example(have) or _is_open(size) or _is_open(have)) and size == have:
                result[axis] = known(have) if type(size) is not int else size
            elif example(have) == 1 and have == 1:
                result[axis] = size
            elif size != 1:
                raise ShapeError(f"the shapes {' and '.join(str(tuple(s)) for s in shapes)} do not broadcast")
    return tuple(result)
