"""Reads ONNX models, and replays them as primitives. Each family of operators has a file of rules."""

from . import (
    blocked,
    control,
    detection,
    elementwise,
    fused,
    fused_attention,
    indexing,
    network,
    quantized,
    recurrent,
    reductions,
    resize,
    sequences,
    signal,
    structure,
    transformers,
)
from .layers import expose_layers, layers_of
from .model import Input, Model, UnsupportedError, read_model
from .replay import run_model
from .rules import OPERATORS
from .text import from_text, to_text

__all__ = [
    "OPERATORS",
    "Input",
    "Model",
    "UnsupportedError",
    "expose_layers",
    "from_text",
    "layers_of",
    "read_model",
    "run_model",
    "to_text",
]
