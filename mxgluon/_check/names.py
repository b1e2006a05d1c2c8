"""Looks MXNet's names up in mxgluon itself, so that a check always fits the installed release."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import inspect
import sys
import types
from collections.abc import Collection
from typing import Any, NamedTuple

import mxgluon

from .._core.engine import Op
from .._core.engine.op import COMMON_KEYWORDS
from .._core.formats.mxnet.symbol_json import BARE_ANNOTATIONS

_LONG_NAMES = {"nd": "ndarray", "sym": "symbol", "np": "numpy", "npx": "numpy_extension"}


class Known(NamedTuple):
    """What an expression stands for: its name below `mx`, and our object. `F` may be either of two."""

    name: str
    objects: tuple[Any, ...]

    @property
    def is_missing(self) -> bool:
        return not self.objects

    @property
    def full_name(self) -> str:
        """With the package's long name, as in "ndarray.contrib.fft"."""
        first, _, rest = self.name.partition(".")
        package, dot, rest = (rest if first == "mx" else f"nd.{rest}").partition(".")
        return (_LONG_NAMES | mxgluon._SHORT_NAMES).get(package, package) + dot + rest  # type: ignore[attr-defined]


ROOT = Known("mx", (mxgluon,))
F = Known("F", (mxgluon.sym, mxgluon.nd))


def _submodule(package: Any, name: str) -> list[Any]:
    path = f"{package.__name__}.{name}"
    exists = path in sys.modules or (hasattr(package, "__path__") and importlib.util.find_spec(path))
    return [importlib.import_module(path)] if exists and not name.startswith("__") else []


def _attribute(owner: Any, name: str) -> list[Any]:
    try:
        return [getattr(owner, name)]
    except AttributeError:
        return _submodule(owner, name) if isinstance(owner, types.ModuleType) else []


def _is_searchable(owner: Any) -> bool:
    """Our modules and classes. A look-up goes no further, so that it runs nobody's properties."""
    module = (
        owner.__name__
        if isinstance(owner, types.ModuleType)
        else isinstance(owner, type) and owner.__module__
    )
    return isinstance(module, str) and module.partition(".")[0] in ("mxgluon", "mxnet")


def member(owner: Known, name: str, imported: bool = False) -> Known | None:
    """An attribute, or with `imported` a submodule. None if nothing can be said of it."""
    if owner.is_missing:
        return Known(f"{owner.name}.{name}", ())
    if not all(map(_is_searchable, owner.objects)):
        return None
    try:
        found = [y for x in owner.objects for y in (_submodule if imported else _attribute)(x, name)]
    except ImportError:  # It is there, but needs an extra.
        return None
    return Known(f"{owner.name}.{name}", tuple(found))


def starred(module: Known, name: str) -> Known | None:
    """What `from module import *` gives this name."""
    if all(name not in getattr(x, "__all__", vars(x)) for x in module.objects):
        return Known(f"{module.name}.{name}", ())
    return member(module, name)


def find(dotted: str, imported: bool = False) -> Known | None:
    """A name below `mx`."""
    steps = filter(None, dotted.split("."))
    return functools.reduce(lambda x, name: x and member(x, name, imported), steps, ROOT)  # type: ignore[arg-type, return-value]


def keywords(function: Any) -> Collection[str] | None:
    """Those that it takes, or None for any."""
    if isinstance(op := inspect.unwrap(function, stop=lambda x: isinstance(x, Op)), Op):
        extra = (
            *COMMON_KEYWORDS,
            *op._synonyms,
            *((*BARE_ANNOTATIONS, "num_args") if op is not function else ()),
        )
        return None if op.spec.extras else {*op.spec.parameters, *extra}
    try:
        parameters = inspect.signature(function, follow_wrapped=not isinstance(function, type)).parameters
    except (TypeError, ValueError):
        return None
    return None if any(x.kind is x.VAR_KEYWORD for x in parameters.values()) else parameters


def takes(function: Known, keyword: str) -> bool:
    """False only if a call with this keyword is sure to fail."""
    if function.is_missing or keyword.startswith("__") or not all(map(callable, function.objects)):
        return True
    return any(names is None or keyword in names for names in map(keywords, function.objects))
