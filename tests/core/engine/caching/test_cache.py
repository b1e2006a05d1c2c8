"""What selects a trace, and what a trace may take and give."""

import collections
import gc
import types
import weakref

import numpy as np
import pytest

import mxgluon as mx
from mxgluon._core import primitives as p
from mxgluon._core.engine import REGISTRY, Op
from tests.support.engine import assert_close, counted, eager_and_every_flag, hybridized, sample, variable


def test_one_trace_serves_every_size_and_no_python_runs_on_a_hit(capsys):
    net = hybridized(lambda x: print("traced") or x.reshape(x.shape[0], -1).sum(axis=1) / x.shape[1])
    for shape in [(2, 3, 4), (5, 7, 2), (9, 2, 3)]:
        x = sample(*shape)
        assert_close(net(x), x.asnumpy().sum((1, 2)) / shape[1])
    assert capsys.readouterr().out == "traced\n" and counted(net, "plans") == 3


def test_modes_dtypes_ranks_devices_and_other_arguments_each_get_a_trace():
    net, x = hybridized(lambda x, how="a": x * 2), sample(2, 2)

    def under(scope):
        with scope:
            return net(x)

    calls = [
        lambda: net(x),
        lambda: under(mx.autograd.train_mode()),
        lambda: under(mx.autograd.record(train_mode=False)),
        lambda: net(x.astype("float64")),
        lambda: net(x[0]),
        lambda: net(x.as_in_context(mx.cpu(1))),
        lambda: net(x, "b"),
        lambda: net(x, 1),
        lambda: net(x, True),
        lambda: net(x, how=None),
    ]
    for count, call in enumerate(calls + calls, 1):
        call()
        assert counted(net, "compilations") == min(count, len(calls))


def test_reading_a_size_as_an_int_or_comparing_it_guards_the_trace():
    looping = hybridized(lambda x: sum(x[i] * i for i in range(x.shape[0])))
    branching = hybridized(lambda x: x if x.shape[0] > 2 else -x)
    for rows in (2, 3, 4, 2):
        x = sample(rows, 5)
        assert_close(looping(x), np.arange(rows) @ x.asnumpy())
        assert_close(branching(x), x.asnumpy() * (1 if rows > 2 else -1))
    assert (counted(looping, "compilations"), counted(branching, "compilations")) == (3, 2)


def test_a_float_argument_is_guarded_only_where_python_branches_on_it():
    free = hybridized(lambda x, rate: x * (1 - rate / 2))
    branching = hybridized(lambda x, rate: x * rate if rate > 0 else x)
    x = sample(3)
    for rate in (0.5, 0.25, -1.0, np.float32(-2)):
        assert_close(free(x, rate), x.asnumpy() * (1 - rate / 2))
        assert_close(branching(x, rate), x.asnumpy() * (rate if rate > 0 else 1))
    assert (counted(free, "compilations"), counted(branching, "compilations")) == (1, 2)


@pytest.mark.parametrize("module", [mx.nd, mx.np], ids=["nd", "np"])
def test_scalars_offsets_and_lengths_compile_once(module):
    def loop(indices):
        for i in indices:
            x = module.array(np.arange(60.0 + 3 * i).reshape(-1, 3))
            x[i] = x[i + 1] * (0.1 * i) + i
            assert_close(x[i : i + 2][0], (np.arange(3) + 3 * i + 3) * 0.1 * i + i)
        return sum(
            counted(op, "compilations") + counted(op.as_numpy, "compilations") for op in REGISTRY.values()
        )

    assert loop([2]) == loop(range(3, 18))


def test_rebinding_an_attribute_drops_the_traces():
    net, x = hybridized(lambda x: x + 1), sample(2)
    net(x)
    net.function = lambda x: x + 2
    assert_close(net(x), x.asnumpy() + 2)


def test_traces_and_plans_are_bounded_and_the_recently_used_stay():
    scale, x = Op(lambda x, k: x * k, "scale"), sample(2)
    for k in range(300):
        scale(x, k)
        scale(x, 0)
    assert counted(scale, "traces") <= 128 and counted(scale, "compilations") == 300
    negate = Op(lambda x: -x, "negate")
    for size in range(300):
        assert negate(mx.np.ones(size)).shape == (size,)
    assert counted(negate, "plans") <= 64 and counted(negate, "compilations") == 1


