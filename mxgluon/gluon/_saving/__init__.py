"""Writes and reads the files of any block: its parameters, its outline, and ONNX."""
