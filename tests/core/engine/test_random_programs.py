"""Random programs give NumPy's outputs, state and gradients, eager and under every flag of `hybridize`.

For a longer search, set MXGLUON_TEST_SEEDS to a range such as 0:3000.
"""

import os

import numpy as np
import pytest

import mxgluon as mx
from tests.support.programs import WRITABLE_FROM, Block, generate

SEEDS = range(*map(int, os.environ.get("MXGLUON_TEST_SEEDS", "0:24").split(":")))
FLAGS = [{"active": False}, {}, {"static_alloc": True}, {"static_alloc": True, "static_shape": True}]


def loss(pool, program, heads):
    return sum((pool[i] * head).sum() for i, head in zip(program.results, heads))


def curvature(total, variables, directions):
    """The second derivative of `total` along `directions`."""
    with mx.autograd.record():
        for _ in range(2):
            total = total + sum((x * x).sum() for x in variables)
            gradients = mx.autograd.grad(total, variables, create_graph=True)
            total = sum((g * mx.np.array(d, dtype=g.dtype)).sum() for g, d in zip(gradients, directions))
    return total.item()


def check_call(net, program, call, recording, random, curvatures):
    dtype = program.dtype
    tolerance = 2e-3 if dtype == "float32" else 1e-6
    inputs = net.load(call)
    variables = inputs[:3] + net.held[:3]

    mx.random.seed(1)
    on, pool, statistics = call.reference(program.steps, dtype)
    mx.random.seed(1)
    with (mx.autograd.record if recording else mx.autograd.pause)(call.training):
        outputs = net(*inputs)
    expected = [*(pool[i] for i in program.results), *pool[WRITABLE_FROM:8], *statistics]
    for ours, theirs in zip([*outputs, inputs[3], *net.held[3:]], expected, strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours.asnumpy(), theirs, rtol=tolerance / 10, atol=tolerance / 10)
    if not recording:
        return

    heads = [random.uniform(-1, 1, y.shape) for y in outputs]
    with mx.autograd.record():
        total = sum((y * mx.np.array(head, dtype=dtype)).sum() for y, head in zip(outputs, heads))
        total = total + 0 * variables[1].sum()
    if curvatures is not None:
        # It needs the inputs as they were, so a program that overwrites one may be refused.
        try:
            curvatures.append(curvature(total, variables, [np.ones(x.shape) for x in variables]))
        except mx.MXNetError as error:
            assert "changed in place" in str(error)
    directions = [random.uniform(-1, 1, x.shape) for x in variables]
    try:
        if random.random() < 0.3:
            total.backward(retain_graph=True)
        total.backward()
    except mx.MXNetError as error:
        # Eager steps keep the arrays that they read, so a later write may be refused. A trace has no such
        # limit.
        assert "changed in place" in str(error) and not net._active
        return
    above, below = (
        call.reference(program.steps, dtype, [step * d for d in directions], constants=on.constants)[1]
        for step in (1e-8, -1e-8)
    )
    slope = (loss(above, program, heads) - loss(below, program, heads)) / 2e-8
    parts = [x.grad.asnumpy() * d for x, d in zip(variables, directions)]
    scale = 1 + sum(abs(part).sum() for part in parts)
    assert sum(part.sum() for part in parts) == pytest.approx(slope, abs=tolerance * scale)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_agrees_with_numpy_in_every_mode(seed):
    program = generate(seed)
    print(program.steps, program.results, program.dtype, [call.arrays[0].shape for call in program.calls])
    curvatures = [[] if seed % 4 == 0 else None for _ in range(len(program.calls) + 1)]
    for flags in FLAGS:
        net, random = Block(program), np.random.default_rng(seed)
        net.hybridize(**flags)
        for call, found in zip([*program.calls, program.calls[0]], curvatures):
            for recording in (False, True):
                with mx.np_shape():
                    check_call(net, program, call, recording, random, found)
    for found in filter(None, curvatures):
        assert found == pytest.approx(found[:1] * len(found), rel=2e-3, abs=2e-3)
