"""A decoder's step: its kernels, its cache and its replay."""

import collections

import numpy
import pytest

import mxgluon as mx
from mxgluon import np, npx
from mxgluon._core import primitives as p
from mxgluon._core.engine import CachedFunction
from mxgluon._core.graph import Value
from mxgluon.contrib.quantization import quantize_weights
from mxgluon.gluon.model_zoo.transformers import Llama
from tests.kernels.narrow_weights import narrow_weight
from tests.support.on_gpu import assert_agrees, assert_close, compiled, gpu_device, kernels_of, values

SIZES = dict(hidden_size=32, intermediate_size=48, num_attention_heads=4, num_key_value_heads=2)


def initialized(net, device):
    net.initialize(ctx=device)
    for i, parameter in enumerate(net.collect_params().values()):
        parameter.set_data(values(*parameter.shape, seed=i) / (4 if len(parameter.shape) > 1 else 1))
    return net


def llama(device, weights="float32"):
    net = initialized(Llama({**SIZES, "vocab_size": 50, "num_hidden_layers": 2}), device)
    net = net if weights == "float32" else quantize_weights(net, weights)
    net.hybridize(static_alloc=True, static_shape=True)
    return net


def arguments(net, position, cache):
    device = cache[0][0].context
    return np.array([[7]], "int64", ctx=device), None, np.array([[position]], "int64", ctx=device), cache


def test_a_step_is_one_graph_while_its_position_moves():
    net, twin, gpu = llama(mx.gpu()), llama(mx.cpu()), gpu_device()
    streams = [net.stream(prompt, 9, stop=()) for prompt in ([3, 1, 4], [1, 5, 9, 2, 6])]
    for stream, prompt in zip(streams, ([3, 1, 4], [1, 5, 9, 2, 6])):  # The second has another cache.
        tokens = [next(stream) for _ in range(4)]
        captures, replays = gpu.captures, gpu.replays
        tokens += [next(stream) for _ in range(4)]
        assert (gpu.captures - captures, gpu.replays - replays) == (0, 4)
        assert tokens == list(twin.stream(prompt, 8, stop=()))


def test_a_step_has_few_kernels_and_writes_its_cache_in_place():
    net = llama(mx.gpu())
    plans = [net.memory_plan(*arguments(net, 3, net.new_cache(1, size))) for size in (64, 4096)]
    assert plans[1].arena_bytes - plans[0].arena_bytes < 4096 * 2 * 8 * 4  # one layer's keys
    cache = net.new_cache(1, 64)
    with mx.profiler.profile() as profile:
        net(*arguments(net, 3, cache))
    with mx.profiler.profile() as profile:
        net(*arguments(net, 4, cache))
    calls = collections.Counter()
    for row in profile.rows():
        calls[row["kernel"]] += row["calls"]
    assert (calls["rows"], calls["attention"], calls["scatter"], calls["copy"]) == (5, 2, 4, 0)
    assert numpy.flatnonzero(cache[1][0].asnumpy().any(axis=(0, 1, 3))).tolist() == [3, 4]


def test_caches_that_take_turns_each_get_a_graph():
    results = []
    for device in mx.cpu(), mx.gpu():
        net = llama(device)
        caches, replays = [net.new_cache(1, 8) for _ in range(2)], gpu_device().replays
        logits = [net(*arguments(net, step // 2, caches[step % 2])) for step in range(8)]
        results.append([logits, caches])
    assert gpu_device().replays - replays == 6
    assert_close(*results[::-1])


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_rotary_embeddings_and_rms_norm_are_one_kernel_each(dtype, interleaved):
    def both(x, gamma):
        x = x.reshape(2, 3, 5, 16)  # An unknown width might be odd, and its halves would need a copy.
        return npx.rotary_embedding(x, interleaved=interleaved), npx.rms_norm(x, gamma)

    both, arrays = CachedFunction(both), (values(2, 3, 5, 16, dtype=dtype), values(16))
    assert_agrees(both, *arrays, gradients=True)
    assert kernels_of(both, *arrays)[-2:] == ["fused", "rows"]


@pytest.mark.parametrize("weights", ["bfloat16", "int8", "int4"])
def test_narrow_weights_are_widened_only_in_registers(weights):
    for depth, row_counts in (96, [1, 5, 70]), (45, [3, 70]):
        parts, weight = narrow_weight(numpy.random.default_rng(depth), weights, 70, depth)
        parts, bias = [np.array(x, x.dtype, ctx=mx.gpu()) for x in parts], values(70).as_in_context(mx.gpu())

        @compiled
        def dense(x: Value, bias: Value, *parts: Value):
            return p.relu(p.matmul(x, p.swap(p.unpack_weight(*parts, depth=x.shape[1]))) + bias)

        layer = CachedFunction(lambda x: dense(x, bias, *parts))  # noqa: B023
        for x in (values(rows, depth) for rows in row_counts):
            want = np.array(numpy.maximum(x.asnumpy() @ weight.T + bias.asnumpy(), 0), "float32")
            assert_close(layer(x.as_in_context(mx.gpu())), want)
            assert kernels_of(layer, x) == ["narrow_matmul"]


def test_a_decoder_with_narrow_weights_follows_the_cpu():
    logits = []
    for device in mx.gpu(), mx.cpu():
        net = llama(device, "int4")
        cache = net.new_cache(1, 8)
        logits.append([net(*arguments(net, position, cache)) for position in range(3)])
    assert_close(*logits, 5e-2)  # The CPU also rounds the data to 8 bits.
