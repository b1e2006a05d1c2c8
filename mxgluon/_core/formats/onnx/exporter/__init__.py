"""From a traced function to an ONNX model. Rules translate primitives, so every operator exports."""

from . import control, elementwise, fourier, network, quantization, structure, transformers
from .attempts import check_not_fixed, first_right
from .axes import Axis
from .capture import Capture
from .coverage import Coverage
from .model import Model
from .narrow_weights import BLOCKS_OPSET
from .target import OPSETS, RULES, UNSUPPORTED, ExportError
from .verify import Trials

__all__ = ["OPSETS", "RULES", "UNSUPPORTED", "Axis", "Capture", "Coverage", "ExportError", "Model"]
__all__ += ["BLOCKS_OPSET", "Trials", "check_not_fixed", "first_right"]
