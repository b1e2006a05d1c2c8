"""Writes and runs ONNX models."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnxruntime

import mxgluon as mx
from mxgluon._core.engine import from_numpy, leaves, map_leaves


def session(path, optimize=True):
    onnxruntime.set_seed(1234)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(os.fspath(path), options, providers=["CPUExecutionProvider"])


def run_onnx(path, *inputs):
    """The outputs, for NumPy inputs in order, of a model that passes the full checker."""
    onnx.checker.check_model(os.fspath(path), full_check=True)
    runtime = session(path)
    return runtime.run(None, {given.name: x for given, x in zip(runtime.get_inputs(), inputs, strict=True)})


def run_row(case, path, inputs):
    """The outputs of an exported row of the op table, and apart from them its written inputs by position."""
    results = run_onnx(path, *inputs)
    graph = onnx.load(path).graph
    updates = {f"{x.name}_updated": i for i, x in enumerate(graph.input)}
    written = {updates[y.name]: x for y, x in zip(graph.output, results) if y.name in updates}
    return results[: len(results) - len(written)], written


def run_imported(net, *inputs):
    """The same for a block, with every shape and dtype kept."""
    with mx.util.np_shape():
        return [y.asnumpy() for y in leaves(net(*map_leaves(lambda x: from_numpy(mx.np.ndarray, x), inputs)))]


def parse(text, opset=17, **initializers):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> model {text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x), n) for n, x in initializers.items()
    )
    return model


def op_types(path):
    return [node.op_type for node in onnx.load(path).graph.node]
