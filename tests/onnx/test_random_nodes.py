"""Random nodes through the importer. Each must agree with ONNX Runtime or with ONNX's reference.

Neither is right everywhere. `MXGLUON_TEST_NODES` sets the number of nodes for each operator.
"""

import contextlib
import os

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import mxgluon as mx
from tests.support.onnx_nodes import MAKERS, random_node
from tests.support.onnx_runtime import run_imported, session

COUNT = int(os.environ.get("MXGLUON_TEST_NODES", 4))


def is_beyond_both(model, x):
    """Where the reference is wrong and ONNX Runtime is too, or lacks a kernel. See test_rules.py."""
    (node,), opset = model.graph.node, model.opset_import[0].version
    given = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    is_same = given.get("auto_pad", b"").startswith(b"SAME")
    return {
        "AveragePool": is_same or "count_include_pad" in given and given.get("ceil_mode"),
        "ConvTranspose": given.get("group", 1) > 1 and (is_same or x.dtype == "float64"),
        "GridSample": x.dtype == "float64" and opset < 20,
        "LpPool": is_same,
        "MaxPool": is_same or x.dtype == "int8",
        "Resize": x.dtype.kind != "f" and given.get("mode") != b"nearest",  # They round ties in other ways.
        **dict.fromkeys(["Hardmax", "LogSoftmax", "Softmax"], opset < 13 and x.dtype == "float64"),
    }.get(node.op_type)


def agree(ours, theirs, tolerance):
    def close(got, want):
        bound = tolerance * (want.dtype.kind == "f")
        scale = np.abs(want[np.isfinite(want)].astype("float64")).max(initial=1e-2)
        return np.allclose(got.astype("float64"), want, bound, bound * scale, equal_nan=True)

    pairs = zip(ours, map(np.asarray, theirs), strict=True)
    return all((got.shape, got.dtype) == (want.shape, want.dtype) and close(got, want) for got, want in pairs)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("op", [op for op in MAKERS if onnx.defs.has(op)])
def test_a_random_node_follows_the_specification(op, tmp_path):
    for seed in range(COUNT):
        (model, feed), answers = random_node(op, seed), []
        onnx.save(model, path := tmp_path / "node.onnx")
        for runtime in session, ReferenceEvaluator:
            with contextlib.suppress(Exception):  # Each lacks some opsets, dtypes and attributes.
                answers.append(runtime(os.fspath(path)).run(None, feed))
        if answers and not is_beyond_both(model, feed["x0"]):
            ours = run_imported(mx.onnx.import_to_gluon(path), *feed.values())
            tolerance = 2e-2 if feed["x0"].dtype == "float16" else 1e-4
            assert any(agree(ours, theirs, tolerance) for theirs in answers), onnx.printer.to_text(model)
