"""Activations and norms that `forward` spells out run as their composites do."""

import math

import pytest

import mxgluon as mx
from mxgluon import np, npx
from mxgluon._core.transforms.pipeline import watching
from tests.support.engine import assert_close, counted, hybridized, kernels, sample

GAMMA, BETA, MATRIX = sample(8, seed=1), sample(8, seed=2), sample(8, 8, seed=3)


def mean(x, axis=-1):
    return x.mean(axis=axis, keepdims=True)


def centred(x):
    return x - mean(x)


def one_centring(x):
    d = centred(x)
    return d / np.sqrt(mean(d * d) + 1e-5) * GAMMA + BETA


def classic_layer_norm(x):
    x, gamma, beta = (y.as_nd_ndarray() for y in (x, GAMMA, BETA))
    d = mx.nd.broadcast_sub(x, x.mean(axis=-1, keepdims=True))
    y = mx.nd.broadcast_mul(d, mx.nd.rsqrt(d.square().mean(axis=-1, keepdims=True) + 1e-5))
    return mx.nd.broadcast_add(mx.nd.broadcast_mul(y, gamma.reshape(1, -1)), beta).as_np_ndarray()


SPELLINGS = {
    "gelu": [
        lambda x: 0.5 * x * (1 + npx.erf(x / math.sqrt(2))),
        lambda x: x * 0.5 * (1.0 + npx.erf(x / np.sqrt(2.0))),
        lambda x: (npx.erf(0.7071067811865476 * x) + 1) * x / 2,
        lambda x: x * (0.5 * (1 + npx.erf(x / 2**0.5))),
        lambda x: x * (0.5 + 0.5 * npx.erf(x / 2**0.5)),
    ],
    "gelu_tanh": [
        lambda x: 0.5 * x * (1.0 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * np.power(x, 3.0)))),
        lambda x: x * (0.5 + 0.5 * np.tanh((0.044715 * x * x * x + x) * 0.7978845608)),
        lambda x: x / 2 * (np.tanh(0.79788456 * (x + x**2 * x * 0.044715)) + 1),
        lambda x: x * 0.5 * (1 + np.tanh(0.79788456 * x * (1 + 0.044715 * x * x))),
        lambda x: 0.5 * x * (1 + np.tanh(0.79788456 * x + 0.035677408 * x**3)),
        lambda x: 0.5 * x * (1 + np.tanh(x * (0.79788456 + 0.035677408 * np.square(x)))),
        lambda x: x * npx.sigmoid(1.5957691 * (x + 0.044715 * x**3)),
        lambda x: npx.leaky_relu(x, act_type="gelu_tanh"),
        mx.gluon.nn.GELU("tanh"),
    ],
    "silu": [
        lambda x: x * npx.sigmoid(x),
        lambda x: npx.activation(x, "sigmoid") * x,
        lambda x: x * npx.sigmoid(1.0 * x),
        lambda x: x / (1 + np.exp(-x)),
        lambda x: x * (1 / (np.exp(-x) + 1)),
        mx.gluon.nn.SiLU(),
    ],
    "hard_swish": [
        lambda x: x * np.clip(x + 3, 0, 6) / 6,
        lambda x: x * (np.clip(x + 3.0, 0.0, 6.0) / 6.0),
        lambda x: x * np.minimum(npx.relu(x + 3), 6) * (1 / 6),
        lambda x: np.minimum(np.maximum(0, x + 3), 6) / 6 * x,
        lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
        lambda x: x * npx.hard_sigmoid(x, 1 / 6),
    ],
    "layer_norm": [
        one_centring,
        classic_layer_norm,
        lambda x: centred(x) / np.sqrt(mean(centred(x) ** 2) + 1e-5),
        lambda x: GAMMA * centred(x) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5) + BETA,
        lambda x: BETA + centred(x) * (mean(np.square(centred(x))) + 1e-5) ** -0.5 * GAMMA,
        lambda x: centred(x) * (1 / np.sqrt(1e-5 + mean(centred(x) ** 2))) * GAMMA,
        lambda x: centred(x) / ((centred(x) ** 2).mean(-1)[..., None] + 1e-5) ** 0.5 + BETA,
    ],
    "rms_norm": [
        lambda x: x / np.sqrt(mean(x * x) + 1e-6) * GAMMA,
        lambda x: GAMMA * (x * npx.rsqrt(mean(x**2) + 1e-6)),
        lambda x: x * (np.square(x).sum(-1, keepdims=True) / x.shape[-1] + 1e-6) ** -0.5,
    ],
}
CASES = [
    pytest.param(name, spelling, id=f"{name}-{i}")
    for name, spellings in SPELLINGS.items()
    for i, spelling in enumerate(spellings)
]
NEAR_MISSES = [
    lambda x: 0.5 * x * (1 + npx.erf(x / 1.4)),
    lambda x: 0.5 * x * (1 + np.tanh(0.79788456 * (x + 0.0447 * x**3))),
    lambda x: 0.5 * x * (1 + np.tanh(0.79788456 * (x + 0.044715 * x**2))),
    lambda x: x * npx.sigmoid(0.79788456 * (x + 0.044715 * x**3)),
    lambda x: x * npx.sigmoid(1.702 * x),
    lambda x: x * npx.sigmoid(x[::-1]),
    lambda x: x * np.clip(x + 3, 0, 6) / 5,
    lambda x: (x - mean(x, 0)) / np.sqrt(mean((x - mean(x, 0)) ** 2, 0) + 1e-5),
    lambda x: centred(x) / np.sqrt(x.var(axis=-1, ddof=1, keepdims=True) + 1e-5),
    lambda x: centred(x) / (x.std(axis=-1, keepdims=True) + 1e-5),
    lambda x: x / np.sqrt((x * x).sum(-1, keepdims=True) + 1e-6),
    lambda x: x / np.sqrt((x * x).mean(-1) + 1e-6),
]


