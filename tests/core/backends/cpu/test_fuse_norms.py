"""Batch norm with a residual and ReLU in one kernel, against the same operators one by one."""

import numpy as np
import pytest

import mxgluon as mx
from tests.support.engine import assert_close, hybridized, kernels, sample

relu = mx.npx.relu


def norm(x, gamma, beta):
    mean, variance = mx.np.zeros_like(gamma), mx.np.ones_like(gamma)
    return mx.npx.batch_norm(x, gamma, beta, mean, variance, fix_gamma=False)


def read_before_relu(x, other, *weights):
    y = norm(x, *weights)
    return relu(y) * y


BLOCKS = {
    "relu": lambda x, other, *weights: relu(norm(x, *weights)),
    "residual": lambda x, other, *weights: other + norm(x, *weights),
    "both": lambda x, other, *weights: relu(norm(x, *weights) + other),
    "own input": lambda x, other, *weights: relu(norm(x, *weights) + x),
    "two norms": lambda x, other, *weights: relu(norm(x, *weights) + norm(other, *weights)),
    "late residual": lambda x, other, *weights: relu(norm(x, *weights) + mx.np.sin(other)),
    "broadcast residual": lambda x, other, *weights: relu(norm(x, *weights) + other[:1]),
    "read before relu": read_before_relu,
}


def operands(shape, dtype="float32"):
    return [
        sample(*size, seed=i, dtype=dtype) for i, size in enumerate([shape, shape, shape[1:2], shape[1:2]])
    ]


def result_and_gradients(function, arrays):
    for x in arrays:
        x.attach_grad()
    with mx.autograd.record():
        y = function(*arrays)
    y.backward(sample(*y.shape, seed=9, dtype=y.dtype))
    return [y, *(x.grad for x in arrays)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(5, 3), (300, 83), (3, 7, 5, 9), (4, 19, 37, 11)])
@pytest.mark.parametrize("name", BLOCKS)
def test_results_and_gradients_are_those_of_separate_operators(name, shape, dtype):
    fused = result_and_gradients(hybridized(BLOCKS[name]), operands(shape, dtype))
    for got, want in zip(fused, result_and_gradients(BLOCKS[name], operands(shape, dtype)), strict=True):
        assert_close(got, want)


def test_a_nan_spreads_as_it_does_through_separate_operators():
    results = []
    for function in (hybridized(BLOCKS["relu"]), BLOCKS["relu"]):
        arrays = operands((6, 3))
        arrays[0][2, 1] = np.nan
        results.append([np.isnan(y.asnumpy()).tolist() for y in result_and_gradients(function, arrays)])
    assert results[0] == results[1]


def test_relu_costs_no_kernel_in_either_direction():
    x, other, *weights = operands((8, 5))
    x.attach_grad()
    with mx.autograd.record():
        plain = kernels(hybridized(lambda x, other, *weights: norm(x, *weights)), x, other, *weights)
        assert kernels(hybridized(BLOCKS["relu"]), x, other, *weights) == plain
        assert kernels(hybridized(BLOCKS["both"]), x, other, *weights) == plain
    assert "batch_norm" in plain and "batch_norm_grad" in plain
