import logging

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mxgluon as mx

RNG = numpy.random.default_rng(0)
X, WEIGHT = RNG.normal(size=(22, 4)).astype("float32"), RNG.normal(size=(3, 4)).astype("float32")
Y = X[:, :3].argmax(1)
ONE, TWO = [mx.cpu()], [mx.cpu(0), mx.cpu(1)]


def classifier():
    scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="fc")
    return mx.sym.SoftmaxOutput(scores, name="softmax")


def probabilities(x):
    exponentials = numpy.exp(x @ WEIGHT.T)
    return exponentials / exponentials.sum(1, keepdims=True)


def bound(contexts=ONE, bind=None, **options):
    module = mx.mod.Module(classifier(), context=contexts, **options)
    module.bind([("data", (8, 4))], [("softmax_label", (8,))], **(bind or {}))
    module.set_params({"fc_weight": mx.nd.array(WEIGHT), "fc_bias": mx.nd.zeros(3)}, {})
    return module


def step(module, rows=8):
    module.forward_backward(mx.io.DataBatch([mx.nd.array(X[:rows])], [mx.nd.array(Y[:rows])]))
    module.update()
    return {name: x.asnumpy() for name, x in module.get_params()[0].items()}


@pytest.mark.parametrize("contexts", [ONE, TWO])
@pytest.mark.parametrize("rows", [8, 5])
def test_a_step_follows_the_gradient_at_any_batch_size_on_any_devices(contexts, rows):
    module = bound(contexts, {"inputs_need_grad": True})
    module.init_optimizer(optimizer_params={"learning_rate": 0.5, "wd": 0.1})
    params, errors = step(module, rows), probabilities(X[:rows]) - numpy.eye(3)[Y[:rows]]
    assert_allclose(params["fc_weight"], WEIGHT * 0.95 - 0.5 * errors.T @ X[:rows] / 8, atol=1e-6)
    assert_allclose(params["fc_bias"], -0.5 * errors.sum(0) / 8, atol=1e-6)
    assert_allclose(module.get_input_grads()[0].asnumpy(), errors @ WEIGHT, atol=1e-6)
    assert module.output_shapes == [("softmax_output", (rows, 3))]


def test_fixed_parameters_and_the_optimizers_multipliers_are_honoured():
    module, optimizer = bound(fixed_param_names=["fc_weight"]), mx.optimizer.SGD(learning_rate=0.1)
    module.init_optimizer(optimizer=optimizer)
    first = step(module)
    optimizer.set_lr_mult({"fc_bias": 0})
    assert first["fc_bias"].any()
    assert_array_equal(step(module)["fc_bias"], first["fc_bias"])
    assert_array_equal(first["fc_weight"], WEIGHT)


@pytest.mark.parametrize("contexts", [ONE, TWO])
def test_predictions_leave_out_the_padding_and_need_no_labels(contexts):
    module = bound(contexts)
    assert_allclose(module.predict(mx.io.NDArrayIter(X, batch_size=8)).asnumpy(), probabilities(X), atol=1e-6)
    assert_allclose(module.predict(X[:3]).asnumpy(), probabilities(X[:3]), atol=1e-6)


def test_fit_learns_and_calls_back(tmp_path, caplog):
    data, prefix = mx.io.NDArrayIter(X, Y, 8), str(tmp_path / "net")
    module = mx.mod.Module(classifier())
    with caplog.at_level(logging.INFO):
        module.fit(
            data,
            mx.io.NDArrayIter(X, Y, 11),
            num_epoch=10,
            optimizer_params={"learning_rate": 1},
            batch_end_callback=[mx.callback.Speedometer(8, 2), mx.callback.log_train_metric(1)],
            epoch_end_callback=mx.callback.do_checkpoint(prefix, 10),
        )
    assert module.score(data, "acc")[0][1] > 0.9
    assert caplog.text.count("samples/sec") == caplog.text.count("Validation-accuracy") == 10
    loaded = mx.mod.Module.load(prefix, 10, label_names=None)
    loaded.bind(data.provide_data, for_training=False)
    assert_allclose(loaded.predict(data).asnumpy(), module.predict(data).asnumpy(), atol=1e-6)


def test_a_checkpoint_with_states_resumes_bit_for_bit(tmp_path):
    module = bound()
    module.init_optimizer(optimizer="adam")
    step(module)
    mx.callback.module_checkpoint(module, str(tmp_path / "net"), save_optimizer_states=True)(0)
    resumed = mx.mod.Module.load(str(tmp_path / "net"), 1, load_optimizer_states=True)
    resumed.bind(module.data_shapes, module.label_shapes)
    resumed.init_optimizer(optimizer="adam")
    assert_array_equal(step(resumed)["fc_weight"], step(module)["fc_weight"])


