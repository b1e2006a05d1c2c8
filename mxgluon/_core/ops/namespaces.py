"""Where the front ends show each operator. That follows from its registered names, and from nothing else."""

from __future__ import annotations

import re
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from .. import absent
from ..engine import REGISTRY, Op

# The first prefix that fits a name decides its namespace. "" is the top of `nd` and `sym`.
_PREFIXES = {
    "_np_linalg_": "np.linalg",
    "_np_random_": "np.random",
    "_np_": "np",
    "_npx_random_": "npx.random",
    "_npx_": "npx",
    "_contrib_": "contrib",
    "_linalg_": "linalg",
    "_random_": "random",
    "_image_": "image",
}
# Names with these prefixes are also at the top, without the underscore.
_ALSO_AT_TOP = ("_linalg_", "_random_", "_sample_")
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])")


def snake_case(name: str) -> str:
    return _WORD_START.sub("_", name.replace("ReLU", "Relu").replace("MultiBox", "Multibox")).lower()


def places(name: str) -> Iterator[tuple[str, str]]:
    yield "_internal" if name.startswith("_") else "", name
    prefix = next((prefix for prefix in _PREFIXES if name.startswith(prefix)), None)
    if prefix:
        yield _PREFIXES[prefix], name.removeprefix(prefix)
    if name.startswith(_ALSO_AT_TOP):
        yield "", name[1:]


class _Index:
    """The operators by namespace. The registry only grows, so each name is placed once."""

    def __init__(self) -> None:
        self.spaces: dict[str, dict[str, Op]] = {}
        self.placed = 0

    def __getitem__(self, namespace: str) -> dict[str, Op]:
        entries = list(REGISTRY.items())
        for name, operator in entries[self.placed :]:
            for space, attribute in places(name):
                self.spaces.setdefault(space, {})[attribute] = operator
        self.placed = len(entries)
        return self.spaces.get(namespace, {})


_index = _Index()


def members(namespace: str) -> dict[str, Op]:
    """The operators of a namespace, by the names that it shows."""
    found = dict(_index[namespace.replace("npx.image", "image")])
    if namespace == "npx":
        classic = _index["contrib"] | _index[""]
        # A name that is in lower case already wins: `softmax` is not `Softmax`.
        found = {snake_case(name): classic[name] for name in sorted(classic)} | found
    return found


def find(name: str) -> Op | None:
    """The operator that a file means by `name`."""
    if name in REGISTRY:
        return REGISTRY[name].as_numpy if name.startswith(("_npi_", "_npx_", "_np_")) else REGISTRY[name]
    for prefix, namespace in ("_npx__image_", "npx.image"), ("_npx_", "npx"):
        if name.startswith(prefix) and (found := members(namespace).get(name.removeprefix(prefix))):
            return found.as_numpy
    return _index[""].get(name)


def expose(module: dict[str, Any], namespace: str, wrap: Callable[[Op], Any] | None = None) -> None:
    """Shows a namespace's operators, also those registered later, beside a module's own globals."""

    def add(name: str, operator: Op) -> Any:
        operator = operator.as_numpy if namespace.startswith("np") else operator
        return module.setdefault(name, wrap(operator) if wrap else operator)

    def __getattr__(name: str) -> Any:
        if name == "__all__":
            return sorted({*own, *members(namespace)})
        if not name.startswith("__") and (operator := members(namespace).get(name)):
            return add(name, operator)
        return absent.submodule(module["__name__"], name)

    own = module.pop("__all__", ())
    module.update(__getattr__=__getattr__, __dir__=lambda: __getattr__("__all__"))
    if namespace == "contrib":  # Published packages look these up in the module's `__dict__`.
        for name, operator in members(namespace).items():
            add(name, operator)


def submodule(name: str, namespace: str, wrap: Callable[[Op], Any] | None = None) -> types.ModuleType:
    """An importable module of a namespace's operators and nothing else."""
    module = sys.modules[name] = types.ModuleType(name, f"The operators of `{name.partition('.')[2]}`.")
    expose(vars(module), namespace, wrap)
    return module
