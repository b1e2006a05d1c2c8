"""Well-known models."""

from ..._core import absent as _absent
from . import model_store, vision

_absent.add_getattr()
