"""Operators written in Python, and ONNX rules for users' operators. See docs/extensions.md."""

from .._core import absent as _absent
from ._classes import CustomOp, CustomOpProp, get_all_registered_operators, register
from ._functions import op
from ._numpy_op import NumpyOp
from ._onnx import onnx_node, onnx_rule

__all__ = [
    "CustomOp",
    "CustomOpProp",
    "NumpyOp",
    "get_all_registered_operators",
    "onnx_node",
    "onnx_rule",
    "op",
    "register",
]
_absent.lend_names(__name__)
