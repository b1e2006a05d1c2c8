"""`mx.onnx`, where MXNet had it before 1.9."""

from ..onnx import *
