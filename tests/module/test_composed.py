"""What is built on `Module` or used beside it, mostly against a plain `Module`."""

import logging
import pickle

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mxgluon as mx
from mxgluon import nd, sym
from mxgluon.contrib.svrg_optimization import SVRGModule
from mxgluon.executor_manager import _split_input_slice

X = numpy.random.default_rng(0).normal(size=(12, 4)).astype("float32")
Y = X[:, :3].argmax(1)
SETTINGS = {"learning_rate": 0.1, "momentum": 0.9}


class Ramp(mx.init.Initializer):
    def _init_weight(self, name, arr):
        arr[:] = numpy.sin(numpy.arange(arr.size)).reshape(arr.shape)


def dense(x, name):
    return sym.FullyConnected(x, num_hidden=3, name=name)


def classifier(x=None):
    return sym.SoftmaxOutput(dense(dense(sym.var("data"), "a") if x is None else x, "b"), name="softmax")


def fitted(module, epochs=2):
    module.fit(mx.io.NDArrayIter(X, Y, 4), num_epoch=epochs, initializer=Ramp(), optimizer_params=SETTINGS)
    return module


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, x in expected.items():
        assert_allclose(found[name].asnumpy(), x.asnumpy(), atol=1e-5, err_msg=name)


def softmax_gradient(scores, labels):
    return nd.softmax(scores).asnumpy() - numpy.eye(3)[labels.asnumpy().astype(int)]


@pytest.mark.parametrize("loss_in_python", [False, True])
def test_a_chain_of_modules_trains_as_one_graph_does(loss_in_python):
    chain, data = mx.mod.SequentialModule(), sym.var("data")
    chain.add(mx.mod.Module(dense(data, "a"), label_names=None))
    if loss_in_python:
        chain.add(mx.mod.Module(dense(data, "b"), label_names=None), auto_wiring=True)
    last = (
        mx.mod.PythonLossModule(grad_func=softmax_gradient)
        if loss_in_python
        else mx.mod.Module(classifier(data))
    )
    chain.add(last, take_labels=True, auto_wiring=True)
    whole = fitted(mx.mod.Module(classifier()))
    assert_same(fitted(chain).get_params()[0], whole.get_params()[0])
    assert chain.score(mx.io.NDArrayIter(X, Y, 6), "acc") == whole.score(mx.io.NDArrayIter(X, Y, 6), "acc")


def test_modules_of_a_chain_cannot_share_a_name():
    chain = mx.mod.SequentialModule()
    for _ in range(2):
        chain.add(mx.mod.Module(dense(sym.var("data"), "a"), label_names=None), auto_wiring=True)
    chain.bind([("data", (2, 3))])
    with pytest.raises(mx.MXNetError, match="a_weight"):
        chain.init_params()


def summing(length):
    """Its layer has no name of its own."""
    total = sym.add_n(*sym.split(sym.var("data"), num_outputs=length, axis=1))
    return (
        sym.SoftmaxOutput(sym.FullyConnected(total, num_hidden=3), name="softmax"),
        ["data"],
        ["softmax_label"],
    )


def batch_of(length):
    data = nd.array(X[: 2 * length].reshape(2, length, 4))
    shapes = {"provide_data": [("data", data.shape)], "provide_label": [("softmax_label", (2,))]}
    return mx.io.DataBatch([data], [nd.array(Y[:2])], bucket_key=length, **shapes)


def test_buckets_share_parameters_and_the_optimizers_state_and_load_again(tmp_path):
    buckets = mx.mod.BucketingModule(summing, 3)
    with mx.name.NameManager():
        plain = mx.mod.Module(summing(1)[0])
    for module, length in (buckets, 3), (plain, 1):
        module.bind(batch_of(length).provide_data, batch_of(length).provide_label)
        module.init_params(Ramp())
        module.init_optimizer(optimizer_params=SETTINGS)
    for batch in map(batch_of, (2, 3, 4, 2)):
        buckets.forward_backward(batch)
        buckets.update()
        plain.forward_backward(mx.io.DataBatch([batch.data[0].sum(1, keepdims=True)], batch.label))
        plain.update()
    assert_same(buckets.get_params()[0], plain.get_params()[0])
    buckets.save_checkpoint(prefix := str(tmp_path / "m"), 1)
    names = ["m-0001.params", *(f"m-{key}-symbol.json" for key in (2, 3, 4)), "m.buckets"]
    assert sorted(x.name for x in tmp_path.iterdir()) == names
    loaded = mx.mod.BucketingModule.load(prefix, 1, summing, 3)
    loaded.bind(batch_of(3).provide_data, batch_of(3).provide_label, for_training=False)
    for module in buckets, loaded:
        module.forward(batch_of(5), is_train=False)
    assert_array_equal(loaded.get_outputs()[0].asnumpy(), buckets.get_outputs()[0].asnumpy())


