"""Reading, resizing and augmenting images of shape (height, width, channels). Files need Pillow.

Sizes are (width, height). No function changes its input.
"""

from .._core import absent as _absent
from . import detection, image
from .detection import *
from .image import *
from .image import _get_interp_method

__all__ = image.__all__ + detection.__all__
_absent.lend_names(__name__)
_absent.add_getattr()