def recognized(function, x):
    """The primitives that are left once spellings are raised."""
    net, graphs = hybridized(function), []
    assert_close(hybridized(function)(x), function(x))
    with watching(graphs):
        net(x)
    return {node.op.name for node in dict(graphs)["recognize"].nodes} - {"scalar", "broadcast", "reshape"}


def result_and_gradients(function, x):
    gamma, beta = GAMMA.copy(), BETA.copy()
    for array in x, gamma, beta:
        array.attach_grad()
    with pytest.MonkeyPatch.context() as patch, mx.autograd.record():
        patch.setitem(globals(), "GAMMA", gamma)
        patch.setitem(globals(), "BETA", beta)
        y = function(x)
    y.backward(sample(*y.shape, seed=4))
    return y, x.grad, gamma.grad, beta.grad


@pytest.mark.parametrize(("name", "spelling"), CASES)
def test_a_spelling_becomes_its_composite(name, spelling):
    assert recognized(spelling, 4 * sample(5, 8)) == {name}


@pytest.mark.parametrize(("name", "spelling"), CASES)
def test_a_spelling_trains_as_it_does_eagerly(name, spelling):
    x = 4 * sample(5, 8)
    x[0, :2] = np.array([-3, 3])  # the corners of hard swish
    results = [result_and_gradients(function, x.copy()) for function in (hybridized(spelling), spelling)]
    for got, want in zip(*results, strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("spelling", NEAR_MISSES)
def test_what_only_resembles_a_composite_is_left_alone(spelling):
    assert not recognized(spelling, 4 * sample(8, 8)) & set(SPELLINGS)


def test_a_scale_for_each_row_stays_outside_the_norm():
    def function(x):
        return x / np.sqrt(mean(x * x) + 1e-6) * GAMMA.reshape(-1, 1)

    assert recognized(function, sample(8, 8)) == {"rms_norm", "mul"}


def test_a_constant_rounded_to_float32_is_another_number_in_float64():
    def function(x):
        return 0.5 * x * (1 + npx.erf(x * 0.70710677))

    assert recognized(function, sample(5, 8)) == {"gelu"}
    assert "gelu" not in recognized(function, sample(5, 8, dtype="float64"))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["gelu", "gelu_tanh", "silu", "hard_swish"])
def test_a_spelt_activation_joins_the_product_before_it(name, dtype):
    weight, x = MATRIX.astype(dtype), 3 * sample(5, 8, dtype=dtype)
    net = hybridized(lambda x: SPELLINGS[name][0](x @ weight))
    assert kernels(net, x) == ["matmul"]
    assert_close(net(x), SPELLINGS[name][0](x @ weight))


def test_a_spelt_layer_norm_gets_the_kernels_of_the_operator_in_training():
    x = sample(5, 8)
    x.attach_grad()
    with mx.autograd.record():
        expected = kernels(hybridized(lambda x: npx.layer_norm(x, GAMMA, BETA)), x)
        assert kernels(hybridized(one_centring), x) == expected and "layer_norm_grad" in expected


def test_a_spelt_rms_norm_is_one_kernel_in_each_direction():
    x = sample(5, 8)
    x.attach_grad()
    with mx.autograd.record():
        assert kernels(hybridized(SPELLINGS["rms_norm"][0]), x) == ["rms_norm", "rms_norm_grad"]


def test_gpt2s_gelu_in_an_onnx_file_joins_the_product_before_it(tmp_path):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 14]> layer (float[5, 8] x, float[8, 8] w) => (float[5, 8] y)
        <float half = {0.5}, float one = {1}, float three = {3},
         float a = {0.7978846}, float b = {0.044715}> {
            h = MatMul(x, w)
            halved = Mul(h, half)
            cube = Pow(h, three)
            term = Mul(cube, b)
            sum = Add(h, term)
            inner = Mul(sum, a)
            curve = Tanh(inner)
            gate = Add(curve, one)
            y = Mul(halved, gate)
        }""")
    onnx.save(model, tmp_path / "gelu.onnx")
    net, x = mx.onnx.import_to_gluon(tmp_path / "gelu.onnx"), 3 * sample(5, 8)
    assert kernels(net, x, MATRIX) == ["matmul"]
    assert_close(net(x, MATRIX), SPELLINGS["gelu_tanh"][0](x @ MATRIX))


def bare_norms(x):
    return centred(x) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-3) + x / np.sqrt(mean(x * x) + 1e-3)


def test_one_trace_of_spelt_norms_serves_every_size():
    net = hybridized(bare_norms)
    for shape in (3, 5), (4, 70), (2, 1), (0, 3), (3, 0):
        assert_close(net(sample(*shape)), bare_norms(sample(*shape)))
        assert counted(net, "traces") == 1 or min(shape) < 2


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", SPELLINGS)
def test_half_precision_spellings_follow_float32(name, dtype):
    x = sample(5, 8).astype(dtype)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(globals(), "GAMMA", GAMMA.astype(dtype))
        patch.setitem(globals(), "BETA", BETA.astype(dtype))
        y = hybridized(SPELLINGS[name][0])(x)
    assert y.dtype == x.dtype
    assert abs(y.astype("float32") - SPELLINGS[name][0](x.astype("float32"))).max() < 0.03


def test_a_spelling_is_found_in_the_body_of_a_loop():
    def function(x):
        return npx.foreach(lambda row, state: (one_centring(row + state), state), x, x[0])[0]

    net, x = hybridized(function), sample(3, 2, 8)
    assert "layer_norm" in kernels(net, x)
    assert_close(net(x), function(x))
