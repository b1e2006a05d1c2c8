"""Runs exported models."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnx
import onnxruntime


def run_onnx(path, *inputs):
    """The outputs, for NumPy inputs in order, of a model that passes the full checker."""
    onnx.checker.check_model(os.fspath(path), full_check=True)
    onnxruntime.set_seed(1234)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(os.fspath(path), options, providers=["CPUExecutionProvider"])
    return session.run(None, {given.name: x for given, x in zip(session.get_inputs(), inputs, strict=True)})


def op_types(path):
    return [node.op_type for node in onnx.load(path).graph.node]
