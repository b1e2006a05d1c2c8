"""Random programs give the same outputs, state and gradients on NumPy, eagerly, hybridized and in ONNX
Runtime.

For a longer search, set MXGLUON_TEST_PROGRAMS to the number for each test, and vary MXNET_TEST_SEED.
"""

import contextlib
import itertools
import warnings

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import mxgluon as mx
from mxgluon._core.backends.cpu import convolution_chains
from tests.support.engine import FLAGS, Wrapped, check_placement
from tests.support.programs import ARGUMENTS, STATE, Block, Ours, Reference, examples, programs

EVERY_FLAG = [{**flags, "recompute": recompute} for recompute in (False, True) for flags in FLAGS.values()]
MODES = list(itertools.product([False, True], repeat=2))  # recording, and training


@pytest.fixture(scope="module", autouse=True)
def strict_back_end():
    """Dead buffers hold NaN, and small convolutions are chained as large ones are."""
    with pytest.MonkeyPatch.context() as patch, mx.np_shape():
        patch.setenv("MXGLUON_POISON", "1")
        patch.setattr(convolution_chains, "gains", lambda kernel, inputs, attrs: len(attrs["links"]) > 1)
        yield


def assert_agree(program, actual, expected, what):
    """Dicts of arrays, to rounding. Sums may cancel, so small results are held to the scale of the inputs."""
    tolerance = 1e-4 if program.dtype == "float32" else 1e-9
    for name, y in expected.items():
        assert actual[name].shape == y.shape, f"{what}: {name}"
        error = abs(actual[name] - y).max(initial=0)
        assert error <= tolerance * abs(y).max(initial=1), f"{what}: {name} is off by {error}"


def directions(arrays):
    return {
        name: np.cos(np.arange(x.size) * 1.7 + i).reshape(x.shape)
        for i, (name, x) in enumerate(arrays.items())
    }


def dot(arrays, others):
    return sum((x * mx.np.array(others[name], dtype=x.dtype)).sum() for name, x in arrays.items())


def in_loss(program, outputs):
    return {i: y for i, y in enumerate(outputs) if program.used[i]}


def variables_of(arrays):
    return {name: x for name, x in arrays.items() if name not in STATE}


def on_numpy(program, call, training, shift=0, constants=None):
    """The outputs and the state by name, the loss, and the constants. Given those, the state stays put."""
    values = program.values(call)
    moving = values if constants is None else variables_of(values)
    for name, direction in directions(moving).items() if shift else ():
        values[name] += shift * direction
    mx.random.seed(1)
    on = Reference(values, program.rate(call), training, program.dtype, constants)
    outputs = program.outputs(on, values)
    heads = directions(in_loss(program, outputs))
    found = dict(enumerate(outputs)) | {name: values[name] for name in STATE if name in values}
    found["draws"] = np.array(mx._native.random_state()[1])
    return found, sum((outputs[i] * head).sum() for i, head in heads.items()), on.constants


@contextlib.contextmanager
def unless_chaotic(program, training):
    """Discards a failing program if NumPy's own results jump as its inputs move by a rounding error."""
    try:
        yield
    except AssertionError:
        rounding, tolerance = (2e-7, 5e-5) if program.dtype == "float32" else (1e-15, 5e-10)
        for call, shift in itertools.product((0, 1), (rounding, -rounding)):
            still, moved = (on_numpy(program, call, training, by)[0] for by in (0, shift))
            for name, y in still.items():
                assume(abs(moved[name] - y).max(initial=0) < tolerance * abs(y).max(initial=1))
        raise


def on_ours(net, call, recording, training):
    """The outputs and the state by name, the loss, and the variables."""
    arrays = net.load(net.program.values(call))
    mx.random.seed(1)
    with (mx.autograd.record if recording else mx.autograd.pause)(training):
        outputs = net.call(arrays, net.program.rate(call))
        used = in_loss(net.program, outputs)
        loss = dot(used, directions(used)) + 0 * arrays["row"].sum() if recording else None
    found = dict(enumerate(outputs)) | {name: arrays[name] for name in STATE if name in arrays}
    found = {name: y.asnumpy() for name, y in found.items()}
    return found | {"draws": np.array(mx._native.random_state()[1])}, loss, variables_of(arrays)


def unless_overwritten(work):
    """Eager steps keep the arrays that they read, so after a write they may refuse a gradient."""
    try:
        return work()
    except mx.MXNetError as error:
        assert "changed in place" in str(error)


def gradients(loss, variables, twice=False):
    if twice:
        loss.backward(retain_graph=True)
    loss.backward()
    return {name: x.grad.asnumpy() for name, x in variables.items()}


def written(variables):
    """Which gradients backward has written."""
    return {name for name, x in variables.items() if x._fresh_grad}


def check_slope(program, call, training, found):
    """Gradients against NumPy's differences, which know nothing of views that have no history."""
    if program.has("detach") or program.has("index_unrecorded"):
        return
    constants = on_numpy(program, call, training)[2]
    above, below = (on_numpy(program, call, training, shift, constants)[1] for shift in (1e-8, -1e-8))
    parts = [found[name] * direction for name, direction in directions(found).items()]
    tolerance = (1e-4 if program.dtype == "float32" else 1e-5) * (1 + sum(abs(x).sum() for x in parts))
    assert sum(x.sum() for x in parts) == pytest.approx((above - below) / 2e-8, abs=tolerance)


