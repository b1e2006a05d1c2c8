"""Published packages, unmodified, on mxgluon: `make ecosystem`.

With `MX=mxnet` the same checks run on the real MXNet, and record the results that ours are compared with.
"""

import json
import os
import socket
import zlib
from pathlib import Path

import numpy
import pytest

RECORDING = os.environ.get("MX") == "mxnet"
RECORDED = Path(__file__).with_name("recorded.json")


@pytest.fixture(scope="session")
def mx():
    """The package that `import mxnet` gives. No check may download anything."""
    os.environ.update(MXNET_SUBGRAPH_BACKEND="NONE", MPLBACKEND="Agg")
    if not RECORDING:
        import mxgluon.compat

        mxgluon.compat.install()
    import mxnet

    def refuse(*args, **kwargs):
        raise OSError("these checks may not use the network")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", refuse)
        yield mxnet


@pytest.fixture
def fill(mx):
    """Gives a block weights that depend only on their shapes and order, and keep activations moderate."""

    def fill(block, by_name=False):
        items = block.collect_params().items()
        for i, (name, parameter) in enumerate(sorted(items) if by_name else items):
            if (
                isinstance(parameter, mx.gluon.Constant)
                or not parameter._differentiable
                and "running" not in name
            ):
                continue
            shape = parameter.shape
            values = numpy.random.RandomState(i).uniform(-1, 1, shape).astype("float32")
            if len(shape) > 1:
                values *= (3 / numpy.prod(shape[1:])) ** 0.5
            else:
                values = 0.1 * values + name.endswith(("gamma", "_var"))
            parameter.set_data((mx.np if mx.is_np_array() else mx.nd).array(values))

    return fill


@pytest.fixture
def same_as_mxnet(request):
    """Compares arrays with those that the real MXNet gave, by their shapes and some of their elements."""

    def check(*arrays, tolerance=1e-3):
        key, found = request.node.name, []
        for array in arrays:
            values = numpy.asarray(array.asnumpy() if hasattr(array, "asnumpy") else array, "float64")
            chosen = numpy.random.RandomState(zlib.crc32(key.encode())).choice(values.ravel(), 6)
            found.append([list(values.shape), *(float(f"{x:.6g}") for x in (abs(values).max(), *chosen))])
        recorded = json.loads(RECORDED.read_text()) if RECORDED.exists() else {}
        if RECORDING:
            lines = [
                f"{json.dumps(name)}: {json.dumps(x)}" for name, x in sorted({**recorded, key: found}.items())
            ]
            RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
            return
        for (shape, *got), (wanted_shape, *want) in zip(found, recorded[key], strict=True):
            assert shape == wanted_shape
            numpy.testing.assert_allclose(got, want, rtol=0, atol=tolerance * want[0], equal_nan=False)

    return check
