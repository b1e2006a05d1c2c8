"""Attention's kernels, against the same code run one operator at a time in float64."""

import numpy as np
import pytest

import mxgluon as mx
from mxgluon import npx
from mxgluon._core.engine import CachedFunction
from tests.support.raw_kernels import threads

SHAPES = (2, 4, 130, 8), (2, 2, 300, 8), (2, 2, 300, 5)


def operands(shapes=SHAPES, dtype="float32"):
    random = np.random.default_rng(0)
    return [mx.np.array(random.standard_normal(shape).astype("float32"), dtype=dtype) for shape in shapes]


def train(function, arrays, *masks):
    """The result and the gradients."""
    for x in arrays:
        x.attach_grad()
    mx.random.seed(1)
    with mx.autograd.record():
        y = function(*arrays, *masks)
    y.backward(mx.np.cos(mx.np.arange(y.size, dtype=y.dtype)).reshape(y.shape))
    return [x.asnumpy() for x in (y, *(x.grad for x in arrays))]


def kernels(function, *arrays):
    with mx.autograd.record():
        return [kernel for kernel, _, _ in function._steps(arrays, {})]


def assert_all_close(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=2e-5 * abs(np.nan_to_num(wanted)).max(initial=0))


def by_hand(weigh):
    def attend(q, k, v, mask):
        k, v = (mx.np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
        flat = [x.reshape(-1, *x.shape[2:]) for x in (q, k, v)]
        scores = npx.batch_dot(flat[0], flat[1], transpose_b=True).reshape(*q.shape[:3], -1)
        weights = weigh(scores / 3, mask).reshape(-1, q.shape[2], k.shape[2])
        return npx.batch_dot(weights, flat[2]).reshape(*q.shape[:3], -1)

    return attend


def padded_causal_mask(queries=130, keys=300):
    """The first sample's early queries see no key."""
    starts = np.reshape([keys - queries // 2, 70], (2, 1, 1, 1))
    return mx.np.array(
        np.tri(queries, keys, keys - queries, bool) & (np.arange(keys) >= starts), dtype="bool"
    )


WEIGHINGS = {
    "masked softmax": lambda s, m: npx.masked_softmax(s, m),
    "filled": lambda s, m: npx.softmax(mx.np.where(m, s, -1e9)),
    "filled where it is false": lambda s, m: npx.softmax(mx.np.where(~m, -1e18, s)) * m.astype(s.dtype),
    "filled mildly": lambda s, m: npx.softmax(mx.np.where(m, s, -2.0)),
    "filled and shown again": lambda s, m: npx.softmax(mx.np.where(m, mx.np.where(m, s, -np.inf), 0.0)),
    "filled and scaled down": lambda s, m: npx.softmax(mx.np.where(m, s, -1e9) * 1e-9),
    "capped": lambda s, m: npx.softmax(1 - 2 * mx.np.tanh(s / 2) - m.astype(s.dtype)),
    "dropped": lambda s, m: npx.dropout(npx.masked_softmax(s, m), 0.3),
    "dropped by rows": lambda s, m: npx.dropout(npx.softmax(s), 0.3, axes=(3,)),
}


@pytest.mark.parametrize("name", WEIGHINGS)
def test_handwritten_attention_trains_on_the_kernels(name):
    attend, mask, arrays = by_hand(WEIGHINGS[name]), padded_causal_mask(), operands()
    compiled = CachedFunction(attend)
    with threads(3):
        assert_all_close(train(compiled, arrays, mask), train(attend, operands(dtype="float64"), mask))
        used = kernels(compiled, *arrays, mask)
    assert {"attention", "attention_grad"} <= set(used) and "matmul" not in used
    assert ("random_uniform" in used) == (name == "dropped by rows")


@pytest.mark.parametrize("queries", [1, 130])
@pytest.mark.parametrize("fill", [-np.inf, -1e9])
def test_a_handwritten_row_that_sees_nothing_is_as_it_is_eagerly(queries, fill):
    attend = by_hand(lambda s, m: npx.softmax(s + mx.np.where(m, 0.0, fill)))
    arrays = [*operands([(2, 2, queries, 16), *[(2, 1, 3000, 16)] * 2]), padded_causal_mask(queries, 3000)]
    with threads(3):
        assert_all_close([CachedFunction(attend)(*arrays).asnumpy()], [attend(*arrays).asnumpy()])


def test_dropout_in_the_operator_draws_as_it_does_by_hand():
    mask = padded_causal_mask()
    results = train(lambda *xs: npx.attention(*xs, scale=1 / 3, dropout=0.3), operands(), mask)
    assert_all_close(results, train(by_hand(WEIGHINGS["dropped"]), operands(dtype="float64"), mask))


@pytest.mark.parametrize("queries", [1, 40])
def test_keys_beyond_the_filled_length_are_not_read(queries):
    q, k, v = operands([(1, 9, queries, 64), *[(1, 3, 2048, 64)] * 2])
    for filled in 1, 70, 700:
        k2, v2 = (mx.np.where(mx.np.arange(2048)[:, None] < filled, x, np.nan) for x in (k, v))
        result = npx.attention(q, k2, v2, mx.np.arange(2048) < filled)
        assert_all_close([result.asnumpy()], [npx.attention(q, k[:, :, :filled], v[:, :, :filled]).asnumpy()])


def test_training_stores_no_scores_and_reads_heads_in_place():
    class Attend(mx.gluon.HybridBlock):
        def forward(self, q, k, v):
            q, k, v = (x.reshape(*x.shape[:2], -1, 8).transpose(0, 2, 1, 3) for x in (q, k, v))
            y = npx.attention(q, k, v, causal=True, dropout=0.1)
            return y.transpose(0, 2, 1, 3).reshape(q.shape[0], q.shape[2], -1)

    net, arrays = Attend(), operands([(1, 2000, 32), *[(1, 2000, 16)] * 2])
    net.hybridize()
    for x in arrays:
        x.attach_grad()
    with threads(1), mx.autograd.record():
        assert net.memory_plan(*arrays).arena_bytes < 2000 * 2000 / 2  # The scores would take 32 times that.
    assert kernels(CachedFunction(net.forward), *arrays)[:2] == ["attention", "attention_grad"]


@pytest.mark.parametrize("repeats_first", [False, True])
def test_repeated_heads_are_read_from_the_projections(repeats_first):
    def attend(q, k, v):
        k, v = (
            x.repeat(3, axis=2).swapaxes(1, 2) if repeats_first else x.swapaxes(1, 2).repeat(3, axis=1)
            for x in (k, v)
        )
        return npx.softmax(q.swapaxes(1, 2) @ k.swapaxes(2, 3)) @ v

    shapes, compiled = [(2, 9, 6, 4), *[(2, 11, 2, 4)] * 2], CachedFunction(attend)
    arrays = operands(shapes)
    assert_all_close(train(compiled, arrays), train(attend, operands(shapes, "float64")))
    assert kernels(compiled, *arrays) == ["attention", "attention_grad"]


def test_a_learnt_bias_and_scale_get_their_gradients():
    def attend(q, k, v, bias, scale):
        return npx.softmax(q @ k.swapaxes(2, 3) * scale + bias) @ v

    shapes = [*[(2, 2, 9, 4)] * 3, (2, 9, 9), ()]
    expected = train(attend, operands(shapes, "float64"))
    assert_all_close(train(CachedFunction(attend), operands(shapes)), expected)


@pytest.mark.parametrize("compiles", [False, True])
def test_second_derivatives_pass_through_the_kernels(compiles):
    def curvature(attend, dtype):
        arrays = operands([(2, 4, 6, 8), (2, 2, 9, 8), (2, 2, 9, 5)], dtype)
        for x in arrays:
            x.attach_grad()
        with mx.autograd.record():
            y = attend(*arrays, mx.np.arange(9) % 4 > 0)
            penalty = sum((g * g).sum() for g in mx.autograd.grad((y * y).sum(), arrays, create_graph=True))
        penalty.backward()
        return [x.grad.asnumpy() for x in arrays]

    attend = by_hand(WEIGHINGS["filled"])
    fused = CachedFunction(attend) if compiles else lambda *xs: npx.attention(*xs, scale=1 / 3)
    assert_all_close(curvature(fused, "float32"), curvature(attend, "float64"))


@pytest.mark.parametrize("sizes", [(0, 3, 4, 2), (3, 0, 4, 2), (3, 3, 0, 2), (3, 3, 4, 0)])
def test_an_empty_axis_gives_what_the_products_would(sizes):
    queries, keys, depth, width = sizes
    shapes = (2, 2, queries, depth), (2, 2, keys, depth), (2, 2, keys, width)
    expected = train(lambda q, k, v: npx.softmax(q @ k.swapaxes(2, 3)) @ v, operands(shapes, "float64"))
    assert_all_close(train(lambda *xs: npx.attention(*xs, scale=1.0), operands(shapes)), expected)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(1, 3, 2, 4), (1, 2, 2, 4), (1, 2, 2, 4)], "2 heads of keys do not divide 3"),
        ([(1, 2, 2, 4), (1, 2, 2, 5), (1, 2, 2, 4)], "differ in batch size or width"),
        ([(1, 2, 2, 4), (1, 2, 2, 4), (1, 2, 3, 4)], "may differ only in width"),
        ([*[(1, 2, 2, 4)] * 3, (3, 2)], "does not broadcast"),
    ],
)
def test_shapes_that_do_not_fit_are_named(shapes, message):
    with pytest.raises(mx.MXNetError, match=message):
        npx.attention(*operands(shapes))


@pytest.mark.parametrize("way", ["recompute", "loop"])
def test_dropout_is_drawn_alike_wherever_backward_repeats_forward(way):
    attend = by_hand(WEIGHINGS["dropped"])

    class Twice(mx.gluon.HybridBlock):
        def forward(self, q, k, v, mask):
            def step(_, states):
                y = npx.attention(states[0], k, v, mask, scale=1 / 3, dropout=0.3)
                return y, [y]

            if way == "loop":
                return npx.foreach(step, mx.np.zeros(2), [q])[1][0]
            return step(None, step(None, [q])[1])[0]

    net, mask, shapes = Twice(), padded_causal_mask(20, 90), [(2, 4, 20, 8), *[(2, 2, 90, 8)] * 2]
    net.hybridize(recompute=way == "recompute")
    expected = train(lambda q, *rest: attend(attend(q, *rest), *rest), operands(shapes, "float64"), mask)
    assert_all_close(train(net, operands(shapes), mask), expected)
