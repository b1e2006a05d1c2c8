"""How cuBLASLt and cuDNN are called, and what happens when they misbehave. It needs their emulations.

A choice is kept for each problem, and a message is printed once, so each test has sizes of its own.
"""

import pytest

import mxgluon as mx
from mxgluon import npx
from mxgluon._core.backends.cuda import devices
from mxgluon._core.engine import CachedFunction
from tests.support.on_gpu import assert_close, run, steps_of, values

UNTIMED, TIMED = mx.gpu(0), mx.gpu(1)


@pytest.fixture(autouse=True)
def with_libraries(monkeypatch):
    monkeypatch.setenv("MXGLUON_CUDA_LIBRARIES", "1")
    monkeypatch.setenv("MXGLUON_CUDA_AUTOTUNE", "1")


def who_runs(function, *arrays, device=TIMED, gradients=False):
    """Checks three calls, of which two are replayed, and gives what runs each product or attention."""
    function = CachedFunction(function, static_shape=True)
    want = run(function, arrays, mx.cpu(), gradients)
    for _ in range(3):
        assert_close(run(function, arrays, device, gradients), want)
    steps = steps_of(function, *arrays, device=device, gradients=gradients)
    return [name.split()[0].strip(",") for kernel, name in steps if kernel.startswith(("mat", "conv", "att"))]


def layer(x, w, b, residual):
    return npx.relu(npx.fully_connected(x, w, b, num_hidden=len(w)) + residual)


def layer_operands(rows):
    return values(rows, 80), values(24, 80), values(24), values(rows, 24)


def attend(q, k, v):
    return npx.attention(q, k, v, causal=True)


def attention_operands(length, key_heads=2, dtype="float16"):
    return [values(1, n, length, 32, dtype=dtype, seed=i) for i, n in enumerate((4, key_heads, key_heads))]


def test_cublas_gets_every_orientation_and_epilogue():
    def products(a, b, c):
        return mx.np.tanh(a @ b), c.swapaxes(1, 2) @ a, a @ a.swapaxes(1, 2)

    assert who_runs(layer, *layer_operands(9)) == ["cuBLASLt"]
    assert who_runs(products, values(3, 20, 80) / 9, values(80, 12), values(3, 20, 7)) == ["cuBLASLt"] * 3


def test_cublas_gets_a_pointwise_convolution_and_its_gradients():
    def convolve(x, w, b):
        return npx.relu(npx.convolution(x, w, b, kernel=(1, 1), num_filter=72))

    arrays = values(3, 80, 5, 5), values(72, 80, 1, 1), values(72)
    assert who_runs(convolve, *arrays, gradients=True) == ["cuBLASLt"] * 3


@pytest.mark.parametrize("key_heads, dtype", [(2, "float16"), (4, "bfloat16")])
def test_cudnn_gets_attention_and_its_gradient(key_heads, dtype, capfd):
    assert who_runs(attend, *attention_operands(46, key_heads, dtype), gradients=True) == ["cuDNN"] * 2
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "fault, size, of_product, of_attention",
    [
        (
            "wrong",
            47,
            "trial for matmul (its results were wrong)",
            "attention did not pass its trial (its results",
        ),
        (
            "capture",
            48,
            "no algorithm of a library ran (cublasLtMatmul",
            "its trial (cudnnBackendExecute failed",
        ),
        ("run", 49, "did not run (cublasLtMatmul failed", "did not run (cudnnBackendExecute failed"),
    ],
)
def test_a_library_that_misbehaves_gives_way(fault, size, of_product, of_attention, monkeypatch, capfd):
    monkeypatch.setenv("EMULATED_LIBRARY_FAULT", fault)
    used = who_runs(layer, *layer_operands(size)) + who_runs(attend, *attention_operands(size))
    assert fault == "run" or used == ["generated"] * 2
    printed = capfd.readouterr().err
    assert of_product in printed and of_attention in printed
    assert printed.count("A generated kernel runs in its place") == 2


def test_a_library_that_cannot_start_gives_way(monkeypatch, capfd):
    monkeypatch.setenv("EMULATED_LIBRARY_FAULT", "start")
    arrays = values(2, 80, 5, 5), values(8, 80, 1, 1)
    convolve = lambda x, w: npx.convolution(x, w, kernel=(1, 1), num_filter=8, no_bias=True)  # noqa: E731
    assert who_runs(convolve, *arrays, device=UNTIMED) == ["generated"]
    printed = capfd.readouterr().err
    assert (
        "cuBLASLt cannot be used (cublasLtCreate" in printed
        and "cuDNN cannot be used (cudnnCreate" in printed
    )


def test_a_library_that_is_not_installed_gives_way(monkeypatch):
    def missing(library, architecture):
        raise mx.MXNetError(f"the GPU needs {library}")

    monkeypatch.setattr(devices, "_find", missing)
    monkeypatch.setattr(devices, "_find_or_warn", devices._find_or_warn.__wrapped__)
    with pytest.warns(RuntimeWarning, match="needs cuBLASLt.*generated kernels"):
        assert who_runs(lambda *arrays: layer(*arrays), *layer_operands(11)) == ["generated"]
