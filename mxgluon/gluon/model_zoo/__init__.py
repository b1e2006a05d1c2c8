"""Well-known models."""

from . import vision
