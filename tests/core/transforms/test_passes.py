"""What the passes leave of a block, seen as the kernels that it runs."""

import numpy as np
import pytest

import mxgluon as mx
from mxgluon._core import primitives as p
from mxgluon._core.engine import Op
from mxgluon._core.graph import Graph, Value, inline
from mxgluon._core.transforms import decompose
from tests.support.engine import assert_close, convnet, counted, hybridized, kernels, sample, variable

WEIGHT, MATRIX, BIAS = sample(8, 8, 3, 3, seed=1), sample(6, 6, seed=2), sample(6, seed=3)


def conv(x):
    return mx.npx.convolution(x, WEIGHT, no_bias=True, kernel=(3, 3), pad=(1, 1), num_filter=8)


def checked_kernels(function, *args):
    net = hybridized(function)
    assert_close(net(*args), function(*args))
    return kernels(net, *args)


def test_batch_norm_and_relu_fold_into_convolutions_that_keep_their_layout():
    net, x = convnet(), sample(2, 3, 8, 8)
    assert_close(net(x), convnet(active=False)(x))
    steps = kernels(net, x)
    assert steps[:2] == ["stem_conv", "conv"] and steps[-1] == "matmul" and len(steps) <= 5


def test_a_residual_sum_and_its_relu_join_the_convolution():
    steps = checked_kernels(lambda x: mx.npx.relu(conv(mx.npx.relu(conv(x))) + x), sample(1, 8, 6, 6))
    assert steps == ["fused", "conv", "conv", "fused"]  # in and out of the convolutions' layout


def test_a_relu_stays_on_a_value_that_is_also_read_without_it():
    def function(x):
        skip = conv(x)
        return skip + conv(mx.npx.relu(skip))

    assert checked_kernels(function, sample(1, 8, 6, 6)).count("conv") == 2


@pytest.mark.parametrize("activation", [mx.npx.relu, mx.np.tanh, mx.npx.sigmoid])
def test_a_bias_and_an_activation_join_the_product(activation):
    assert checked_kernels(lambda x: activation(x @ MATRIX + BIAS), sample(2, 5, 6)) == ["matmul"]


def test_an_elementwise_chain_and_its_reduction_are_one_loop():
    steps = checked_kernels(
        lambda x, y: (mx.np.exp(x.T * y) / (1 + x.T[::-1]) ** 2).sum(axis=0), MATRIX, BIAS
    )
    assert steps == ["fused"]


def test_a_chain_too_long_for_one_loop_is_split():
    def function(*arrays):
        total = arrays[0]
        for x in arrays * 3:
            total = mx.np.sin(total) + x
        return total

    assert 1 < len(checked_kernels(function, *(sample(5, seed=i) for i in range(50)))) < 20


def test_repeated_and_dead_work_is_dropped():
    def function(x):
        mx.np.cumsum(x)
        return mx.np.cumsum(x @ x, axis=0) @ mx.np.cumsum(x @ x, axis=0)

    assert checked_kernels(function, sample(3, 3)) == ["matmul", "cumsum", "matmul"]


def test_work_on_parameters_alone_is_done_once():
    net = hybridized(lambda x: x + mx.np.cumsum(MATRIX @ MATRIX, axis=0))
    assert kernels(net, BIAS) == kernels(net, MATRIX) == kernels(net, BIAS) == ["fused"]
    assert counted(net, "preparations") == 1 < counted(net, "traces")


def test_no_gradient_is_computed_for_an_input_that_wants_none():
    net = hybridized(lambda a, b: a @ b)
    with mx.autograd.record():
        assert kernels(net, sample(3, 3), variable(3, 3)).count("matmul") == 2
        assert kernels(net, variable(3, 3), variable(3, 3)).count("matmul") == 3


@pytest.mark.parametrize("name", ["softmax", "LayerNorm"])
def test_a_composites_kernel_agrees_with_its_definition(name):
    operator = mx._core.engine.REGISTRY[name]

    def defined(*values):
        stand_ins = [Value(x.shape, x.dtype) for x in values]
        graph = decompose(Graph(stand_ins, [operator.body(*stand_ins)]), keep=lambda node: False)
        assert all(isinstance(node.op, p.Primitive) and node.op.definition is None for node in graph.nodes)
        return inline(graph, values)[0]

    arrays = [variable(4, 6), variable(6, seed=1), variable(6, seed=2)][: 1 if name == "softmax" else 3]
    results = []
    for run in operator, Op(defined, name):
        with mx.autograd.record():
            y = run(*arrays)
        results.append([y, *mx.autograd.grad(y, arrays, sample(4, 6, seed=3))])
        assert (set(kernels(run, *arrays)) == {"fused"}) == (run is not operator)
    for by_kernel, by_definition in zip(*results):
        assert_close(by_kernel, np.asarray(by_definition))
