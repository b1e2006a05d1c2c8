"""Kernels that stand for several layers, against those layers run one at a time in float64."""

import numpy as np
import pytest

import mxgluon as mx
from mxgluon._core import primitives as p
from mxgluon._core.engine import CachedFunction, Op
from tests.support.raw_kernels import pick, threads


def run(body, inputs, parameters=()):
    """The results of `body` as a hybridized block runs it, and its kernels with their implementations."""
    inputs, parameters = ([mx.nd.array(x, dtype="float32") for x in xs] for xs in (inputs, parameters))
    operator = Op(body, "under_test")
    function = CachedFunction(lambda *arrays: operator(*arrays, *parameters))
    results = function(*inputs)
    again = function(*inputs)
    results, again = (
        [x.asnumpy() for x in (xs if isinstance(xs, (list, tuple)) else [xs])] for xs in (results, again)
    )
    assert all(np.array_equal(x, y, equal_nan=True) for x, y in zip(results, again))
    return results, [(kernel, name) for kernel, name, _ in function._steps(tuple(inputs), {})]


def one_at_a_time(function, *arrays):
    return Op(function, "oracle")(*(mx.nd.array(x, dtype="float64") for x in arrays))


def assert_close(result, expected, note=""):
    assert result.shape == expected.shape
    assert np.linalg.norm(result - expected) <= 1e-5 * np.linalg.norm(expected), note


@pytest.mark.parametrize("workers", [1, 3])
def test_attention_matches_numpy_on_random_shapes_and_strides(workers):
    random = np.random.default_rng(workers)
    for _ in range(25):
        batch, heads = pick(random, 1, 2), pick(random, 1, 3)
        queries, keys = (pick(random, 1, 5, 24, 49, 130) for _ in "qk")
        depth, width = (pick(random, 1, 7, 16, 40, 65) for _ in "dw")
        sizes = (queries, depth), (keys, depth), (keys, width)
        q, k, v = (random.standard_normal((batch, rows, heads, columns)) for rows, columns in sizes)
        mask = random.standard_normal(
            pick(random, (keys,), (batch, 1, 1, keys), (queries, keys), (queries, 1))
        )
        masked, divides = pick(random, True, False), pick(random, True, False)

        def attend(q, k, v, mask, masked=masked, divides=divides):
            scores = p.matmul(p.transpose(q, (0, 2, 1, 3)), p.transpose(k, (0, 2, 3, 1)))
            scores = scores / 4 if divides else 0.25 * scores
            weights = p.softmax(mask + scores if masked else scores)
            return p.transpose(p.matmul(weights, p.transpose(v, (0, 2, 1, 3))), (0, 2, 1, 3))

        with threads(workers):
            (result,), steps = run(attend, [q, k, v, mask])
        weights = np.exp(np.einsum("bqhd,bkhd->bhqk", q, k) / 4 + mask * masked)
        expected = np.einsum("bhqk,bkhw->bqhw", weights / weights.sum(-1, keepdims=True), v)
        assert_close(result, expected, (q.shape, v.shape, mask.shape))
        assert "attention" in dict(steps) and "matmul" not in dict(steps)


def test_attention_gives_masked_keys_no_weight():
    random = np.random.default_rng(0)
    q, k, v = random.standard_normal((3, 2, 9, 8))
    mask = np.where(np.tri(9), 0, -np.inf)
    (result,), _ = run(lambda q, k, v, m: p.matmul(p.softmax(p.matmul(q, p.swap(k)) + m), v), [q, k, v, mask])
    assert_close(result[:, 0], v[:, 0])


def attend_by(weigh):
    def attend(q, k, v, mask):
        flat = [p.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:])) for x in (q, k, v)]
        scores = p.matmul(flat[0], p.swap(flat[1]))
        weights = weigh(p.reshape(scores, (*q.shape[:-1], k.shape[-2])), mask)
        return p.matmul(p.reshape(weights, scores.shape), flat[2])

    return attend


MASKINGS = {
    "masked softmax": lambda s, m: p.where(m > 0, p.softmax(p.where(m > 0, s / 3, -np.inf)), 0),
    "filled": lambda s, m: p.softmax(p.where(m > 0, -1e9, s) * 0.5),
    "filled and multiplied": lambda s, m: p.softmax(p.where(m > 0, s, -1e18)) * m,
    "filled from an array": lambda s, m: p.softmax(p.where(m > 0, s, m)),
    "two biases": lambda s, m: p.softmax(m - (s + m * m)),
    "capped": lambda s, m: p.softmax(2 * p.tanh(s / 2) + m),
}


