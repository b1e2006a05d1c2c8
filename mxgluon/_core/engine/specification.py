"""What an operator's signature says of each parameter: whether it takes arrays, and how it reads text."""

from __future__ import annotations

import inspect
import re
from typing import Any

SEQUENCES = frozenset({"Sequence", "list", "List", "tuple", "Tuple"})
_ARRAYS = frozenset({"Value", "Values"})
_LITERALS = frozenset({"int", "float", "bool", "Ints", "Floats", "Any"})


def type_names(annotation: Any) -> list[str]:
    """The types in an annotation, in order and without their modules: `Sequence`, `Value`, `None`."""
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    names = [dotted.rpartition(".")[2] for dotted in re.findall(r"[\w.]+", text)]
    return [name for name in names if name not in ("Optional", "Union")] + ["None"] * ("Optional" in names)


class Parameter:
    """One parameter of an operator."""

    def __init__(self, given: inspect.Parameter) -> None:
        names = type_names(given.annotation)
        first = names[0] if names else ""
        self.name, self.is_required = given.name, given.default is given.empty
        self.is_array = not _ARRAYS.isdisjoint(names)
        self.is_variadic = given.kind is given.VAR_POSITIONAL or first in SEQUENCES
        # Whether text that it is given stands for numbers or truth values.
        self.is_literal = not _LITERALS.isdisjoint(names) and "str" not in names
        self.is_text, self.is_int, self.takes_none = first == "str", first == "int", "None" in names


class Specification:
    """An operator's parameters by name, those that take arrays, and the defaults."""

    def __init__(self, signature: inspect.Signature) -> None:
        given = signature.parameters.values()
        self.parameters = {x.name: Parameter(x) for x in given}
        self.arrays = [x for x in self.parameters.values() if x.is_array]
        self.defaults = {x.name: x.default for x in given if x.default is not x.empty}
        self.positional = [x.name for x in given if x.kind is x.POSITIONAL_OR_KEYWORD]
        self.keyword_only = [x.name for x in given if x.kind is x.KEYWORD_ONLY]
        self.takes_more = any(x.kind is x.VAR_POSITIONAL for x in given)  # as in `*data`
        self.extras = next((x.name for x in given if x.kind is x.VAR_KEYWORD), None)  # as in `**settings`
