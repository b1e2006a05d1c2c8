"""Every float32 row of the op table in the other floating-point dtypes: `make onnx-models`."""

import re
import zlib

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

import mxgluon as mx
from mxgluon._core.formats.onnx.exporter import OPSETS, UNSUPPORTED
from mxgluon.gluon._saving.onnx import export_block
from tests.support.onnx_runtime import run_row
from tests.support.op_table import all_cases

CASES = {
    name: case
    for name, case in all_cases().items()
    if not (case.random or case.training) and any(x.dtype == "float32" for x in case.inputs)
}
# The operators that refuse a dtype. Any other error is a failure.
REFUSALS = {
    "_contrib_quantize_linear": ("float16", "float64"),
    "_contrib_dequantize_linear": ("float16", "float64"),
    "_contrib_unpack_weight": ("float16", "float64"),
    "_int8_weight": ("float16", "float64"),
    "_contrib_quantization_grid": ("float64",),
    "_contrib_quantize": ("float64",),
    "_contrib_quantize_v2": ("float64",),
}
# docs/onnx.md lists them.
NO_FLOAT64_KERNEL = re.compile(r"for (Conv|ConvTranspose|AveragePool|Erf|Tan|Sinh|Cosh|A(sin|cos|tan)h?)\(")


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 1e-2), ("float64", 1e-6)])
@pytest.mark.parametrize("name", CASES)
def test_the_model_computes_what_the_operator_does(name, dtype, tolerance, tmp_path):
    case, path = CASES[name], tmp_path / "row.onnx"
    inputs = [np.asarray(x, dtype) if x.dtype == "float32" else x for x in case.inputs]
    if dtype in REFUSALS.get(case.op, ()):
        with pytest.raises(mx.MXNetError, match=f"expected (a )?float32.*, but got {dtype}"):
            case.run(inputs=inputs)
        pytest.skip(f"{case.op} does not take {dtype}")
    wanted = case.run(inputs=inputs)
    opset = OPSETS[zlib.crc32(f"{name} {dtype}".encode()) % len(OPSETS)]
    try:
        export_block(case.function, path, case.arrays(inputs=inputs), opset=opset)
        case.assert_close(run_row(case, path, inputs)[0], wanted, tolerance)
    except mx.MXNetError as error:
        assert UNSUPPORTED["host_call"] in str(error)
    except NoKernel as error:
        assert dtype == "float64" and NO_FLOAT64_KERNEL.search(str(error))
        pytest.skip("ONNX Runtime has no float64 kernel for it")
