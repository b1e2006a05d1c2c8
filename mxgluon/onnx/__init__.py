"""Export to ONNX. Blocks have `export_onnx`; the functions here serve symbols and MXNet's model files."""

from ._files import export_model, get_model_metadata

__all__ = ["export_model", "get_model_metadata"]
