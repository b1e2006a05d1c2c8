"""The table of supported operators."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ....errors import DTypeError
from ....graph import DType, dtype

MICROSOFT = "com.microsoft."  # starts the names of ONNX Runtime's own operators
NEWEST_OPSET = 29  # A later one may give an operator another meaning.
# By the numbers of TensorProto.DataType.
DTYPES = {
    1: dtype.float32,
    2: dtype.uint8,
    3: dtype.int8,
    6: dtype.int32,
    7: dtype.int64,
    9: dtype.boolean,
    10: dtype.float16,
    11: dtype.float64,
    16: dtype.bfloat16,
}


class Rule(NamedTuple):
    function: Callable[..., Any]
    parameters: frozenset[str]
    settings: Sequence[int]

    @property
    def attributes(self) -> frozenset[str]:
        # `consumed_inputs`, of the first opsets, is a hint about memory.
        return self.parameters - {"opset", "outputs", "run"} | {"consumed_inputs"}


# None stands for an operator that is read through ONNX's own definition of it in simpler ones.
OPERATORS: dict[str, Rule | None] = dict.fromkeys(
    """
    AffineGrid BlackmanWindow CenterCropPad HammingWindow HannWindow
    NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss
    """.split()
)


def _parameters(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters) | getattr(function, "passed_on", frozenset())


def with_attributes_of(other: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Marks a rule whose `**attributes` are those that `other` takes."""

    def mark(function: Any) -> Any:
        function.passed_on = _parameters(other)
        return function

    return mark


def function_of(op: str) -> Callable[..., Any]:
    """The rule of an operator that has one."""
    found = OPERATORS[op]
    assert found is not None
    return found.function


def rule(*names: str, settings: Sequence[int] = ()) -> Callable[[Callable[..., Any]], Any]:
    """Registers a function from a node's inputs, None where omitted, and its attributes, to its outputs.

    One parameter serves for what older opsets give as an attribute and newer ones as an input. The function
    may also ask for `opset`, for the number of `outputs`, and for `run`, which replays a subgraph.
    `settings` are the positions of the inputs that are not to be learnt, although they may be floats.
    Where the function gives None, ONNX's own definition serves.
    """

    def register(function: Callable[..., Any]) -> Any:
        made = Rule(function, _parameters(function), settings)
        OPERATORS.update(dict.fromkeys(names, made))
        return function

    return register


def element_type(code: int) -> DType:
    if code not in DTYPES:
        raise DTypeError(f"expected one of the dtypes {list(DTYPES.values())}, but got ONNX's type {code}")
    return DTYPES[code]