def test_a_shared_module_trains_the_same_parameters():
    first, second = bound(), mx.mod.Module(classifier())
    first.init_optimizer()
    second.bind([("data", (5, 4))], [("softmax_label", (5,))], shared_module=first)
    trained = step(second, 5)["fc_weight"]
    assert (trained != WEIGHT).any()
    assert_array_equal(first.get_params()[0]["fc_weight"].asnumpy(), trained)


def test_states_are_inputs_that_can_be_fed_from_outputs():
    net = mx.sym.elemwise_add(mx.sym.var("data"), mx.sym.var("total"))
    module = mx.mod.Module(net, label_names=None, state_names=["total"], context=TWO)
    module.bind([("data", (2,))], for_training=False)
    module.init_params()
    module.set_states(value=10)
    for merged in True, False:
        module.forward(mx.io.DataBatch([mx.nd.array([1, 2])]))
        module.set_states(module.get_outputs(merged))
    assert module.get_states()[0].asnumpy().tolist() == [12, 14]


def test_mistakes_are_named_and_change_nothing():
    module = bound()
    with pytest.raises(mx.MXNetError, match="call init_optimizer first"):
        module.update()
    with pytest.raises(mx.MXNetError, match="fc_weight"):
        module.set_params({"fc_bias": mx.nd.ones(3)}, {})
    with pytest.raises(mx.MXNetError, match="fc_weight"):
        module.predict(numpy.ones((2, 5)))
    with pytest.raises(ValueError, match="image"):
        mx.mod.Module(classifier(), ["image"])
    assert_allclose(module.predict(X).asnumpy(), probabilities(X), atol=1e-6)


def lookup(kind):
    table = mx.sym.var("table_weight", shape=(6, 2), stype="row_sparse" if kind == "declared" else None)
    if kind == "declared":
        return mx.sym.MakeLoss(mx.sym.take(table, mx.sym.var("data")).square())
    if kind == "csr":
        rows = mx.sym.sparse.dot(mx.sym.var("data", stype="csr"), table)
    else:
        rows = mx.sym.Embedding(mx.sym.var("data"), table, 6, 2, sparse_grad=kind != "dense")
    return mx.sym.MakeLoss(rows.square())


@pytest.mark.parametrize("contexts", [ONE, TWO])
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("kind", ["embedding", "declared", "csr", "dense"])
def test_sparse_gradients_update_only_their_rows_as_in_gluon(kind, optimizer, contexts):
    settings = {"learning_rate": 0.1, "wd": 0.5, "rescale_grad": 1} | (
        {"momentum": 0.9} if optimizer == "sgd" else {}
    )
    start = mx.nd.array(X[:6, :2])
    layer = mx.gluon.nn.Embedding(6, 2, sparse_grad=kind != "dense")
    layer.initialize(mx.init.Constant(start))
    trainer = mx.gluon.Trainer(layer.collect_params(), optimizer, settings)
    module = mx.mod.Module(lookup(kind), label_names=None, context=contexts)
    module.bind([("data", (2, 6) if kind == "csr" else (2,))])
    module.set_params({"table_weight": start.tostype("row_sparse") if kind == "declared" else start}, {})
    module.init_optimizer(optimizer=optimizer, optimizer_params=settings)
    for rows in map(mx.nd.array, ([0, 1], [1, 1], [3, 0, 3])):
        module.forward_backward(mx.io.DataBatch([rows.one_hot(6).tostype("csr") if kind == "csr" else rows]))
        module.update()
        with mx.autograd.record():
            loss = layer(rows).square()
        loss.backward()
        trainer.step(1)
    table = module.get_params()[0]["table_weight"].asnumpy()
    assert_allclose(table, layer.weight.data().asnumpy(), atol=1e-6)
    assert (table == X[:6, :2]).all(1).nonzero()[0].tolist() == ([] if kind == "dense" else [2, 4, 5])


@pytest.mark.parametrize("contexts", [ONE, TWO])
def test_padding_does_not_count_in_a_score(contexts):
    module, data = bound(contexts), mx.io.NDArrayIter(X, Y, 8)
    assert module.score(data, "ce")[0][1] == pytest.approx(-numpy.log(probabilities(X)[range(22), Y]).mean())
    rolling = mx.io.NDArrayIter(X, Y, 8, last_batch_handle="roll_over")
    assert [len(module.predict(rolling)) for _ in range(2)] == [16, 24]


def test_training_on_misnamed_labels_is_refused():
    with pytest.warns(UserWarning, match="not among"):
        module = mx.mod.Module(classifier(), label_names=["label"])
    module.bind([("data", (8, 4))], [("label", (8,))])
    module.set_params({"fc_weight": mx.nd.array(WEIGHT)}, {}, allow_missing=True)
    with pytest.raises(mx.MXNetError, match="read the labels.*softmax_label"):
        step(module)
