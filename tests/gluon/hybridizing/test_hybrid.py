import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mxgluon as mx
from mxgluon import autograd, gluon, nd
from mxgluon.gluon import nn
from tests.support.engine import counted
from tests.support.gluon_nets import MODES, backward, chain, close, dense, every_mode, floats, ready, value


class Scaled(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.layer, self.factor, self.runs = nn.Dense(2, in_units=3), 2, []

    def hybrid_forward(self, F, x):
        self.runs.append(F)
        return self.layer(x) * self.factor


class Modern(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.weight = gluon.Parameter("weight", shape=(-1,), allow_deferred_init=True)

    def infer_shape(self, x):
        self.weight.shape = (x.shape[1],)

    def forward(self, x):
        return mx.np.sum(self.weight.data() * x)


def test_one_trace_serves_every_batch_size_and_gets_sym():
    net = ready(Scaled(), {})
    for rows in 4, 2, 7:
        close(net(floats(rows, 3)), 2 * dense(floats(rows, 3), net.layer))
    assert net.runs == [mx.sym] * 3 and counted(net, "compilations") == 1


def test_deferred_initialization_needs_no_eager_pass():
    net = Scaled()
    net.layer = nn.Dense(2)
    close(ready(net, {})(floats(4, 5)), 2 * dense(floats(4, 5), net.layer))
    assert net.runs == [mx.sym]


def test_a_seed_gives_the_same_weights_and_masks_in_every_mode():
    def run(mode):
        net = ready(chain(nn.Dense(8), nn.Dropout(0.5), nn.Dense(8), nn.Dropout(0.5)), mode)
        return [value(backward(net, floats(4, 3))) for _ in range(2)]

    eager = run(MODES["eager"])
    close(run({}), eager)
    assert not np.array_equal(*eager)


@every_mode
def test_threads_that_race_on_the_first_call_share_one_initialization(mode):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        net, start = ready(chain(*(nn.Dense(4, "tanh") for _ in range(8))), mode), threading.Barrier(4)
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda x: (start.wait(), value(net(x)))[1], [floats(2, 3)] * 4))
    finally:
        sys.setswitchinterval(interval)
    close(results, [value(ready(chain(*(nn.Dense(4, "tanh") for _ in range(8))))(floats(2, 3)))] * 4)


@every_mode
def test_forward_dialect_works_on_np_arrays_without_set_np(mode):
    net, x = ready(chain(Modern()), mode), floats(2, 3).as_np_ndarray()
    y = backward(net, x)
    assert type(y) is mx.np.ndarray and not mx.is_np_array()
    close(y, (value(x) * value(net[0].weight)).sum())
    close(net.collect_params()["0.weight"].grad(), value(x).sum(0))


@every_mode
def test_layers_return_the_kind_of_array_that_they_get(mode):
    net = ready(chain(nn.Conv1D(2, 1, in_channels=3), nn.BatchNorm(in_channels=2), nn.Dense(2)), mode)
    x = floats(4, 3, 2)
    assert type(backward(net, x)) is nd.NDArray
    before = value(net[1].running_mean)
    assert type(backward(net, x.as_np_ndarray())) is mx.np.ndarray
    close(net[1].running_mean, before * 1.9)


@every_mode
def test_arguments_and_results_may_be_nested_or_plain(mode):
    class Nested(gluon.HybridBlock):
        def hybrid_forward(self, F, pair, nothing, scale=1.0):
            return {"sum": (pair[0] + pair[1]["b"]) * scale, "rest": [nothing, pair[0].shape[0]]}

    net, a = ready(Nested(), mode), floats(3)
    for scale in 2.0, 0.5:
        result = net([a, {"b": a}], None, scale=scale)
        close(result["sum"], value(a) * 2 * scale)
        assert result["rest"] == [None, 3]


