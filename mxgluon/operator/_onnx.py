"""What stands for a user's operator in ONNX models."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from .._core import engine as _engine
from .._core.engine.tracing.tracer import FLAVOURS
from .._core.errors import MXNetError
from .._core.graph import DType, Expression, Node, Type
from .._core.ops import custom as _custom
from .._core.ops.opaque import ONNX_RULES
from ._functions import FROM_FUNCTIONS

_Function = TypeVar("_Function", bound=Callable[..., Any])


def onnx_rule(name: str) -> Callable[[_Function], _Function]:
    """A decorator for a function that stands for a user's operator in ONNX models.

    `name` is an `op_type` of `Custom`, or the name of a library's or `mx.op`'s operator. The function gets
    the inputs, and the settings by keyword: as text, except from `mx.op`. It computes the outputs with
    existing operators and `onnx_node`.
    """
    if not isinstance(name, str):
        raise TypeError(f'expected a name, as in @onnx_rule("my_op"), but got {name!r}')
    found = _engine.REGISTRY.get(name)
    is_from_library = found and found.ports and name != "Custom"
    if not (name in _custom.PROPERTIES or name in FROM_FUNCTIONS or is_from_library):
        raise MXNetError(f"expected the name of a custom, library or mx.op operator, but got {name!r}")

    def decorate(rule: _Function) -> _Function:
        ONNX_RULES[name] = rule
        return rule

    return decorate


def onnx_node(
    op_type: str, *inputs: Any, like: Any = None, domain: str = "", version: int = 1, **attributes: Any
) -> Any:
    """Inside an `onnx_rule`: one node of the model, with numbers, text or lists of them as attributes.

    Its result has the shape and dtype of `like`: an array or a `(shape, dtype)` pair, by default the first
    input. A list of those gives a list of results. An input of None is left out. A `domain` other than ONNX's
    own is imported at `version`.
    """
    from .._core.formats.onnx.exporter.target import OnnxOp, absent_p

    tracing = _engine.current_tracing()
    if not isinstance(tracing, _engine.Tracing) or not tracing.for_onnx:
        raise MXNetError("onnx_node can only be called by an ONNX rule, during an export")
    if wrong := [x for x in inputs if not isinstance(x, (_engine.Array, _engine.Tracer, type(None)))]:
        raise TypeError(f"expected arrays as the inputs of {op_type}, but got {wrong[0]!r}")
    if like is None and (not inputs or (like := inputs[0]) is None):
        raise TypeError(f"expected `like` for {op_type}, which has no first input")
    types = [
        Type(tuple(x[0]), DType.of(x[1])) if isinstance(x, tuple) else tracing.tracer(x)._read().type
        for x in (like if isinstance(like, list) else [like])
    ]
    node = Node(
        OnnxOp(op_type, domain=(domain, version) if domain else None),
        [absent_p() if x is None else tracing.tracer(x)._read() for x in inputs],
        _engine.map_leaves(lambda x: x.fix() if isinstance(x, Expression) else x, attributes),
        types,
    )
    kind = FLAVOURS[any(x is not None and x._numpy for x in inputs[:1])][1]
    results = [kind._of(tracing, y) for y in node.outputs]
    return results if isinstance(like, list) else results[0]
