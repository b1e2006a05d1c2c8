import copy
import warnings

import pytest

import mxgluon as mx
from mxgluon import autograd, gluon
from tests.support.engine import Wrapped, convnet, counted, hybridized, sample, variable


class Model(gluon.HybridBlock):
    def __init__(self, function=lambda x, y: x * 2):
        super().__init__(prefix="model_")
        self.function = function
        self.hybridize()

    def forward(self, x, y=None, **options):
        return self.function(x, y)


def test_it_prints_kernels_layouts_and_what_was_fused(capsys):
    net, x = convnet(), sample(2, 3, 8, 8)
    text = net.explain(x)
    assert capsys.readouterr().out == text + "\n"
    line = next(line for line in text.splitlines() if "Convolution in net[3]  " in line and "x8" in line)
    for part in (
        "conv(shift, scale, bias, relu)",
        "2x8x8x8 channels-last",
        "BatchNorm in net[4], Activation in net[5]",
    ):
        assert part in line
    assert all(step.implementation and step.implementation in text for step in text.steps)
    assert "Prepare" in text and "Backward" not in text and text.endswith("Compiled once.")
    net(x)
    assert counted(net, "compilations") == 1


def test_backward_steps_know_their_blocks_and_nothing_runs():
    net, x = convnet(), sample(2, 3, 8, 8)
    before = net[1].running_mean.data().asnumpy()
    with autograd.record():
        steps = net.explain(x).steps
    assert [step.origins[0].block for step in steps if step.kernel == "conv_grad_weight"] == [
        "net[3]",
        "net[0]",
    ]
    assert (net[1].running_mean.data().asnumpy() == before).all()


def test_a_loop_lists_every_operator_in_it_and_the_block_need_not_be_hybridized():
    text = Wrapped(lambda x: mx.nd.sum(mx.nd.sqrt(mx.nd.exp(x)), axis=1)).explain(mx.nd.ones((3, 4)))
    (step,) = text.steps
    assert (step.operators, step.work) == ("sum+exp+sqrt", ["exp", "sqrt", "sum"])
    assert "3x4 -> 3x1" in text and "Not hybridized" in text


X = sample(2, 3)


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ([X], [X.astype("float64")], "the dtype of x changed from float32 to float64"),
        ([X], [X[0]], "the rank of x changed from 2 to 1"),
        ([X], [X.as_in_context(mx.cpu(1))], "the device of x changed from cpu(0) to cpu(1)"),
        ([X], [X, 1], "the list of arguments changed from (x) to (x, y)"),
        ([X, False], [X, True], "the argument y changed from False to True"),
        ([X, None], [X, X + 1], "the type of y changed from NoneType to mxgluon.numpy"),
        ([X, [1]], [X, [1, 1]], "the length of y changed from 1 to 2"),
        ([X, {"k": ["a"]}], [X, {"k": ["b"]}], "the argument y['k'][0] changed from 'a' to 'b'"),
        ([X, X + 1], [X, X], "the array passed as y changed from one of its own to that of x"),
    ],
)
def test_a_changed_argument_is_named(first, second, cause):
    net = Model()
    net(*first), net(*second)
    assert f"Compiled 2 times, last because {cause}" in net.explain(*first)


@pytest.mark.parametrize(
    ("function", "guard", "now"),
    [
        (lambda x, y: x * len(range(x.shape[0])), "x.shape[0] == 2", "x.shape[0] is 5"),
        (
            lambda x, y: x if x.size + 1 < 10 else -x,
            "(1 + x.shape[0] * x.shape[1]) < 10",
            "x.shape[0] is 5 and x.shape[1] is 3",
        ),
        (lambda x, y: -x if x.shape[0] % 2 else x, "(x.shape[0] % 2) == 0", "x.shape[0] is 5"),
        (lambda x, y: x if y * 2 > 1 else -x, "1 >= y * 2", "y is 0.75"),
        (lambda x, y: x * round(y), "y == 0.25", "y is 0.75"),
    ],
)
def test_a_failed_guard_is_named_with_its_line(function, guard, now):
    net = Model(function)
    net(X, 0.25), net(sample(5, 3), 0.75)
    line = f"{__file__}:{function.__code__.co_firstlineno}"
    assert net.explain(X, 0.25).cause == f"the guard {guard} from {line} failed, as {now}"


def test_modes_gradients_and_keywords_are_named():
    net = Model()
    net(X, style="a")
    assert net.explain(X, style="b").cause == "the argument style changed from 'a' to 'b'"
    with autograd.train_mode():
        assert net.explain(X, style="a").cause == "training mode changed from False to True"
    with autograd.record():
        assert net.explain(X, style="a").cause.startswith("recording (autograd.record) changed")
        assert net.explain(variable(2, 3), style="a").cause.startswith("whether x needs a gradient changed")


def test_a_change_to_the_model_is_named():
    net, x = convnet(), sample(2, 3, 8, 8)
    net(x)
    net[2].note = 1
    assert net.explain(x).cause == f"Activation {net[2].name!r} had its attribute 'note' changed"
    net.hybridize(static_alloc=True)
    assert "was hybridized again" in net.explain(x).cause
    net.hybridize(recompute=True)
    assert "was hybridized again" in net.explain(x).cause
    with autograd.record():
        net(x)
        net[0].weight.grad_req = "null"
        assert "weight needs a gradient changed from True to False" in net.explain(x).cause
    net.cast("float64")
    assert "got new storage" in net.explain(x.astype("float64")).cause
    assert copy.deepcopy(net).explain(x.astype("float64")).cause is None


def test_a_block_that_keeps_recompiling_warns_once_at_the_call():
    net = Model(lambda x, y: x * len(range(x.shape[0])))
    with pytest.warns(RuntimeWarning) as caught:
        for size in range(2, 30):
            net(sample(size))
    (warning,) = caught
    assert warning.filename == __file__
    assert "Model 'model' keeps recompiling" in str(warning.message)
    assert "the guard x.shape[0] == 9" in str(warning.message)


def test_a_changed_setting_is_named():
    net, x = convnet(), sample(2, 3, 8, 8)
    net(x)
    net[1]._kwargs["eps"] = 0.5
    assert net.explain(x).cause == "net[1]._kwargs['eps'] changed from 1e-05 to 0.5"


def test_new_shapes_floats_and_the_usual_modes_do_not_warn():
    net = hybridized(lambda x, rate: x * rate)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for size in range(2, 30):
            for mode in autograd.record, autograd.predict_mode, autograd.train_mode:
                with mode():
                    net(sample(size, dtype=["float32", "float64"][size % 2]), 1 / size)
    assert counted(net, "compilations") == 6


@pytest.mark.parametrize("active", [False, True])
def test_the_graph_after_each_pass_is_shown_on_request(active):
    net, x = mx.gluon.nn.HybridSequential(), mx.nd.ones((2, 3))
    net.add(mx.gluon.nn.Dense(4), mx.gluon.nn.SiLU())
    net.initialize()
    net.hybridize(active)
    net(x)
    plain, text = net.explain(x), net.explain(x, show_passes=True)
    graphs = dict(part.split("\n", 1) for part in text.split("\n\n") if part.startswith("After"))
    assert "sigmoid(" in graphs["After tracing"] and "silu(" in graphs["After recognize"]
    assert "activation='silu'" in graphs["After fuse_epilogues"]
    assert text.endswith(plain) and len(text.steps) == len(plain.steps)
