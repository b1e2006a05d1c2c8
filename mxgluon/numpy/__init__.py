"""NumPy's interface on our arrays, with gradients and devices. docs/operators.md lists the functions."""

from numpy import (
    bool_,
    dtype,
    e,
    euler_gamma,
    finfo,
    float16,
    float32,
    float64,
    iinfo,
    inf,
    int8,
    int32,
    int64,
    nan,
    newaxis,
    pi,
    set_printoptions,
    uint8,
)

from .._core.engine import REGISTRY as _REGISTRY
from .._core.ops.namespaces import expose as _expose
from .._core.ops.namespaces import submodule as _submodule
from . import fft, random
from ._complex import *
from ._derived import *
from ._functions import *
from .multiarray import array, asarray, from_dlpack, ndarray

linalg = _submodule(f"{__name__}.linalg", "np.linalg")
bool = bool_
# The names that the array API standard, and so MXNet 2.0, has beside NumPy's own.
_STANDARD = {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")}
_STANDARD |= {"bitwise_invert": "invert", "concat": "concatenate", "permute_dims": "transpose"}
globals().update({new: _REGISTRY[f"_np_{old}"] for new, old in _STANDARD.items()})
pow = _REGISTRY["_np_power"]
NAN = NaN = nan
PINF, NINF, PZERO, NZERO = inf, -inf, 0.0, -0.0

__all__ = [name for name in dir() if not name.startswith("_") and name not in ("bool", "pow", "multiarray")]
_expose(globals(), "np")
