"""Lowering of primitives to kernel calls, with one folder for each kind of device."""

from __future__ import annotations

import functools
import importlib
from types import ModuleType


@functools.cache
def backend_for(kind: str) -> ModuleType:
    """The package for "cpu" or "cuda".

    It offers `device(context_type, index)`, `early_passes(sources)` and a `Lowering` subclass, `Backend`.
    """
    return importlib.import_module(f"{__name__}.{kind}")