@every_mode
def test_a_deferred_weight_can_be_used_again_once_an_operator_has_shaped_it(mode):
    class Tied(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.weight = self.params.get("weight", shape=(2, 0), allow_deferred_init=True)

        def hybrid_forward(self, F, x, weight):
            code = F.FullyConnected(x, weight, num_hidden=2, no_bias=True)
            return F.dot(code, weight) + (weight * 2).sum() + weight.shape[1]

    net, x = ready(Tied(), mode), floats(4, 3)
    y, weight = net(x), value(net.weight)
    close(y, value(x) @ weight.T @ weight + 2 * weight.sum() + 3)


def test_a_shape_that_nothing_tells_is_an_error_that_names_the_parameter():
    class Unknown(gluon.HybridBlock):
        def __init__(self):
            super().__init__(prefix="u_")
            self.weight = self.params.get("weight", shape=(0,), allow_deferred_init=True)

        def hybrid_forward(self, F, x, weight):
            return (weight * 2).sum() + x

    with pytest.raises(mx.MXNetError, match="u_weight.*infer_shape"):
        ready(Unknown())(floats(3))


def test_infer_shape_initializes_nothing_that_was_not_asked_for():
    net = chain(nn.Conv2D(4, 3), nn.BatchNorm(), nn.Dense(2))
    net.infer_shape(floats(1, 3, 5, 5))
    assert net[2].weight.shape == (2, 36)
    with pytest.raises(mx.MXNetError, match="not been initialized"):
        net[2].weight.data()


def test_a_forward_around_hybrid_forward_still_sees_arrays():
    class Peeking(Scaled):
        def forward(self, x):
            return super().forward(x) + x.asnumpy().max()

    net = ready(Peeking(), {})
    for x in floats(2, 3), floats(2, 3, seed=1):
        close(net(x), 2 * dense(x, net.layer) + value(x).max())
    assert net.runs == [mx.sym] * 2


def replace_parameter(inner):
    inner.layer.bias = gluon.Parameter("other", shape=(2,))
    inner.layer.bias.initialize(mx.init.One())


REBINDINGS = {
    "attribute": lambda inner: setattr(inner, "factor", 5),
    "child": lambda inner: setattr(inner, "layer", ready(nn.Dense(4, in_units=3))),
    "parameter": replace_parameter,
    "force_reinit": lambda inner: inner.initialize(mx.init.One(), force_reinit=True),
    "set_data": lambda inner: inner.layer.weight.set_data(nd.ones((2, 3))),
    "in place": lambda inner: inner.layer.weight.data().__imul__(3),
    "reset_ctx": lambda inner: (inner.reset_ctx(mx.cpu()), inner.layer.bias.set_data(nd.ones(2))),
    "cast": lambda inner: (inner.cast("float16"), inner.cast("float32")),
}


@pytest.mark.parametrize("mode", [{}, MODES["static"]], ids=["hybridized", "static"])
@pytest.mark.parametrize("change", REBINDINGS.values(), ids=REBINDINGS)
def test_a_change_to_a_descendant_reaches_the_next_call(change, mode):
    inner = Scaled()
    net, x = ready(chain(chain(inner)), mode), floats(2, 3)
    before = [value(net(x)) for _ in range(2)][1]
    change(inner)
    close(net(x), inner.factor * dense(x, inner.layer), 1e-6)
    assert not np.array_equal(value(net(x)), before)


def test_a_layer_added_later_is_run():
    net, x = ready(chain(chain(nn.Dense(2))), {}), floats(2, 3)
    before = value(net(x))
    net[0].add(nn.Activation("tanh"))
    close(net(x), np.tanh(before))


def test_a_shared_parameter_that_is_rebound_reaches_both_models():
    first = ready(nn.Dense(2, in_units=3), {})
    second, x = nn.Dense(2, in_units=3, params=first.params), floats(2, 3)
    second.hybridize()
    close(second(x), first(x))
    first.initialize(mx.init.One(), force_reinit=True)
    close(second(x), value(x).sum(1, keepdims=True).repeat(2, 1))


def test_writes_freezing_and_what_forward_stores_do_not_trace_again():
    class Storing(Scaled):
        def hybrid_forward(self, F, x):
            self.last = super().hybrid_forward(F, x)
            return self.last

    net = ready(Storing(), {})
    for _ in range(3):
        net(floats(2, 3))
        net.factor = 2
        net.layer.weight.set_data(floats(2, 3))
        net.layer.weight.lr_mult = 3
    assert counted(net, "compilations") == 2  # The second finds an array in `last`.


def test_freezing_and_thawing_between_calls_is_followed():
    net, x = ready(nn.Dense(2, in_units=3), {}), floats(4, 3)
    for request, times in ("null", 0), ("write", 1), ("null", 0), ("add", 2):
        net.weight.grad_req = request
        backward(net, x), backward(net, x)
        if times:
            close(net.weight.grad(), times * np.tile(value(x).sum(0), (2, 1)))


def test_hooks_of_a_hybridized_block_see_every_call_until_detached():
    net, seen = ready(nn.Dense(2), {}), []
    net(floats(1, 3))
    with net.register_forward_hook(lambda block, inputs, output: seen.append(value(output))):
        results = [value(net(floats(1, 3, seed=seed))) for seed in (0, 1)]
    net(floats(1, 3))
    close(seen, results)


@pytest.mark.parametrize(
    "body",
    [lambda F, x, w: F.relu(x), lambda F, x, w: x, lambda F, x, w: w, lambda F, x, w: [x * w] * 2],
    ids=["one op", "input", "parameter", "one value twice"],
)
def test_static_shape_follows_new_arrays_and_leaves_old_results_alone(body):
    class Small(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.w = self.params.get("w", shape=(3,))

        def hybrid_forward(self, F, x, w):
            return body(F, x, w)

    def listed(result):
        return result if isinstance(result, list) else [result]

    net, pairs = ready(Small(), MODES["static"]), []
    for seed in range(3):
        x = floats(3, seed=seed)
        net.w.set_data(floats(3, seed=seed + 10))
        pairs += zip(listed(net(x)), map(value, listed(body(nd, x, net.w.data()))))
        x[:] = 0
    for got, expected in pairs:
        close(got, expected)


def test_a_steady_static_call_requests_storage_for_its_output_only():
    net, x = (
        ready(chain(nn.Conv2D(8, 3), nn.BatchNorm(), nn.MaxPool2D(), nn.Dense(3)), dict(static_alloc=True)),
        floats(2, 3, 8, 8),
    )
    net(x), net(x)
    before = x._device.statistics()["requests"]
    net(x)
    assert x._device.statistics()["requests"] == before + 1


def test_a_hybridized_model_that_only_predicts_holds_no_gradients():
    x, weight = floats(1, 500), gluon.Parameter("weight", shape=(500, 500))
    gc.collect()
    before = x._device.statistics()["live_bytes"]
    net = ready(nn.HybridLambda(lambda F, x: x + weight.data()), {})
    weight.initialize()
    assert net(x).shape == weight.shape
    assert x._device.statistics()["live_bytes"] - before < 1.5e6
    close(weight.grad(), np.zeros((500, 500)))


def test_a_hybridized_block_is_freed_without_the_garbage_collector():
    net = ready(chain(nn.Dense(2)), {})
    net(floats(1, 3))
    alive = weakref.ref(net)
    gc.disable()
    try:
        del net
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("hybridized", ["none", "inner", "all"])
def test_an_error_names_the_operator_and_the_block(hybridized):
    net = gluon.HybridBlock()
    net.features = chain(nn.Flatten(), chain(nn.Dense(2, in_units=5)))
    net.forward = lambda x: net.features(x)
    ready(net, dict(active=hybridized == "all"))
    net.features.hybridize(hybridized != "none")
    with pytest.raises(mx.MXNetError, match=r"^FullyConnected in net\.features\[1\]\[0\] \(Dense\): .*5"):
        net(floats(2, 3))


def test_branching_on_a_value_is_an_error_that_names_the_line():
    net = ready(nn.HybridLambda(lambda F, x: x if x.sum() > 0 else -x), {})
    with pytest.raises(mx.MXNetError, match=r"test_hybrid.py:\d+.*cond"):
        net(floats(3))


def test_an_op_hook_sees_each_operators_output_on_every_call():
    net, seen = ready(nn.Dense(2, "relu", prefix="fc_"), {}), {}
    net.register_op_hook(lambda name, operator, array: seen.update({(name, operator): array}))
    for x in floats(2, 3), floats(4, 3):
        close(backward(net, x), seen[b"fc_relu_fwd_output", b"Activation"])
        close(seen[b"fc_fwd_output", b"FullyConnected"], dense(x, net))
        close(net.bias.grad(), (dense(x, net) > 0).sum(0))


def test_a_block_that_has_run_hybridized_still_takes_symbols():
    net = ready(nn.Dense(2, prefix="fc_"), {})
    net(floats(1, 3))
    assert net(mx.sym.var("data")).list_arguments() == ["data", "fc_weight", "fc_bias"]


def test_hybridize_refuses_an_unknown_option():
    with pytest.raises(TypeError, match="static_aloc"):
        nn.Dense(1).hybridize(static_aloc=True)


def test_resnet50_needs_an_arena_under_12_mb_and_near_the_lower_bound():
    net = gluon.model_zoo.vision.resnet50_v1()
    net.initialize(mx.init.Zero())
    plan = net.memory_plan(nd.zeros((1, 3, 224, 224)))
    assert plan.peak_live_bytes <= plan.arena_bytes <= min(12e6, 1.1 * plan.peak_live_bytes)
    assert plan.naive_bytes > 3 * plan.arena_bytes


@every_mode
def test_a_memory_plan_runs_nothing_and_grows_under_record(mode):
    net = ready(chain(*(nn.Dense(64, "tanh") for _ in range(4)), nn.BatchNorm()), mode)
    inference = net.memory_plan(floats(256, 64))
    with autograd.record():
        training = net.memory_plan(floats(256, 64))
    assert training.arena_bytes > inference.arena_bytes > 0
    assert "arena" in str(training)
    close(net[4].running_mean, np.zeros(64))
