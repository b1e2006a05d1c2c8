"""Attention and its gradient, against the CPU. The kernel sweep has the odd geometries."""

import pytest

import mxgluon as mx
from mxgluon import np, npx
from mxgluon._core.engine import CachedFunction
from mxgluon.gluon import nn
from tests.support.mixed_precision import back_to_float32  # noqa: F401
from tests.support.on_gpu import assert_agrees, assert_close, kernels_of, run, values


def operands(heads, key_heads, queries, keys, depth, width=None, dtype="float32", batch=1):
    shapes = (heads, queries, depth), (key_heads, keys, depth), (key_heads, keys, width or depth)
    return [values(batch, *shape, dtype=dtype, seed=i) for i, shape in enumerate(shapes)]


@pytest.mark.parametrize("width, dtype", [(20, "float32"), (128, "float16")])
def test_attention_is_one_kernel(width, dtype):
    def attend(q, k, v, mask):
        q, k, v = (x.reshape(x.shape[0], -1, 2, width).transpose(0, 2, 1, 3) for x in (q, k, v))
        mixed = npx.softmax(q @ k.swapaxes(-1, -2) / width**0.5 + mask) @ v
        return mixed.transpose(0, 2, 1, 3).reshape(q.shape[0], -1, 2 * width) * 2

    attend = CachedFunction(attend)
    for queries, keys in [(5, 3), (33, 150)]:
        mask = values(2, 1, 1, keys, dtype=dtype)
        mask[0, ..., : keys // 2] = -float("inf")
        shapes = [(2, n, 2 * width) for n in (queries, keys, keys)]
        arrays = [*(values(*shape, dtype=dtype, seed=i) for i, shape in enumerate(shapes)), mask]
        assert_agrees(attend, *arrays)
    assert kernels_of(attend, *arrays) == ["attention", "fused"]


def test_attention_reads_repeated_heads_where_they_lie():
    def attend(q, k, v):
        k, v = (x.repeat(3, axis=1) for x in (k, v))
        return npx.softmax(q @ k.swapaxes(-1, -2)) @ v

    attend = CachedFunction(attend)
    arrays = [values(2, heads, 19, 8, seed=i) for i, heads in enumerate((6, 2, 2))]
    assert_agrees(attend, *arrays)
    assert kernels_of(attend, *arrays) == ["attention"]


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_causal_attention_with_grouped_heads_has_the_cpus_gradients(dtype):
    attend = CachedFunction(lambda *arrays: npx.attention(*arrays, causal=True))
    # Several tiles, more queries than keys, and keys that several blocks split.
    for queries, keys, depth, width in (70, 70, 16, 16), (70, 9, 7, 5), (6, 200, 20, 12):
        assert_agrees(attend, *operands(4, 2, queries, keys, depth, width, dtype), gradients=True)
    arrays = operands(4, 2, 70, 70, 16, dtype=dtype)
    assert kernels_of(attend, *arrays, gradients=True) == ["attention", "attention_grad"]


def test_heads_may_be_wider_than_a_block():
    attend = CachedFunction(lambda *arrays: npx.attention(*arrays))
    for queries in 2, 9:
        assert_agrees(attend, *operands(1, 1, queries, 20, 132, 200), gradients=True)


@pytest.mark.parametrize("queries", [1, 3, 7])
def test_a_query_that_sees_no_key_gives_zeros(queries):
    attend = CachedFunction(lambda *arrays: npx.attention(*arrays))
    for keys in 5, 700:
        sees = np.arange(keys) < np.array([0, 2, keys]).reshape(3, 1, 1, 1)
        assert_agrees(attend, *operands(2, 1, queries, keys, 8, batch=3), sees, gradients=True)


def test_steps_around_the_softmax_are_differentiated():
    def attend(q, k, v):
        ramp = np.arange(k.shape[2], dtype="float32") / 9
        scores = 1 - np.tanh(q @ k.swapaxes(-1, -2) / 3 - ramp) * 4
        return (npx.softmax(np.where(ramp > 1, -5, 9 / (scores + 6))) * (ramp + 1)) @ v

    attend, arrays = CachedFunction(attend), operands(2, 2, 9, 13, 8)
    assert_agrees(attend, *arrays, gradients=True)
    assert "matmul" not in kernels_of(attend, *arrays)


@pytest.mark.parametrize("queries", [2, 67])
def test_dropout_is_drawn_in_the_kernels_as_on_the_cpu(queries):
    attend = CachedFunction(lambda *arrays: npx.attention(*arrays, dropout=0.3))
    arrays = operands(2, 1, queries, 67, 8)
    assert_agrees(attend, *arrays, gradients=True)
    with mx.autograd.train_mode():
        assert "random_uniform" not in kernels_of(attend, *arrays)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_training_memory_grows_with_the_length_and_not_its_square(dtype):
    net = nn.MultiHeadAttention(64, 2, dropout=0.1, causal=True, in_units=64)
    net.initialize(ctx=mx.gpu())
    net.cast(dtype)
    net.hybridize()
    with mx.autograd.record():
        inputs = (np.zeros((1, length, 64), dtype, ctx=mx.gpu()) for length in (2048, 8192))
        short, long = (net.memory_plan(x).arena_bytes for x in inputs)
    assert long < 4.1 * short


def test_mixed_precision_narrows_attention(back_to_float32):  # noqa: F811
    arrays = operands(2, 2, 20, 20, 16)
    want = run(CachedFunction(lambda *arrays: npx.attention(*arrays)), arrays, mx.cpu(), True)
    mx.amp.init("bfloat16")
    got = run(CachedFunction(lambda *arrays: npx.attention(*arrays)), arrays, mx.gpu(), True)
    assert_close(got, want, 2e-2)
    assert_close(got[0], got[0].astype("bfloat16").astype("float32"), 1e-30)
