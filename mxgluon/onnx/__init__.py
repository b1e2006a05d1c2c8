"""Export to ONNX. Blocks have `export_onnx`; the functions here serve symbols and MXNet's model files."""
