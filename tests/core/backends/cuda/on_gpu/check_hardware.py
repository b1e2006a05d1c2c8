"""What only a real GPU can show: sharing with CuPy and PyTorch, the libraries, and very large arrays."""

import os
import subprocess
import sys

import cupy
import numpy
import pytest
import torch

import mxgluon as mx
from mxgluon import np
from mxgluon._core.engine import CachedFunction
from tests.support.on_gpu import assert_agrees, steps_of, values


def slowly_three():
    """An array of threes that the GPU will take a good while to finish."""
    x = np.ones((4096, 4096), ctx=mx.gpu())
    for _ in range(8):
        x = (x @ x) / 4096
    return x * 3


@pytest.mark.parametrize(
    "share", [torch.from_dlpack, cupy.from_dlpack, cupy.asarray, lambda x: torch.as_tensor(x, device="cuda")]
)
def test_a_write_by_another_library_is_seen(share):
    x = slowly_three()
    shared = share(x)
    shared += 1
    assert (x == 4).all().item()


@pytest.mark.parametrize("make", [lambda: torch.ones(2, 3, device="cuda"), lambda: cupy.ones((2, 3))])
def test_our_write_is_seen_by_the_library_that_owns_the_memory(make):
    theirs = make()
    ours = np.from_dlpack(theirs)
    ours *= 2
    assert ours.context == mx.gpu() and float(theirs.sum()) == 12


def test_bfloat16_crosses_through_dlpack():
    ours = np.from_dlpack(torch.full((3,), 1.5, dtype=torch.bfloat16, device="cuda"))
    assert torch.from_dlpack(ours * 2).tolist() == [3, 3, 3]


def test_a_consumer_on_another_stream_waits_for_us():
    for _ in range(2):  # The first time, loading kernels would hide a race.
        with torch.cuda.stream(torch.cuda.Stream()):
            assert torch.from_dlpack(slowly_three()).min().item() == 3
        with cupy.cuda.Stream(non_blocking=True):
            assert float(cupy.asarray(slowly_three()).min()) == 3


def test_we_wait_for_a_producer_on_another_stream():
    for value in (1, 2):
        with torch.cuda.stream(torch.cuda.Stream()):
            theirs = torch.zeros(100, device="cuda")
            torch.cuda._sleep(100_000_000)
            theirs += value
            ours = np.from_dlpack(theirs)
        assert ours.sum().item() == 100 * value


def test_the_pinned_context_is_page_locked():
    address = np.ones(1000, ctx=mx.cpu_pinned())._address
    assert cupy.cuda.runtime.pointerGetAttributes(address).type == cupy.cuda.runtime.memoryTypeHost


def test_without_timing_the_libraries_run_the_products():
    script = """if True:
        import mxgluon as mx
        from mxgluon._core.engine import CachedFunction
        x, w = mx.nd.ones((2, 8, 9, 9), ctx=mx.gpu()), mx.nd.ones((8, 8, 3, 3), ctx=mx.gpu())
        layers = CachedFunction(lambda x, w: mx.nd.dot(y := mx.nd.Convolution(
            x, w, kernel=(3, 3), num_filter=8, no_bias=True).flatten(), y.T))
        print(layers(x, w).max().asscalar(), layers._steps((x, w), {}))"""
    environment = {**os.environ, "MXGLUON_CUDA_AUTOTUNE": "0"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert float(printed.split()[0]) == 72 * 72 * 8 * 49 and "cuDNN" in printed and "cuBLASLt" in printed


def test_float32_products_do_not_round_to_tf32_unasked():
    x = np.full((4, 64, 32, 32), 1 + 2**-12, ctx=mx.gpu())
    w = np.ones((64, 64, 3, 3), ctx=mx.gpu())
    products = CachedFunction(
        lambda x, w: (
            mx.npx.convolution(x, w, kernel=(3, 3), num_filter=64, no_bias=True) / 576,
            x.reshape(-1, 64) @ w.reshape(64, -1) / 64,
        )
    )
    for y in products(x, w):
        numpy.testing.assert_allclose(y.asnumpy(), 1 + 2**-12, rtol=2e-5)


def test_positions_beyond_32_bits_are_reached():
    x = np.ones((2**16 + 2, 2**15), dtype="int8", ctx=mx.gpu())
    x[-1] = 5
    assert (x + x[0]).sum().item() == 2 * x.size + 4 * 2**15
    assert x.T.max(1).min().item() == 5


@pytest.mark.parametrize("dtype, tolerance", [("float32", 2e-5), ("float16", 4e-3), ("bfloat16", 3e-2)])
def test_whichever_convolution_is_fastest_is_right(dtype, tolerance):
    def layers(x, w, b):
        attrs = dict(kernel=(3, 3), num_filter=32)
        y = mx.npx.convolution(x, w, b, stride=(2, 2), pad=(1, 1), **attrs)
        z = mx.npx.deconvolution(x, w, stride=(2, 2), adj=(1, 1), no_bias=True, **attrs)
        return y, z, mx.npx.convolution(x, w[:, :8], dilate=(2, 2), num_group=4, no_bias=True, **attrs)

    arrays = (values(*shape, dtype=dtype) for shape in [(8, 32, 30, 28), (32, 32, 3, 3), (32,)])
    assert_agrees(layers, *arrays, gradients=True, tolerance=tolerance)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("causal, key_heads, length", [(False, 8, 1024), (True, 2, 1000)])
def test_large_attention_runs_on_cudnn(dtype, causal, key_heads, length, capfd):
    attend = CachedFunction(lambda *arrays: mx.npx.attention(*arrays, causal=causal))
    arrays = [values(2, n, length, 64, dtype=dtype, seed=i) for i, n in enumerate((8, key_heads, key_heads))]
    assert_agrees(attend, *arrays, gradients=True)
    used = [name for kernel, name in steps_of(attend, *arrays, gradients=True) if "attention" in kernel]
    assert [name.split()[0] for name in used] == ["cuDNN"] * 2, capfd.readouterr().err
