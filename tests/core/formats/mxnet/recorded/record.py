"""Writes the files beside it. Run it with MXNet 1.9.1, and with 2.0.0b1 for the zip."""

from pathlib import Path

import mxnet as mx
import numpy as np

here = Path(__file__).parent
table = mx.nd.array([[0, 2, 0], [0, 0, 0], [3, 0, 4]])
sparse = {stype: table.tostype(stype) for stype in ("csr", "row_sparse")}
if mx.__version__.startswith("2"):
    mx.npx.savez(
        str(here / "zip.params"), dense=table.as_np_ndarray(), scalar=mx.np.array(3, "int32"), **sparse
    )
else:
    dtypes = "float32 float64 float16 uint8 int32 int8 int64".split()
    arrays = {f"arg:{name}": table.astype(name) for name in dtypes}
    arrays["aux:bfloat16"] = mx.nd.amp_cast(table, dtype=np.dtype([("bfloat16", np.uint16)]))
    mx.nd.save(str(here / "classic.params"), arrays)
    mx.nd.save(str(here / "sparse.params"), sparse)
    mx.npx.set_np()
    mx.npx.save(str(here / "numpy.params"), [mx.np.array(3), mx.np.zeros((0, 3)), mx.np.array([1, 0], bool)])
