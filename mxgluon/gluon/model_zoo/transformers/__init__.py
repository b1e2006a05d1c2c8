"""Transformers that load Hugging Face checkpoints. See docs/transformers.md."""

from ._checkpoint import from_pretrained
from ._config import UnsupportedModelError
from ._generation import Decoder
from .bert import BERT
from .gpt2 import GPT2
from .llama import Llama
from .vit import ViT

__all__ = ["BERT", "GPT2", "Decoder", "Llama", "UnsupportedModelError", "ViT", "from_pretrained"]
