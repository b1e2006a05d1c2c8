"""What MXNet kept apart from the rest. Here `nd` and `sym` are `nd.contrib` and `sym.contrib`."""

import sys as _sys

from .._core import absent as _absent
from ..ndarray import contrib as ndarray
from ..symbol import contrib as symbol

nd, sym = ndarray, symbol
_sys.modules.update({f"{__name__}.ndarray": ndarray, f"{__name__}.symbol": symbol})
_absent.add_getattr()
