"""Weights that a loop packs as it begins, against the same steps written out."""

import pytest

import mxgluon as mx
from mxgluon import nd
from tests.support.engine import assert_close, every_flag, hybridized, sample

foreach = nd.contrib.foreach


def unrolled(step, rows, state):
    for row in rows:
        _, state = step(row, state)
    return None, state


def steady(loop, rows, w):
    return loop(lambda row, h: ([], nd.tanh(nd.dot(h, w, transpose_b=True) + row)), rows, rows[0])[1]


def changing(loop, rows, w):
    return loop(
        lambda row, state: ([], [nd.tanh(nd.dot(state[0], state[1]) + row), -state[1]]), rows, [rows[0], w]
    )[1][0]


def nested(loop, rows, w):
    """The inner loop's weight is another in each round of the outer."""
    return loop(lambda row, h: ([], steady(loop, rows + h, w * row[0])), rows, rows[0])[1]


def operands(steps, batch, width, seed=0):
    return sample(steps, batch, width).as_nd_ndarray(), sample(
        width, width, seed=seed
    ).as_nd_ndarray() / width**0.5


def result_and_gradients(function, arrays):
    for x in arrays:
        x.attach_grad()
    with mx.autograd.record():
        y = function(*arrays)
    y.backward()
    return [x.asnumpy() for x in (y, *(x.grad for x in arrays))]


@every_flag
@pytest.mark.parametrize("program", [steady, changing, nested])
def test_each_call_and_each_round_sees_its_own_weights(program, flags):
    net = hybridized(lambda rows, w: program(foreach, rows, w), **flags)
    for seed, sizes in enumerate([(5, 7, 45), (5, 7, 45), (2, 7, 45), (6, 1, 130), (4, 40, 33)]):
        want = result_and_gradients(lambda rows, w: program(unrolled, rows, w), operands(*sizes, seed))
        for got, expected in zip(result_and_gradients(net, operands(*sizes, seed)), want, strict=True):
            assert_close(got, expected)


@pytest.mark.parametrize(("size", "stride", "groups"), [(3, 1, 1), (3, 2, 1), (1, 1, 1), (3, 1, 32)])
def test_a_convolution_in_a_loop_sees_its_weights(size, stride, groups):
    geometry = dict(kernel=(size, size), stride=(stride, stride), pad=(size // 2,) * 2, num_group=groups)

    def program(loop, rows, w):
        def conv(x):
            return nd.Convolution(x, w, no_bias=True, num_filter=32, **geometry)

        return loop(lambda row, h: ([], nd.sin(h + conv(row))), rows, conv(rows[0]))[1]

    def arrays(seed):
        return [
            sample(*shape, seed=seed).as_nd_ndarray() / 4
            for shape in [(4, 2, 32, 16, 16), (32, 32 // groups, size, size)]
        ]

    net = hybridized(lambda rows, w: program(foreach, rows, w))
    for seed in range(2):
        want = result_and_gradients(lambda rows, w: program(unrolled, rows, w), arrays(seed))
        for got, expected in zip(result_and_gradients(net, arrays(seed)), want, strict=True):
            assert_close(got, expected)


@pytest.mark.parametrize(("steps", "packs"), [(2, False), (12, True)])
def test_only_a_loop_of_several_rounds_packs_its_weight(steps, packs):
    net, (rows, w) = hybridized(lambda rows, w: steady(foreach, rows, w)), operands(steps, 8, 256)
    net(rows, w)
    lasting = [x for x in net.memory_plan(rows, w).buffers if "scratch" in x.name and x.last > x.first]
    assert any(x.bytes >= 4 * w.size for x in lasting) == packs