def test_a_bucket_cannot_have_parameters_of_its_own():
    buckets = mx.mod.BucketingModule(lambda key: (dense(sym.var("data"), f"fc{key}"), ["data"], None), 1)
    buckets.bind([("data", (2, 1, 4))])
    buckets.init_params()
    with pytest.raises(mx.MXNetError, match="fc2_weight"):
        buckets.forward(batch_of(2))


def test_states_pass_from_bucket_to_bucket():
    def shifted(length):
        return sym.elemwise_add(sym.var("data").sum(axis=1), sym.var("state")), ["data"], None

    buckets = mx.mod.BucketingModule(shifted, 3, state_names=["state"])
    buckets.bind(batch_of(3).provide_data)
    buckets.init_params()
    buckets.set_states(value=5)
    buckets.forward(batch_of(1))
    assert_allclose(buckets.get_outputs()[0].asnumpy(), X[:2] + 5)


def test_gradients_that_are_changed_in_the_executor_group_are_those_applied():
    module = fitted(mx.mod.Module(classifier()), epochs=0)
    before = module.get_params()[0]
    module.forward_backward(mx.io.DataBatch([nd.array(X[:4])], [nd.array(Y[:4])]))
    for (gradient,) in module._exec_group.grad_arrays:
        gradient *= 0
    module.update()
    assert_same(module.get_params()[0], before)


@pytest.mark.parametrize(("epochs", "epoch_size"), [(2, None), (3, 2)])
def test_feed_forward_trains_as_a_module_does(tmp_path, epochs, epoch_size):
    counts = []
    model = mx.model.FeedForward.create(
        classifier(),
        mx.io.NDArrayIter(X, Y, 4),
        num_epoch=epochs,
        epoch_size=epoch_size,
        initializer=Ramp(),
        eval_data=(X, Y),
        batch_end_callback=lambda param: counts.append(param.nbatch),
        **SETTINGS,
    )
    module = fitted(mx.mod.Module(classifier()))
    assert counts == [1, 2, 3][:epoch_size] * epochs
    assert_same(model.arg_params, module.get_params()[0])
    model.save(prefix := str(tmp_path / "m"))
    for twin in (
        mx.model.FeedForward.load(prefix, epochs, numpy_batch_size=5),
        pickle.loads(pickle.dumps(model)),
    ):
        outputs, data, _ = twin.predict(X, return_data=True)
        assert_array_equal(data, X)
        assert_allclose(outputs, module.predict(X).asnumpy(), atol=1e-5)
        assert twin.score(mx.io.NDArrayIter(X, Y, 5)) == (outputs.argmax(1) == Y).mean()


def test_feed_forward_predicts_with_its_present_parameters():
    model = mx.model.FeedForward(classifier(), num_epoch=1)
    model.fit(X, Y)
    model.predict(X)
    model.arg_params["b_bias"][:] = [0, 0, 50]
    assert_allclose(model.predict(X)[:, 2], 1)


def test_a_monitor_sees_inner_values_and_arguments_at_its_interval():
    executor = sym.sum(sym.square(sym.var("x"), name="inner")).bind(mx.cpu(), {"x": nd.array([1, 2])})
    monitor = mx.mon.Monitor(2, nd.max, "inner|x", sort=True)
    monitor.install(executor)
    seen = []
    for _ in range(3):
        monitor.tic()
        executor.forward()
        seen.append([(step, name, float(text)) for step, name, text in monitor.toc()])
    assert seen == [[(1, "inner_output", 4), (1, "x", 2)], [], [(3, "inner_output", 4), (3, "x", 2)]]


