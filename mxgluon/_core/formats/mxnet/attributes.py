"""Operators' settings as the text that symbol files hold. Text is parsed, and never evaluated."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from ...engine.specification import Parameter
from ...graph import DType, Expression
from ...named import Output

_NAMES = {"true": True, "false": False, "inf": math.inf, "nan": math.nan, "Ellipsis": ...}
_LONG_SUFFIX = re.compile(r"(?<=\d)L\b")  # from Python 2
_MAX_LENGTH = 1 << 20


def _literal(node: ast.AST, inputs: Sequence[Output]) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name) if name in _NAMES:
            return _NAMES[name]
        case ast.UnaryOp(ast.USub(), operand):
            return -_literal(operand, inputs)
        case ast.UnaryOp(ast.UAdd(), operand):
            return +_literal(operand, inputs)
        case ast.Tuple(items) | ast.List(items):
            return tuple(_literal(item, inputs) for item in items)
        case ast.Call(ast.Name("slice"), parts, []):
            return slice(*(_literal(part, inputs) for part in parts))
        case ast.Call(ast.Name("input"), [ast.Constant(int(position))], []):
            return inputs[position]
        case ast.Call(ast.Attribute(ast.Name("np")), [number], []):  # NumPy 2 prints `np.int64(3)`.
            return _literal(number, inputs)
    raise ValueError


def parse(text: str, parameter: Parameter | None = None, inputs: Sequence[Output] = ()) -> Any:
    """The value of a setting, as its parameter takes it. Text that is no literal stays text."""
    if parameter and parameter.is_text and not (text == "None" and parameter.takes_none):
        return text
    try:
        if len(text) > _MAX_LENGTH:
            raise ValueError
        value = _literal(ast.parse(_LONG_SUFFIX.sub("", text.strip()), mode="eval").body, inputs)
    except (SyntaxError, ValueError, TypeError, IndexError, RecursionError, MemoryError):
        return text
    whole = parameter and parameter.is_int and isinstance(value, float) and value.is_integer()
    return int(value) if whole else value


def spell(value: Any, position: Callable[[Output], int] | None = None) -> str:
    """The text of a setting. `position` numbers the node's inputs, for a setting that holds some."""
    if isinstance(value, Expression):
        value = value.fix()
    if isinstance(value, (numpy.generic, numpy.ndarray)):
        value = value.tolist()
    if isinstance(value, Output) and position:
        return f"input({position(value)})"
    if isinstance(value, (tuple, list)):
        return "(" + ", ".join(spell(item, position) for item in value) + "," * (len(value) == 1) + ")"
    if isinstance(value, slice):
        return "slice" + spell((value.start, value.stop, value.step), position)
    return DType.of(value).name if isinstance(value, (type, numpy.dtype, DType)) else str(value)
