"""ONNX models, out and in. The exporter and the importer do not import each other."""
