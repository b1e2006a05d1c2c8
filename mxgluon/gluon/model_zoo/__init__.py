"""Well-known models."""

from . import model_store, vision
