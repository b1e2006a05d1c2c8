"""ONNX, in and out. Blocks have `export_onnx`; the exporter here serves symbols and model files."""

from ._files import export_model, get_model_metadata
from ._import import import_model, import_to_gluon

__all__ = ["export_model", "get_model_metadata", "import_model", "import_to_gluon"]