def unfused(name, q, k, v, mask):
    return one_at_a_time(MASKINGS[name], q @ k.swapaxes(2, 3), mask).asnumpy().reshape(
        6, q.shape[2], -1
    ) @ v.reshape(6, -1, 8)


@pytest.mark.parametrize("name", MASKINGS)
def test_attention_is_one_kernel_however_it_is_masked(name):
    random, attend = np.random.default_rng(0), attend_by(MASKINGS[name])
    for _ in range(12):
        queries, keys = (pick(random, 2, 5, 31, 70) for _ in "qk")
        q, k, v = (random.standard_normal((2, 3, rows, 8)) for rows in (queries, keys, keys))
        shape = pick(random, (keys,), (2, 1, 1, keys), (3, queries, keys), (queries, 1), (2, 1, queries, 1))
        arrays = [q, k, v, random.standard_normal(shape)]
        (result,), steps = run(attend, arrays)
        assert "attention" in dict(steps) and "matmul" not in dict(steps)
        assert_close(result, unfused(name, *arrays), shape)


@pytest.mark.parametrize("causal", [False, True])
def test_the_masked_attention_layer_stores_no_scores(causal):
    net, x = mx.gluon.nn.MultiHeadAttention(32, 16, causal=causal), mx.nd.random.normal(shape=(2, 200, 32))
    mask = mx.nd.array([np.arange(200) % 3, np.zeros(200)])  # The second sample sees nothing.
    net.initialize(mx.init.Xavier())
    expected = net(x, None, None, mask).asnumpy()
    net.hybridize()
    with threads(1):
        assert_close(net(x, None, None, mask).asnumpy(), expected)
        assert net.memory_plan(x, None, None, mask).arena_bytes < 16 * 200 * 200 * 4 / 4


def test_a_handwritten_layer_merges_its_projections_and_copies_no_heads():
    from benchmarks.gluon_models import encoder

    net, x = encoder(1, 32, 4), mx.nd.random.normal(shape=(3, 7, 32))
    net.initialize(mx.init.Xavier())
    expected = net(x).asnumpy()
    net.hybridize()
    assert_close(net(x).asnumpy(), expected)
    with mx.profiler.profile() as profile:
        net(x)
    calls = {}
    for row in profile.rows("kernel"):
        calls[row["kernel"]] = calls.get(row["kernel"], 0) + row["calls"]
    assert calls == {"matmul": 4, "attention": 1, "layer_norm": 2}


