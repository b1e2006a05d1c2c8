"""What an operator's signature says of each parameter: whether it takes arrays, and how it reads text."""

from __future__ import annotations

import inspect
import re
from typing import Any, NamedTuple

SEQUENCES = frozenset({"Sequence", "list", "List", "tuple", "Tuple"})
_ARRAYS = frozenset({"Value", "Values"})
_LITERALS = frozenset({"int", "float", "bool", "Ints", "Floats", "Any"})


def type_names(annotation: Any) -> list[str]:
    """The types in an annotation, in order and without their modules: `Sequence`, `Value`, `None`."""
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    names = [dotted.rpartition(".")[2] for dotted in re.findall(r"[\w.]+", text)]
    return [name for name in names if name not in ("Optional", "Union")] + ["None"] * ("Optional" in names)


class Parameter(NamedTuple):
    """One parameter of an operator."""

    name: str
    is_required: bool
    is_array: bool
    is_variadic: bool  # whether it takes any number of values
    is_literal: bool  # whether text that it is given stands for numbers or truth values
    is_text: bool
    is_int: bool
    takes_none: bool


def _parameter(given: inspect.Parameter) -> Parameter:
    names = type_names(given.annotation)
    first = names[0] if names else ""
    return Parameter(
        given.name,
        is_required=given.default is given.empty,
        is_array=not _ARRAYS.isdisjoint(names),
        is_variadic=given.kind is given.VAR_POSITIONAL or first in SEQUENCES,
        is_literal=not _LITERALS.isdisjoint(names) and "str" not in names,
        is_text=first == "str",
        is_int=first == "int",
        takes_none="None" in names,
    )


class Specification:
    """An operator's parameters by name, those that take arrays, and the defaults."""

    def __init__(self, signature: inspect.Signature) -> None:
        given = signature.parameters.values()
        self.parameters = {x.name: _parameter(x) for x in given}
        self.arrays = [x for x in self.parameters.values() if x.is_array]
        self.defaults = {x.name: x.default for x in given if x.default is not x.empty}
        self.extras = next((x.name for x in given if x.kind is x.VAR_KEYWORD), None)  # as in `**settings`