def test_a_monitor_sees_the_dropout_mask_that_the_batch_uses():
    executor = (sym.Dropout(sym.var("x"), name="drop") + 0).bind(mx.cpu(), {"x": nd.arange(200)})
    monitor = mx.mon.Monitor(1, nd.sum, "drop")
    monitor.install(executor)
    monitor.tic()
    total = executor.forward(True)[0].sum().asscalar()
    assert [float(text) for _, _, text in monitor.toc()] == [total]


def noisy():
    return classifier(sym.Dropout(sym.BatchNorm(dense(sym.var("data"), "a"), name="norm")))


@pytest.mark.parametrize(
    "build",
    [
        lambda: mx.mod.Module(noisy()),
        lambda: mx.mod.SequentialModule().add(mx.mod.Module(noisy()), take_labels=True),
        lambda: mx.mod.BucketingModule(lambda key: (noisy(), ["data"], ["softmax_label"]), 1),
    ],
    ids=["Module", "SequentialModule", "BucketingModule"],
)
def test_a_monitor_logs_each_batch_of_fit_and_changes_no_result(build, caplog):
    results = []
    for monitor in None, mx.mon.Monitor(1, pattern="a_output"):
        mx.random.seed(0)
        module = build()
        with caplog.at_level(logging.INFO):
            module.fit(mx.io.NDArrayIter(X, Y, 4), num_epoch=1, initializer=Ramp(), monitor=monitor)
        arguments, states = module.get_params()
        results.append(arguments | states)
    assert_same(*results)
    assert caplog.text.count("a_output") == 3


class Softmax(mx.operator.NumpyOp):
    def __init__(self):
        super().__init__(need_top_grad=False)

    def list_arguments(self):
        return ["data", "label"]

    def infer_shape(self, in_shape):
        return [in_shape[0], in_shape[0][:1]], [in_shape[0]]

    def forward(self, in_data, out_data):
        numpy.exp(in_data[0], out=out_data[0])
        out_data[0] /= out_data[0].sum(1, keepdims=True)

    def backward(self, out_grad, in_data, out_data, in_grad):
        in_grad[0][:] = out_data[0] - numpy.eye(3)[in_data[1].astype(int)]


def test_a_loss_in_numpy_trains_as_the_built_in_one_does():
    own = Softmax()(data=dense(dense(sym.var("data"), "a"), "b"), name="softmax")
    assert_same(*(fitted(mx.mod.Module(x)).get_params()[0] for x in (own, classifier())))


def test_svrg_corrects_each_gradient_with_those_of_the_snapshot():
    line = sym.FullyConnected(sym.var("data"), num_hidden=1, no_bias=True, name="line")
    module = SVRGModule(sym.LinearRegressionOutput(line, name="softmax"), update_freq=2)
    batches, start = mx.io.NDArrayIter(X, Y, 4), mx.init.Constant(0.5)
    module.fit(
        batches, eval_metric="mse", num_epoch=3, initializer=start, optimizer_params={"learning_rate": 0.1}
    )

    def gradient(weight, rows=slice(None)):
        return (X[rows] @ weight - Y[rows]) @ X[rows] / len(X[rows])

    weight = numpy.full(4, 0.5)
    for epoch in range(3):
        if epoch != 1:
            snapshot = weight
        for rows in numpy.arange(12).reshape(3, 4):
            weight = weight - 0.1 * (gradient(weight, rows) - gradient(snapshot, rows) + gradient(snapshot))
    assert_allclose(module.get_params()[0]["line_weight"].asnumpy()[0], weight, atol=1e-5)


def test_a_batch_is_split_by_the_devices_loads():
    assert _split_input_slice(10, [1, 1, 1]) == [slice(0, 3), slice(3, 6), slice(6, 10)]
    assert _split_input_slice(8, [3, 1]) == [slice(0, 6), slice(6, 8)]
    with pytest.raises(ValueError, match="without samples"):
        _split_input_slice(1, [1, 1])