def hybridized(program, flags):
    net = Block(program)
    net.hybridize(**flags)
    return net


def check_calls(program, nets, calls, recording, training):
    eager, checked = Block(program), {}
    for call in calls:
        if call not in checked:
            expected, loss, variables = on_ours(eager, call, recording, training)
            assert_agree(program, expected, on_numpy(program, call, training)[0], "eager against NumPy")
            slopes = recording and unless_overwritten(lambda: gradients(loss, variables))  # noqa: B023
            checked[call] = expected, slopes, written(variables)
        expected, slopes, reached = checked[call]
        for net in nets:
            found, loss, variables = on_ours(net, call, recording, training)
            assert_agree(program, found, expected, f"call {call}")
            if recording:
                found = gradients(loss, variables, twice=program.seed % 3 == 0)
                assert_agree(program, found, slopes or {}, f"gradients of call {call}")
                if slopes:
                    assert written(variables) == reached
                if net is nets[0] and not (call and slopes):
                    check_slope(program, call, training, found)


@examples(150)
@given(programs(), st.sampled_from(EVERY_FLAG), st.sampled_from(MODES))
def test_a_hybridized_program_equals_the_eager_one(program, flags, mode):
    with unless_chaotic(program, mode[1]):
        check_calls(program, [hybridized(program, flags)], [0, 1], *mode)


@examples(10)
@given(programs())
def test_one_block_serves_every_mode_under_every_flag(program):
    nets = [hybridized(program, flags) for flags in EVERY_FLAG]
    for mode in [*MODES, MODES[0]]:
        with unless_chaotic(program, mode[1]):
            check_calls(program, nets, [0, 1, 0], *mode)


def curvature(net, training):
    """The loss's second derivative along one direction."""
    _, total, variables = on_ours(net, 0, True, training)
    with mx.autograd.record(training):
        for _ in range(2):
            total = total + sum((x * x).sum() for x in variables.values())
            found = mx.autograd.grad(total, list(variables.values()), create_graph=True)
            total = dot(dict(zip(variables, found)), directions(variables))
    return total.item()


@examples(15)
@given(programs(), st.sampled_from(EVERY_FLAG), st.booleans())
def test_second_derivatives_equal_the_eager_ones(program, flags, training):
    nets = Block(program), hybridized(program, flags)
    expected, found = (unless_overwritten(lambda net=net: curvature(net, training)) for net in nets)
    if None not in (expected, found):
        with unless_chaotic(program, training):
            assert found == pytest.approx(expected, rel=2e-3, abs=2e-3)


@examples(40)
@given(programs(), st.sampled_from(EVERY_FLAG), st.sampled_from(MODES))
def test_the_planner_never_overlaps_two_live_buffers(program, flags, mode):
    check_plans(hybridized(program, flags), *mode)


def check_plans(net, recording, training):
    for call in (0, 1):
        arrays = net.load(net.program.values(call))
        with (mx.autograd.record if recording else mx.autograd.pause)(training):
            check_placement(net.memory_plan([arrays[name] for name in ARGUMENTS], net.program.rate(call)))


def check_onnx(program, opset, path):
    run_onnx = pytest.importorskip("tests.support.onnx_runtime").run_onnx
    values = program.values(0)
    arrays = {name: mx.np.array(x, dtype=program.dtype) for name, x in values.items()}

    def forward(*arguments):
        given = arrays | dict(zip(ARGUMENTS, arguments))
        given |= {name: given[name].copy() for name in STATE if name in given}  # A model has no state.
        return [*program.outputs(Ours(given, program.rate(0)), given), given["state"], given["counter"]]

    inputs = [[program.values(call)[name].astype(program.dtype) for name in ARGUMENTS] for call in (0, 1)]
    axes = [dict(enumerate(names)) for names in ["nm", "m", "n-m", "n-hm", "nm", "nm"]]
    axes = [{axis: name for axis, name in each.items() if name != "-"} for each in axes]
    net, example = Wrapped(forward), [arrays[name] for name in ARGUMENTS]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            net.export_onnx(path, *example, dynamic_axes=axes, opset=opset)
    except (mx.MXNetError, UserWarning):  # The program depends on its sizes, and the export has said so.
        net.export_onnx(path, *example, opset=opset)
        del inputs[1:]
    for each in inputs:
        expected = {i: y.asnumpy() for i, y in enumerate(net(*map(mx.np.array, each)))}
        with unless_chaotic(program, False):
            assert_agree(program, run_onnx(path, *each), expected, "ONNX Runtime")


@examples(40)
@given(programs(repeatable=True), st.sampled_from([17, 13, 21]))
def test_onnx_runtime_gives_the_eager_outputs(tmp_path_factory, program, opset):
    check_onnx(program, opset, tmp_path_factory.getbasetemp() / "random.onnx")
