"""`foreach`, `while_loop` and `cond`: eager, hybridized, as symbols and through files."""

import numpy
import pytest

import mxgluon as mx
from mxgluon import autograd, gluon, nd, sym
from tests.support.op_table.case import floats


def running_product(F, x, w):
    outputs, states = F.contrib.foreach(
        lambda row, s: ([row * s[0], row], [s[0] * w + row, s[1]]), x, [w, w * 2]
    )
    return [*outputs, *states]


def doubling(F, x, w):
    def step(total, count):
        return [total * w], [total * 2 + F.abs(w), count + 1]

    start = [F.abs(F.sum(x, axis=0)), F.zeros((1,))]
    outputs, states = F.contrib.while_loop(
        lambda total, count: F.sum(total) < 30, step, start, max_iterations=8
    )
    return [*outputs, *states]


def branch(F, x, w):
    return F.contrib.cond(
        F.sum(x) > 0, lambda: [F.broadcast_mul(x, w), w], lambda: [F.sin(x), F.sum(x, axis=0)]
    )


def branch_in_a_loop(F, x, w):
    def step(row, state):
        new = F.contrib.cond(F.sum(row) > 0, lambda: state + row * w, lambda: state * 0.5)
        return new, new

    return list(F.contrib.foreach(step, x, w))


PROGRAMS = pytest.mark.parametrize("program", [running_product, doubling, branch, branch_in_a_loop])
INPUTS = [(floats(4, 3), floats(3)), (-floats(4, 3), floats(3, seed=1)), (floats(6, 2), floats(2))]


def values_and_gradients(function, inputs):
    arrays = [nd.array(x) for x in inputs]
    for x in arrays:
        x.attach_grad()
    with autograd.record():
        results = function(*arrays)
        loss = sum(nd.sin(y).sum() for y in results)
    loss.backward()
    return [y.asnumpy() for y in (*results, *(x.grad for x in arrays))]


def assert_like_eager(program, function):
    for inputs in INPUTS:
        want = values_and_gradients(lambda *arrays: program(nd, *arrays), inputs)
        for a, b in zip(values_and_gradients(function, inputs), want, strict=True):
            numpy.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)


def hybridized(program):
    block = gluon.nn.HybridLambda(program)
    block.hybridize(static_alloc=True, static_shape=True)
    return block


def test_eager_foreach_is_a_python_loop():
    x = floats(4, 3)
    outputs, total = nd.contrib.foreach(lambda row, s: (s + row, s + row), nd.array(x), nd.zeros(3))
    numpy.testing.assert_allclose(outputs.asnumpy(), x.cumsum(0), rtol=1e-6)
    numpy.testing.assert_allclose(total.asnumpy(), x.sum(0), rtol=1e-6)


def test_while_loop_pads_with_zeros():
    outputs, last = nd.contrib.while_loop(
        lambda i: i < 3, lambda i: (i * 10, i + 1), nd.ones(1), max_iterations=4
    )
    assert (outputs.asnumpy().ravel().tolist(), last.asscalar()) == ([10, 20, 0, 0], 3)


@PROGRAMS
def test_hybridized_equals_eager_with_one_trace(program, capsys):
    assert_like_eager(program, hybridized(lambda F, x, w: print("traced") or program(F, x, w)))
    assert capsys.readouterr().out == "traced\n"


@PROGRAMS
def test_symbol_equals_eager_after_saving(program):
    inputs = [sym.var("x"), sym.var("w")]
    graph = sym.load_json(sym.Group(program(sym, *inputs)).tojson())
    assert_like_eager(program, gluon.SymbolBlock(graph, inputs))


@PROGRAMS
def test_exported_equals_eager(program, tmp_path):
    block = hybridized(program)
    block(*map(nd.array, INPUTS[0]))
    symbol_file, param_file = block.export(tmp_path / "net")
    assert_like_eager(program, gluon.SymbolBlock.imports(symbol_file, ["data0", "data1"], param_file))


def test_a_body_may_update_statistics_and_draw_random_numbers():
    class Steps(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.norm, self.drop = gluon.nn.BatchNorm(in_channels=3), gluon.nn.Dropout(0.5)

        def hybrid_forward(self, F, x):
            return self.drop(F.contrib.foreach(lambda row, _: (self.drop(self.norm(row)), []), x, [])[0])

    def run(active):
        block = Steps()
        block.initialize()
        block.hybridize(active)
        mx.random.seed(3)
        with autograd.train_mode():
            return block(nd.array(floats(5, 8, 3))).asnumpy(), block.norm.running_mean.data().asnumpy()

    for a, b in zip(run(True), run(False)):
        numpy.testing.assert_allclose(a, b, atol=1e-5)


def test_a_branch_may_write_to_an_outer_array():
    def program(F, x, flag):
        y = x * 1

        def bump():
            y[0] = 7
            return x

        F.contrib.cond(flag, bump, lambda: x)
        return y

    block = hybridized(program)
    assert [block(nd.ones(2), nd.array([flag])).asnumpy().tolist() for flag in (1, 0)] == [[7, 1], [1, 1]]


def test_traced_branches_and_states_must_agree_in_shape():
    with pytest.raises(mx.MXNetError, match="two branches"):
        hybridized(lambda F, x: F.contrib.cond(x[0] > 0, lambda: x, lambda: x[:1]))(nd.ones(2))
    with pytest.raises(mx.MXNetError, match="before and after"):
        hybridized(lambda F, x: F.contrib.foreach(lambda r, s: (r, F.concat(s, r, dim=0)), x, x))(nd.ones(2))


def test_a_shape_may_depend_on_data():
    def program(F, x, w):
        kept = F.contrib.boolean_mask(x, F.sum(x, axis=1) > 0)
        return [F.broadcast_mul(kept, w) / kept.shape[0]]

    assert_like_eager(program, hybridized(program))


def test_a_size_of_zero_in_a_graph_is_found_from_its_use(tmp_path):
    class Step(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.cell = gluon.rnn.LSTMCell(4, input_size=3)

        def hybrid_forward(self, F, x):
            batch = x.shape[0] if F is nd else 0
            nothing = F.zeros((0, 4))
            return F.concat(self.cell(x, self.cell.begin_state(batch, F.zeros))[0], nothing, dim=0)

    block = Step()
    block.initialize()
    inputs = [nd.array(floats(batch, 3)) for batch in (1, 5, 2)]
    wanted = [block(x).asnumpy() for x in inputs]
    block.hybridize()
    block(inputs[0])
    symbol_file, param_file = block.export(tmp_path / "step")
    for function in block, gluon.SymbolBlock.imports(symbol_file, "data", param_file):
        for x, want in zip(inputs, wanted):
            numpy.testing.assert_allclose(function(x).asnumpy(), want, atol=1e-6)


@pytest.mark.parametrize("where", ["contrib", "npx"])
def test_cond_takes_its_inputs_in_every_mode(where):
    def program(F, x, w):
        return [
            getattr(F, where).cond(
                lambda a, b: a.sum() > 0, lambda a, b: a * b.sum(), lambda a, b: -a, [x, w]
            ),
            x + 1,
        ]

    assert_like_eager(program, hybridized(program))
    inputs = [sym.var("x"), sym.var("w")]
    assert_like_eager(program, gluon.SymbolBlock(sym.Group(program(sym, *inputs)), inputs))