@pytest.mark.parametrize("shape", [(2, 16, 9, 11), (3, 16, 1, 1), (1, 16, 1, 1), (2, 16, 5, 1)])
def test_convolutions_write_straight_into_a_concatenation(shape):
    random = np.random.default_rng(0)
    x = random.standard_normal(shape)
    weights = [random.standard_normal((n, 16, k, k)) / 9 for n, k in ((17, 1), (32, 3), (16, 5), (16, 1))]

    def joined(x, *weights):
        def conv(w):
            pads = (int(w.shape[2]) // 2,) * 2
            return p.conv(x, w, strides=(1, 1), dilations=(1, 1), pads_begin=pads, pads_end=pads, groups=1)

        a, b, c, twice = map(conv, weights)
        return -p.concat([p.relu(a), x, b, twice, p.tanh(c), twice], 1)

    (result,), steps = run(joined, [x], weights)
    assert_close(result, one_at_a_time(joined, x, *weights).asnumpy())
    # Of the parts, only `x` and `twice` are copied; `x` also to be channels-last.
    assert sum(name.startswith("copy") for _, name in steps) <= 4


class Chain:
    """Convolutions, each with a scale, a bias and a clamp. `links` are (filters, taps, stride, groups)."""

    def __init__(self, random, shape, links, residual):
        self.x, self.parameters, self.geometries = random.standard_normal(shape), [], []
        self.residual, channels = residual, shape[1]
        for filters, taps, stride, groups in links:
            weight = random.standard_normal((filters, channels // groups, taps, taps))
            self.parameters += [weight / weight[0].size ** 0.5, *random.uniform(0.5, 1, (2, filters, 1, 1))]
            # Some frameworks pad strided windows on one side only.
            begin = taps // 2 if stride == 1 else pick(random, 0, taps // 2)
            geometry = dict(strides=(stride,) * 2, pads_begin=(begin,) * 2, pads_end=(taps // 2,) * 2)
            self.geometries.append(dict(**geometry, dilations=(1, 1), groups=groups))
            channels = filters

    def link(self, index, x, weight, scale, bias, *residual):
        y = p.conv(x, weight, **self.geometries[index]) * scale + bias
        return p.clip(y + residual[0] if residual else y, low=0, high=6)

    def apply(self, x, parameters, call):
        y, last = x, len(self.geometries) - 1
        for i in range(last + 1):
            residual = [x] if self.residual and i == last else []
            y = call(lambda *xs, i=i: self.link(i, *xs), y, *parameters[3 * i : 3 * i + 3], *residual)
        return y

    def check(self):
        """Gives the implementation of the chain."""

        def body(x, *parameters):
            # Between two other steps, the chain's data and result are the arena's and may share memory.
            return -self.apply(-x, parameters, lambda link, *xs: link(*xs))

        (result,), steps = run(body, [-self.x], self.parameters)
        expected = self.apply(self.x, self.parameters, lambda *xs: one_at_a_time(*xs).asnumpy())
        assert_close(-result, expected, (self.x.shape, self.geometries))
        return dict(steps)["chained_convs"]


@pytest.mark.parametrize("workers", [1, 2, 3, 8, 16, 64])
def test_depthwise_and_pointwise_convolutions_run_in_strips(workers):
    random = np.random.default_rng(workers)
    implementations = []
    for _ in range(8):
        stride, wide, expands = pick(random, 1, 2), pick(random, 64, 80, 96), pick(random, True, True, False)
        links = [
            (wide, 1, 1, 1),
            (wide, pick(random, 3, 3, 5), stride, wide),
            (24 if expands else wide, 1, 1, 1),
        ]
        height, width = (random.integers(50, 64) * (1 if expands else stride) for _ in "hw")
        shape = (pick(random, 1, 1, 3), 24 if expands else wide, height, width)
        with threads(workers):
            implementations.append(Chain(random, shape, links[not expands :], stride == 1).check())
    assert any(name.endswith("in strips") for name in implementations)


@pytest.mark.parametrize("batch, workers", [(9, 1), (10, 2), (7, 3)])
def test_a_large_batch_runs_in_slices(batch, workers):
    links = [(16, 1, 1, 1), (16, 3, 1, 1), (64, 1, 1, 1)]
    with threads(workers):
        assert "in slices" in Chain(np.random.default_rng(batch), (batch, 64, 61, 63), links, True).check()


def test_a_chain_serves_sizes_that_it_was_not_traced_for():
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.Conv2D(64, 1), mx.gluon.nn.Conv2D(64, 3, 2, 1, groups=64), mx.gluon.nn.Conv2D(16, 1))
    net.initialize(mx.init.Xavier())
    inputs = [
        mx.nd.random.normal(shape=(n, 16, h, w))
        for n, h, w in [(2, 60, 60), (3, 2, 2), (2, 97, 41), (5, 2, 900)]
    ]
    expected = [net(x).asnumpy() for x in inputs]
    net.hybridize()
    for x, wanted in zip(inputs, expected):
        assert_close(net(x).asnumpy(), wanted)


@pytest.mark.parametrize("mode", ["lstm", "gru"])
@pytest.mark.parametrize("workers", [1, 3])
def test_the_time_loop_matches_the_definition(mode, workers):
    random = np.random.default_rng(workers)
    for _ in range(12):
        steps, batch, units = pick(random, 1, 2, 5), pick(random, 1, 7, 40), pick(random, 1, 9, 16, 150)
        width, attrs = p.GATES[mode] * units, dict(mode=mode, reverse=pick(random, True, False))
        x = random.standard_normal((steps, batch, 5))
        first = list(random.standard_normal((1 + (mode == "lstm"), batch, units)) * pick(random, 0, 1))
        weights = [
            random.standard_normal(shape) / units**0.5 for shape in [(width, 5), (width, units), width, width]
        ]

        def layer(x, *others, attrs=attrs, first=first):
            states = len(first)
            return p.recurrence(x, *others[states:], *others[:states], **attrs)

        with threads(workers):
            results, kernels = run(layer, *pick(random, ([x, *first], weights), ([x, *first, *weights], [])))
        expected = one_at_a_time(
            lambda *xs, attrs=attrs: p.run_cell(*xs, **attrs, limit=lambda cell: cell), x, *weights, *first
        )
        for result, wanted in zip(results, expected):
            assert_close(result, wanted.asnumpy(), (x.shape, units, attrs))
        assert "recurrent" in dict(kernels)
