"""From a traced function to an ONNX model. Rules translate primitives, so every operator exports."""

from . import control, elementwise, network, quantization, structure
from .axes import Axis
from .capture import Capture
from .coverage import Coverage, SizeError, capture, complaint, tied
from .model import Model
from .target import OPSETS, RULES, UNSUPPORTED, ExportError
from .verify import Trials

__all__ = ["OPSETS", "RULES", "UNSUPPORTED", "Axis", "Capture", "Coverage", "ExportError", "Model"]
__all__ += ["SizeError", "Trials", "capture", "complaint", "tied"]
