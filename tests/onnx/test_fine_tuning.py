"""What training may change in an imported model, and the gradients at masked places."""

import numpy as np
import pytest

import mxgluon as mx
from mxgluon import autograd
from tests.support.onnx_runtime import run_onnx
from tests.support.op_table import floats

f32 = np.float32
ABOVE = np.triu(np.ones((4, 4), f32), 1)
ANGLES = np.arange(4, dtype=f32)[:, None] * f32([1, 0.1])
SCORED = "s = MatMul(x, w) m = Add(s, b) y = Softmax(m)"
BUFFERS = {
    "an infinite mask": (SCORED, np.where(ABOVE, -np.inf, 0)),
    "a finite mask": (SCORED, ABOVE * -1e4),
    "a mild mask": (SCORED, ABOVE * -100),
    "ALiBi": (SCORED, abs(np.arange(4) - np.arange(4)[:, None]) * -0.25),
    "a mask of keys": (SCORED, [0, 0, -100, -100]),
    "a scale of scores": ("s = MatMul(x, w) q = Div(s, b) m = Add(q, x) y = Softmax(m)", [8]),
    "a factor": ("s = MatMul(x, w) y = Mul(s, b)", 1 - ABOVE),
    "a condition": ("s = MatMul(x, w) c = Cast<to=9>(b) y = Where(c, s, x)", floats(4, 4)),
    "sinusoids": ("s = MatMul(x, w) y = Add(s, b)", np.concatenate([np.sin(ANGLES), np.cos(ANGLES)], 1)),
    "frequencies": (
        "t = Constant<value = float[4, 1] {0, 1, 2, 3}>() a = Mul(t, b) c = Cos(a) d = Sin(a)"
        " s = MatMul(x, w) u = Mul(s, c) y = Add(u, d)",
        [1, 0.1, 0.01, 0.001],
    ),
    "an input's mean": ("c = Sub(x, b) y = MatMul(c, w)", [0.485, 0.456, 0.406, 0.5]),
    "an epsilon": ("s = MatMul(x, w) q = Mul(s, s) v = Add(q, b) r = Sqrt(v) y = Div(s, r)", [1e-6]),
    "the mask of Attention": (
        "s = MatMul(x, w) y = Attention<q_num_heads=1, kv_num_heads=1>(s, s, s, b)",
        floats(4, 4),
    ),
}


def model(save, nodes, b):
    return save(
        f"(float[1, 4, 4] x) => (float[1, 4, 4] y) {{ {nodes} }}", 23, w=np.eye(4, dtype=f32), b=f32(b)
    )


def train(net, x):
    trainer = mx.gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.01, "wd": 0.1})
    for _ in range(2):
        with autograd.record():
            loss = ((net(x) - x) ** 2).sum()
        loss.backward()
        trainer.step(1)
    return {name: parameter.data().asnumpy() for name, parameter in net.collect_params().items()}


@pytest.mark.parametrize(("nodes", "b"), BUFFERS.values(), ids=BUFFERS)
def test_a_fixed_buffer_is_left_alone(nodes, b, save):
    after = train(mx.onnx.import_to_gluon(model(save, nodes, b)), mx.np.array(floats(1, 4, 4)))
    np.testing.assert_array_equal(after["b"], f32(b))
    assert np.isfinite(after["w"]).all() and (after["w"] != np.eye(4)).any()


@pytest.mark.parametrize(
    ("nodes", "b"),
    [
        (SCORED, floats(4, 4)),
        (SCORED, np.zeros((4, 4))),
        (SCORED, [0, 1, 0, 0]),
        ("s = MatMul(x, w) y = Mul(s, b)", np.ones(4)),
        ("s = MatMul(x, w) y = MatMul(s, b)", 1 - ABOVE),
        ("s = MatMul(x, w) y = Sub(s, b)", floats(4)),
    ],
)
def test_what_may_have_been_learnt_is_trained(nodes, b, save):
    after = train(mx.onnx.import_to_gluon(model(save, nodes, b)), mx.np.array(floats(1, 4, 4)))
    assert (after["b"] != f32(b)).any()


def test_the_caller_freezes_more_or_less(save):
    def requests(**options):
        net = mx.onnx.import_to_gluon(path, **options)
        return [parameter.grad_req for parameter in net.collect_params().values()]

    path = model(save, SCORED, ABOVE * -100)
    assert requests() == requests(frozen=".*", trainable=["w"]) == ["write", "null"]
    assert requests(frozen="w", trainable="b") == ["null", "write"]
    with pytest.raises(ValueError, match="'v' in `frozen` matches none of the model's parameters: 'w', 'b'"):
        requests(frozen=["w", "v"])


def test_a_symbol_marks_its_buffers(save):
    notes = mx.onnx.import_model(model(save, SCORED, ABOVE * -100))[0].attr_dict()
    assert [float(notes[name][key]) for name in "wb" for key in ("__lr_mult__", "__wd_mult__")] == [
        1,
        1,
        0,
        0,
    ]


CLEARED = "n = IsNaN(p) y = Where(n, zero, p)"


@pytest.mark.parametrize(
    "nodes",
    [
        f"m = Add(s, b) p = Softmax(m) {CLEARED}",
        f"m = Add(s, b) l = LogSoftmax(m) p = Exp(l) {CLEARED}",
        "m = Add(s, b) l = ReduceLogSumExp(m, last) e = Exp(l) y = Add(e, s)",
        "y = Attention<q_num_heads=1, kv_num_heads=1>(s, s, s, b)",
        "k = Equal(b, zero) y = Attention<q_num_heads=1, kv_num_heads=1>(s, s, s, k)",
        "k = Equal(b, zero) m = Where(k, s, zero) y = LpNormalization(m)",
        "k = Equal(b, zero) m = Where(k, s, zero) l = ReduceL2(m, last) y = Add(l, s)",
    ],
)
def test_a_fully_masked_row_has_finite_gradients(nodes, save):
    def written(w):
        constants = dict(b=f32(np.where(np.tril(np.ones((4, 4)), -1), 0, -np.inf)), zero=f32(0), last=[-1])
        return save(
            f"(float[1, 4, 4] x) => (float[1, 4, 4] y) {{ s = MatMul(x, w) {nodes} }}", 23, w=w, **constants
        )

    x, w, step = floats(1, 4, 4), floats(4, 4), floats(4, 4, seed=1) / 200
    net = mx.onnx.import_to_gluon(written(w))
    with autograd.record():
        y = net(mx.np.array(x))
        loss = (y * mx.np.array(x)).sum()
    loss.backward()
    np.testing.assert_allclose(y.asnumpy(), run_onnx(written(w), x)[0], atol=1e-5)
    ahead, behind = ((run_onnx(written(w + sign * step), x)[0] * x).sum() for sign in (1, -1))
    slope = (net.collect_params()["w"].grad().asnumpy() * step).sum()
    np.testing.assert_allclose(slope, (ahead - behind) / 2, rtol=0.02, atol=1e-5)


def test_an_infinite_mask_survives_the_training_of_a_symbol(save):
    mask = BUFFERS["an infinite mask"][1]
    graph, arguments, _ = mx.onnx.import_model(model(save, SCORED, mask))
    net = mx.gluon.SymbolBlock(graph, [mx.sym.var("x")])
    net.collect_params().load_dict(arguments)
    after = train(net, mx.nd.array(floats(1, 4, 4)))
    np.testing.assert_array_equal(after["b"], mask)
    assert np.isfinite(after["w"]).all() and (after["w"] != np.eye(4)).any()
