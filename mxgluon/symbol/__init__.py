"""Symbols, which stand for arrays while a block is traced, and the operators on them."""

from __future__ import annotations

from typing import Any

from .. import numpy as np
from .. import numpy_extension as npx
from .._core.engine import REGISTRY, Tracer, register_flavour
from .._core.engine.tracer import FLAVOURS
from .._core.ops.namespaces import expose as _expose
from ..ndarray import NDArray, _internal, contrib, functions, image, linalg, normal, op, random, uniform
from ..ndarray.functions import *
from ..ndarray.methods import Methods
from ..numpy.methods import NumpyMethods


class Symbol(Methods, Tracer):
    """What a hybridized block gets in place of a classic array. It has the same methods, but no values."""

    __slots__ = ()

    detach = REGISTRY["BlockGrad"]

    def as_np_ndarray(self) -> Any:
        """The same array, with NumPy's conventions."""
        return self._as_flavour(True)

    def as_nd_ndarray(self) -> Any:
        """The same array, with the classic conventions."""
        return self._as_flavour(False)

    def _as_flavour(self, numpy_style: bool) -> Any:
        if self._numpy == numpy_style:
            return self
        twin = FLAVOURS[numpy_style][1]._of(self._tracing, self._read())
        twin._become_view(self, 0)
        return twin

    def __repr__(self) -> str:
        return f"<Symbol {self._value}>"


class _NumpySymbol(NumpyMethods, Symbol):
    """What a hybridized block gets in place of an `mx.np` array."""

    __slots__ = ()
    _numpy = True


register_flavour(NDArray, Symbol)
register_flavour(np.ndarray, _NumpySymbol)

__all__ = ["Symbol", "contrib", "image", "linalg", "op", "random", *functions.__all__]
_expose(globals(), "")
