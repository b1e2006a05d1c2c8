"""Reads ONNX models, and replays them as primitives. Each family of operators has a file of rules."""

from . import (
    control,
    detection,
    elementwise,
    indexing,
    network,
    recurrent,
    reductions,
    resize,
    structure,
    transformers,
)
from .model import Input, Model, UnsupportedError, read_model
from .replay import run_model
from .rules import OPERATORS

__all__ = ["OPERATORS", "Input", "Model", "UnsupportedError", "read_model", "run_model"]
