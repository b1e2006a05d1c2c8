"""The arguments of the iterators that MXNet has in C++, which take any keyword, and values as text."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import inspect
import numbers
import warnings
from typing import Any, TypeVar

_Class = TypeVar("_Class", bound=type)


def lenient(kind: _Class) -> _Class:
    """Lets a dataclass take None for a default, "0.5" for 0.5 and 4.0 for 4. Unknown keywords only warn."""
    fields, strict = {field.name: field for field in dataclasses.fields(kind)}, vars(kind)["__init__"]

    def parsed(name: str, value: Any) -> Any:
        declared = str(fields[name].type)
        if isinstance(value, str) and not declared.startswith(("str", "Path")):
            with contextlib.suppress(ValueError, SyntaxError):
                value = ast.literal_eval(value.capitalize())
        is_whole = declared.startswith("int") and isinstance(value, numbers.Real) and value % 1 == 0
        return int(value) if is_whole else value

    @functools.wraps(strict)
    def __init__(self: Any, *args: Any, **options: Any) -> None:
        if unknown := sorted(options.keys() - fields.keys()):
            warnings.warn(f"{kind.__name__} has no {', '.join(unknown)}; ignored, as in MXNet", stacklevel=2)
        given = {name: parsed(name, x) for name, x in options.items() if name in fields and x is not None}
        strict(self, *map(parsed, fields, args), *args[len(fields) :], **given)

    named = inspect.signature(strict).parameters.values()
    others = inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD)
    __init__.__signature__ = inspect.Signature([*named, others])  # type: ignore[attr-defined]
    kind.__init__ = __init__  # type: ignore[misc]
    return kind


def part_of(count: int, num_parts: int, part_index: int) -> slice:
    """One of `num_parts` runs that cover `count` samples."""
    if not 0 <= part_index < num_parts:
        raise ValueError(f"expected a part_index from 0 to {num_parts - 1}, but got {part_index}")
    return slice(count * part_index // num_parts, count * (part_index + 1) // num_parts)
