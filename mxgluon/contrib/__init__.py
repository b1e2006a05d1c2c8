"""What MXNet kept apart from the rest: here `nd` and `sym` are the operators under `nd.contrib` and
`sym.contrib`.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from typing import Any

from ..ndarray import contrib as ndarray
from ..symbol import contrib as symbol

nd, sym = ndarray, symbol
sys.modules.update({f"{__name__}.ndarray": ndarray, f"{__name__}.symbol": symbol})


def __getattr__(name: str) -> Any:
    if not name.startswith("_") and importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
