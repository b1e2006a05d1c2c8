"""Attention, rotary embeddings and RMSNorm as ONNX's own operators, and a decoder with its cache."""

import zipfile

import numpy
import pytest

import mxgluon as mx
from mxgluon import np, npx
from mxgluon._core.engine import leaves, trace
from mxgluon.gluon import model_zoo, nn
from mxgluon.gluon._saving.onnx import export_block
from tests.support.onnx_runtime import op_types, run_onnx, session
from tests.support.op_table import floats
from tests.support.record_transformers import RECORDED


def check(function, inputs, op_type, primitive, path, opset=23):
    """ONNX Runtime, and the imported model, compute what the function does, with one node for it."""
    arrays = [np.array(x, x.dtype) for x in inputs]
    want = function(*arrays).asnumpy()
    export_block(function, path, arrays, opset=opset)
    assert op_types(path).count(op_type) == 1
    imported = mx.onnx.import_to_gluon(path)
    assert primitive in {node.op.name for node in trace(imported, arrays, {}).graph().nodes}
    for got in run_onnx(path, *inputs)[0], imported(*arrays).asnumpy():
        numpy.testing.assert_allclose(got, want, atol=2e-3 if want.dtype == "float16" else 1e-5)


def hiding(*shape):
    """A mask under which the first row sees nothing."""
    mask = floats(*shape, seed=3) > -0.3
    mask.reshape(-1, shape[-1])[0] = False
    return mask


MASKS = {
    "none": [],
    "keys": [hiding(2, 1, 1, 5)],
    "vector": [floats(5) > 0],
    "heads": [hiding(4, 1, 5)],
    "added": [numpy.where(hiding(2, 4, 1, 5), floats(2, 4, 1, 5), -numpy.inf).astype("float32")],
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize(("queries", "causal"), [(3, False), (3, True), (5, True), (7, True)])
def test_attention(mask, queries, causal, tmp_path):
    inputs = [floats(2, 4, queries, 6), floats(2, 2, 5, 6, seed=1), floats(2, 2, 5, 3, seed=2), *MASKS[mask]]
    scale, opset = {3: (None, 23), 5: (0.7, 28), 7: (-0.5, 24)}[queries]
    function = lambda *x: npx.attention(*x, causal=causal, scale=scale)  # noqa: E731
    check(function, inputs, "Attention", "attention", tmp_path / "a.onnx", opset)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("settings", [{}, {"interleaved": True}, {"width": 4}])
@pytest.mark.parametrize("positions", [[], [numpy.array([[4, 0, 9], [1, 2, 3]])]])
def test_rotary_embedding(dtype, settings, positions, tmp_path):
    inputs = [floats(2, 4, 3, 8).astype(dtype), *positions]
    function = lambda *x: npx.rotary_embedding(*x, **settings)  # noqa: E731
    check(function, inputs, "RotaryEmbedding", "rotate_pairs", tmp_path / "a.onnx")


@pytest.mark.parametrize("axis", [-1, 1])
def test_rms_norm(axis, tmp_path):
    (net := nn.RMSNorm(axis=axis, gamma_initializer=mx.init.Uniform(1))).initialize()
    check(net, [floats(2, 3, 5)], "RMSNormalization", "rms_norm", tmp_path / "a.onnx")


def test_onnx_runtimes_quantizer_finds_every_dense_layer(tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    (net := nn.TransformerEncoderLayer(32, 48, 4)).initialize()
    net.export_onnx(tmp_path / "a.onnx", x := floats(2, 5, 32), verify=True)
    quantize_dynamic(tmp_path / "a.onnx", tmp_path / "int8.onnx")
    assert op_types(tmp_path / "int8.onnx").count("MatMulInteger") == 6
    numpy.testing.assert_allclose(
        run_onnx(tmp_path / "int8.onnx", x)[0], net(np.array(x)).asnumpy(), atol=0.05
    )


@pytest.mark.parametrize(("family", "opset"), [("llama", 17), ("llama", 23), ("gpt2", 28)])
def test_a_decoder_generates_the_same_tokens_with_its_cache(family, opset, tmp_path):
    with zipfile.ZipFile(RECORDED) as archive:
        archive.extractall(tmp_path, [name for name in archive.namelist() if name.startswith(f"{family}/")])
    net, ids = model_zoo.from_pretrained(tmp_path / family), numpy.array([[5, 9, 2], [7, 1, 8], [3, 3, 4]])
    want = net.generate(np.array(ids, "int64"), max_new_tokens=8, stop=()).asnumpy()

    cache = net.new_cache(1, 4)
    names = [f"cache{i}" for i in range(len(leaves(cache)))]
    axes = {"ids": {0: "batch", 1: "length"}, "positions": {0: "length"}}
    axes |= dict.fromkeys(names, {0: "batch", 2: "capacity"})
    example = ids[:1, :2], None, numpy.arange(2), cache
    path = net.export_onnx(
        tmp_path / "a.onnx",
        *example,
        input_names=["ids", "positions", *names],
        dynamic_axes=axes,
        opset=opset,
    )
    assert op_types(path).count("Attention") == len(cache) * (opset >= 23)

    runtime, got, new = session(path), ids, ids
    state = [x.asnumpy() for x in leaves(net.new_cache(3, 12))]
    for _ in range(8):
        positions = numpy.arange(got.shape[1] - new.shape[1], got.shape[1])
        logits, *state = runtime.run(None, {"ids": new, "positions": positions, **dict(zip(names, state))})
        got = numpy.hstack([got, new := logits[:, -1:].argmax(axis=2)])
    assert got.tolist() == want.tolist()