Pair = collections.namedtuple("Pair", "left right")


@eager_and_every_flag
def test_arguments_and_results_may_be_nested(flags):
    def function(pair, options, *, extra=None):
        total = pair.left + pair.right[0] * options["rate"]
        return {"sum": [total, (None, "text", extra)], "facts": Pair(total.shape[0] * 2, options["rate"] + 1)}

    net = hybridized(function, **flags)
    for size, rate in (2, 0.5), (3, 2.0):
        a, b = sample(size), sample(size, seed=1)
        result = net(Pair(a, [b]), {"rate": rate, "unused": None}, extra=7)
        assert_close(result["sum"][0], a.asnumpy() + b.asnumpy() * rate)
        assert result["sum"][1:] == [(None, "text", 7)] and result["facts"] == Pair(size * 2, rate + 1)
        assert (type(result["facts"]), type(result["facts"].left)) == (Pair, int)


def test_a_block_may_take_or_give_no_array():
    assert hybridized(lambda size: mx.np.ones(size))(3).tolist() == [1, 1, 1]
    assert hybridized(lambda x: None)(sample(2)) is None


def test_an_unhashable_argument_of_an_operator_is_named():
    with pytest.raises(TypeError, match="got set"):
        mx.np.sum(sample(2), {1})


@pytest.mark.parametrize("look", [bool, float, lambda x: x.asnumpy(), lambda x: x.item(), np.asarray])
def test_needing_a_value_while_tracing_names_the_line_and_cond(look):
    def branching(x):
        return x if look(x.sum() > 0) else -x

    with pytest.raises(mx.MXNetError, match=r"test_cache\.py:\d+ needs the value.*`cond`"):
        hybridized(branching)(sample(2))
    assert (sample(2) * 0).tolist() == [0, 0]


def test_an_array_kept_from_an_unwatched_trace_cannot_be_used_later():
    kept = []
    mx._core.engine.CachedFunction(lambda x: kept.append(x + 1) or x)(sample(2))
    with pytest.raises(mx.MXNetError, match="kept from inside"):
        kept[0] + 1


def test_an_error_names_the_operator_the_block_and_the_shapes():
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.Activation("relu"), mx.gluon.nn.Conv2D(4, 3, in_channels=32))
    net.initialize()
    net.hybridize()
    net(sample(1, 32, 5, 5))
    with pytest.raises(mx.MXNetError, match=r"Convolution in .*\[1\] \(Conv2D\).*32.*\(8, 16, 5, 5\)"):
        net(sample(8, 16, 5, 5))


@eager_and_every_flag
def test_an_error_in_a_kernel_is_raised_by_its_call_and_the_next_works(flags):
    net, x = hybridized(lambda x, i: mx.np.exp(x)[i] * 2, **flags), sample(3)
    with pytest.raises(IndexError, match="_getitem.*3"):
        net(x, mx.np.array([7], dtype="int64"))
    assert_close(net(x, mx.np.array([1], dtype="int64")), np.exp(x.asnumpy()[1:2]) * 2)


def test_shape_gradient_and_fusion_follow_from_an_operators_body():
    cube = Op(lambda x, *, shift=0.0: p.reduce(x * x * x + shift, "sum", [0]), "cube")
    for run in cube, hybridized(lambda x, shift: cube(x, shift=shift)):
        x = variable(4, 3)
        with mx.autograd.record():
            y = run(x, shift=0.5)
        y.backward()
        assert_close(y, (x.asnumpy() ** 3).sum(0) + 2)
        assert_close(x.grad, 3 * x.asnumpy() ** 2)
    assert len(cube._steps((x,), {})) == 1


def test_a_dropped_block_frees_what_its_traces_read():
    table = sample(4)
    net, alive = hybridized(lambda x, table=table: x * table), weakref.ref(table)
    with mx.autograd.record():
        net(variable(4))
    del net, table
    gc.collect()
    assert alive() is None


def test_an_object_that_holds_arrays_is_refused_as_a_result():
    with pytest.raises(mx.MXNetError, match="but got a SimpleNamespace"):
        mx._core.engine.CachedFunction(lambda x: types.SimpleNamespace(y=x + 1))(mx.nd.ones(2))
