"""MXNet's place for all of `mx.image` but detection."""

from . import _augmenters, _files, _geometry, _iterator
from ._augmenters import *  # noqa: F403
from ._files import *  # noqa: F403
from ._geometry import *  # noqa: F403
from ._geometry import _get_interp_method  # noqa: F401
from ._iterator import *  # noqa: F403

__all__ = _augmenters.__all__ + _files.__all__ + _geometry.__all__ + _iterator.__all__
