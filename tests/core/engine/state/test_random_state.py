"""Random blocks with Python state give the same results, state and gradients eagerly and hybridized."""

import random
import warnings

import numpy as np
from hypothesis import given, note
from hypothesis import strategies as st

import mxgluon as mx
from tests.support.engine import FLAGS
from tests.support.programs import examples
from tests.support.programs.stateful import stateful_programs


def flat(x):
    """The types, and the numbers, of all that `x` holds."""
    if isinstance(x, (mx.nd.NDArray, np.ndarray)):
        return [type(x).__name__, str(x.shape), *x.reshape(-1).tolist()]
    if isinstance(x, (list, tuple, dict)) or hasattr(x, "__dict__"):
        items = x if isinstance(x, (list, tuple)) else (x if isinstance(x, dict) else vars(x)).values()
        return [type(x).__name__, *(part for item in items for part in flat(item))]
    return [type(x).__name__, x]


def gradients(result, net, variable):
    """None if an array has changed since a step read it, which the two modes need not agree on."""
    arrays = [
        y for y in mx._core.engine.leaves(mx._core.engine.opened((result, net.state()))) if hasattr(y, "grad")
    ]
    with mx.autograd.record():
        loss = sum((y.sum() for y in arrays), variable.sum() + net.layer.bias.data().sum())
    try:
        loss.backward()
    except mx.MXNetError as error:
        assert "changed in place" in str(error) or "freed" in str(error)
        return None
    return [variable.grad, net.layer.bias.grad()]


def history(program, flags):
    """What the caller sees after each call, and its gradients."""
    for seed in mx.random.seed, random.seed, np.random.seed:
        seed(0)
    module = program.load()
    net = module.build()
    net.initialize()
    net.layer(mx.np.ones((1, 3)))
    net.hybridize(**flags)
    for turn in program.turns:
        getattr(net, f"change{turn.change}")(turn.number)
        variable = mx.np.sin(mx.np.arange(turn.rows * 3) + turn.number).reshape(-1, 3)
        variable.attach_grad()
        with (mx.autograd.record if turn.recording else mx.autograd.pause)():
            try:
                result = net(variable * 1, module.given, module.batch, turn.position)
            except KeyError:
                result = "failed"
        seen = flat([result, net.state(), mx._native.random_state()[1]])
        yield (
            seen,
            flat(slopes) if (slopes := turn.recording and gradients(result, net, variable)) else slopes,
        )


def assert_same(found, expected, what):
    assert len(found) == len(expected), what
    for x, y in zip(found, expected):
        assert abs(x - y) <= 1e-4 * (1 + abs(y)) if type(y) is type(x) is float else x == y, what


@examples(100)
@given(stateful_programs(), st.sampled_from([*FLAGS.values()]))
def test_a_block_with_state_equals_the_eager_one_over_several_calls(program, flags):
    note("\n".join([*program.steps, "# between calls:", *program.changes]))
    eager = list(history(program, {"active": False}))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(runs as Python|keeps recompiling|shares memory)")
        hybridized = list(history(program, flags))
    has_gradients = True
    for call, ((seen, slopes), (expected, wanted)) in enumerate(zip(hybridized, eager, strict=True)):
        assert_same(seen, expected, f"call {call}")
        # A backward that fails leaves a part of the history, which later calls may continue.
        has_gradients &= None not in (slopes, wanted)
        if has_gradients and wanted:
            assert_same(slopes, wanted, f"gradients of call {call}")
