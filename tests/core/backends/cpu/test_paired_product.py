"""The paired float32 tile: each row is accurate whatever it holds, and only layers use it."""

import numpy as np
import pytest

import mxgluon as mx
from mxgluon.gluon import nn

ROWS, DEPTH, UNITS = 47, 700, 200


@pytest.fixture(autouse=True)
def paired(monkeypatch):
    monkeypatch.setenv("MXGLUON_TILES", "paired")


@pytest.fixture
def x():
    return np.random.default_rng(0).standard_normal((ROWS, DEPTH), "float32")


@pytest.fixture
def w():
    return np.random.default_rng(1).standard_normal((UNITS, DEPTH), "float32") / 30


def dense(w):
    net = nn.Dense(len(w), in_units=w.shape[1], use_bias=False)
    net.initialize()
    net.weight.set_data(mx.nd.array(w))
    net.hybridize()
    return net


def is_paired(net, x):
    return any("paired" in step.implementation for step in net.explain(mx.nd.array(x)).steps)


def paired_product(x, w):
    net = dense(w)
    assert is_paired(net, x)
    return net(mx.nd.array(x)).asnumpy()


def errors(x, w, axis=1):
    exact = x.astype(float) @ w.T
    return np.linalg.norm(paired_product(x, w) - exact, axis=axis) / np.linalg.norm(exact, axis=axis)


@pytest.mark.parametrize("depth", [300, 301, 302, 512, 513, DEPTH])
def test_every_row_is_accurate_at_any_depth(x, w, depth):
    assert errors(x[:, :depth], w[:, :depth]).max() < 2e-6


def test_rows_and_units_of_any_size_are_accurate(x, w):
    sizes = np.float32(np.logspace(-25, 25, ROWS))
    assert errors(x * sizes[:, None], w).max() < 2e-6
    sizes = np.float32(np.logspace(-28, 28, UNITS))
    assert errors(x, w * sizes[:, None], axis=0).max() < 3e-6


@pytest.mark.parametrize("size", [10, 100, 1e3, 1e6])
@pytest.mark.parametrize("features", [[5], [0, 1], [3, 4, 600, 601]])
def test_outliers_that_the_weights_ignore_drown_nothing(x, w, features, size):
    x[:, features] *= size
    w[:, features] /= size
    assert errors(x, w).max() < 1e-5


@pytest.mark.parametrize("size", [1e3, 1e4, 1e8])
@pytest.mark.parametrize("units", [slice(3, 4), slice(None, None, 4)])
def test_large_weights_of_a_few_units_on_a_small_feature_drown_nothing(x, w, units, size):
    x[:, 7] /= size
    w[units, 7] *= size
    assert errors(x, w).max() < 1e-5


def test_a_large_mean_that_the_weights_cancel_is_as_accurate_as_directly(x, w, monkeypatch):
    x, w = x + 30, w - w.mean(1, keepdims=True)
    w[:, :352] -= w[:, :352].mean(1, keepdims=True)
    w[:, 352:] -= w[:, 352:].mean(1, keepdims=True)
    found = errors(x, w).max()
    monkeypatch.setenv("MXGLUON_TILES", "none")
    exact = x.astype(float) @ w.T
    direct = np.linalg.norm(dense(w)(mx.nd.array(x)).asnumpy() - exact, axis=1) / np.linalg.norm(
        exact, axis=1
    )
    assert found < max(1e-5, 1.5 * direct.max())


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, 3e38])
def test_what_is_not_finite_or_nearly_so_stays_in_its_row_or_unit(x, w, value):
    clean = paired_product(x, w)
    spoilt = x.copy()
    spoilt[7, 100] = value
    y = paired_product(spoilt, w)
    np.testing.assert_array_equal(np.delete(y, 7, 0), np.delete(clean, 7, 0))
    np.testing.assert_allclose(y[7], spoilt[7].astype(float) @ w.T, rtol=1e-5)

    w[9, 100] = value / 100
    np.testing.assert_allclose(paired_product(x, w), x.astype(float) @ w.T, rtol=1e-5, atol=2e-5)


def test_zeros_give_exact_zeros(x, w):
    x[3], w[::3], w[64:128] = 0, 0, 0
    y = paired_product(x, w)
    assert not y[3].any() and not y[:, ::3].any() and not y[:, 64:128].any()
    np.testing.assert_allclose(y, x.astype(float) @ w.T, atol=2e-5)


def test_one_row_reads_the_same_packed_weights_and_they_come_back_bit_for_bit(x, w):
    w[0] *= 1e3
    w[0, 1], w[1], w[2, 2] = 1e-44, w[1] * 1e-37, -0.0
    net = dense(w)
    assert is_paired(net, x) and not is_paired(net, x[:1])
    for rows in (x, x[:1], x, x[:1]):
        exact = rows.astype(float) @ w.T
        np.testing.assert_allclose(net(mx.nd.array(rows)).asnumpy(), exact, atol=1e-5 * abs(exact).max())
    assert net.weight.data().asnumpy().tobytes() == w.tobytes()


@pytest.mark.parametrize(
    "product", [mx.nd.dot, lambda a, b: mx.np.matmul(a.as_np_ndarray(), b.as_np_ndarray())]
)
def test_dot_is_exact_on_exact_inputs(product):
    random = np.random.default_rng(2)
    a, b = random.integers(0, 3000, (200, DEPTH)), random.integers(-3, 4, (DEPTH, 300))
    np.testing.assert_array_equal(product(mx.nd.array(a), mx.nd.array(b)).asnumpy(), a @ b)


def test_winograds_switch_turns_it_off_too(x, w, monkeypatch):
    monkeypatch.setenv("MXGLUON_WINOGRAD", "0")
    assert not is_paired(dense(w), x)


def test_an_unknown_kind_of_tile_is_an_error(x, w, monkeypatch):
    monkeypatch.setenv("MXGLUON_TILES", "paired,int4")
    with pytest.raises(mx.MXNetError, match="MXGLUON_TILES must be"):
        dense(w)(mx.nd.array(x))
