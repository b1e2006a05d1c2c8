"""Every row of the op table, exported and run in ONNX Runtime."""

import zlib

import numpy as np
import pytest

import mxgluon as mx
from mxgluon._core.engine import trace
from mxgluon._core.formats.onnx.exporter import OPSETS
from mxgluon._core.primitives import PRIMITIVES, factorizations
from mxgluon.gluon._saving.onnx import export_block
from tests.support.onnx_runtime import run_onnx, run_row
from tests.support.op_table import all_cases, floats, integers

CASES = all_cases()
IN_PYTHON = [x for x in PRIMITIVES.values() if x.infer.__module__ == factorizations.__name__]
IN_PYTHON.append(PRIMITIVES["custom"])


@pytest.mark.parametrize("name", CASES)
def test_the_model_computes_what_the_operator_does(name, tmp_path):
    case, path = CASES[name], tmp_path / "row.onnx"
    # Many rows share each rule, so one opset a row covers them all.
    opset = OPSETS[zlib.crc32(name.encode()) % len(OPSETS)]

    def function(*arrays):
        with mx.autograd.pause(train_mode=case.training):
            return case.function(*arrays)

    if any(node.op in IN_PYTHON for node in trace(function, case.arrays(), {}).graph().nodes):
        with pytest.raises(mx.MXNetError, match=f"cannot export {case.op}"):
            export_block(function, path, case.arrays(), opset=opset)
    else:
        results, written = run_row(
            case, export_block(function, path, case.arrays(), opset=opset), case.inputs
        )
        case.verify(results)
        if written:
            function(*(arrays := case.arrays()))
            case.assert_close(list(written.values()), [arrays[i].asnumpy() for i in written])


def scatter_add(x):
    return mx.np.bincount(mx.np.abs(x).reshape(-1).astype("int64") % 4, minlength=4)


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_integers_wrap_and_divide_as_ours_do(dtype, opset, tmp_path):
    def function(a, b):
        return [
            a * b,
            a - b,
            a // b,
            a % b,
            (a % 3) ** b,
            a & b,
            a | b,
            a ^ b,
            ~a,
            mx.np.sort(a),
            scatter_add(a),
        ]

    inputs = [integers(4, 9, low=-n, high=n, dtype="int64").astype(dtype) for n in (120, 4)]
    arrays = [mx.np.array(x, dtype=dtype) for x in inputs]
    path = export_block(function, tmp_path / "model.onnx", arrays, opset=opset)
    for got, want in zip(run_onnx(path, *inputs), function(*arrays), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_array_equal(got, want.asnumpy())


@pytest.mark.parametrize("name", ["expm1", "log1p", "erfinv", "gammaln", "digamma", "trunc"])
def test_functions_that_onnx_lacks_are_accurate(name, tmp_path):
    x = np.concatenate([floats(50) * 0.99, floats(50) * 1e-6, floats(50) * 30, np.float32([1, 2, 1e6])])
    function = getattr(mx.nd, name)
    path = export_block(function, tmp_path / "model.onnx", [x])
    np.testing.assert_allclose(
        run_onnx(path, x)[0], function(mx.nd.array(x)).asnumpy(), rtol=1e-4, atol=1e-11
    )


@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin", "argsort"])
def test_nan_wins_in_the_model_too(name, tmp_path):
    def function(x):
        return getattr(mx.np, name)(x, axis=1)

    x = np.float32([[1, np.nan, np.inf, 0], [np.inf, -np.inf, np.nan, np.nan], [3, np.inf, 1, 2]])
    path = export_block(function, tmp_path / "model.onnx", [mx.np.ones((3, 4))])
    np.testing.assert_array_equal(run_onnx(path, x)[0], getattr(np, name)(x, axis=1))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_layers_export(dtype, tmp_path):
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.Conv2D(3, 2), mx.gluon.nn.BatchNorm(), mx.gluon.nn.Dense(4), mx.gluon.nn.LayerNorm())
    net.initialize(mx.init.Uniform(0.5))
    net.cast(dtype)

    def function(x):
        return net(x.astype(dtype)).astype("float32")

    x = floats(2, 2, 4, 4)
    path = export_block(function, tmp_path / "model.onnx", [x])
    np.testing.assert_allclose(run_onnx(path, x)[0], function(mx.nd.array(x)).asnumpy(), atol=0.05)
