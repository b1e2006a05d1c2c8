"""Readers and writers of files: arrays, symbol JSON and ONNX."""
