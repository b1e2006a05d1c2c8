"""Well-known models."""

from ..._core import absent as _absent
from . import model_store, transformers, vision
from .transformers import from_pretrained

_absent.add_getattr()
