import copy
import pickle

import numpy as np
import pytest

import mxgluon as mx
from mxgluon import gluon, nd
from mxgluon.gluon import nn
from tests.support.gluon_nets import backward, chain, close, dense, every_mode, floats, ready, value


def model(units=3):
    return chain(nn.Dense(4), nn.BatchNorm(), nn.Dense(units))


def test_names_count_by_kind_within_each_scope():
    net = nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(nn.Dense(1), nn.Conv1D(1, 1), nn.Dense(1, prefix="fc_"), nn.HybridSequential(prefix=""))
        with net[3].name_scope():
            net[3].add(nn.Dense(1))
    assert [block.name for block in (*net[:3], net[3][0])] == [
        "net_dense0",
        "net_conv0",
        "net_fc",
        "net_dense1",
    ]


def test_parameters_answer_to_both_kinds_of_name():
    net = chain(nn.Dense(1, prefix="a_"), nn.Dense(1, prefix="b_"))
    assert net.collect_params()["1.bias"] is net.collect_params()["b_bias"] is net[1].bias
    assert list(net.collect_params("a_w|1.bias")) == ["a_weight", "b_bias"]


def test_copies_of_a_layer_keep_their_own_parameters():
    layer = nn.Dense(2)
    net = ready(chain(layer, copy.deepcopy(layer)))
    net(floats(1, 3))
    assert [parameter.shape for parameter in net.collect_params().values()] == [(2, 3), (2,), (2, 2), (2,)]


def test_a_replaced_or_deleted_attribute_leaves_the_tree():
    net = gluon.Block()
    net.first, net.second = nn.Dense(1), nn.Dense(1)
    net.second.weight, net.first.bias = net.first.weight, None
    assert list(net.collect_params().values()) == [net.first.weight, net.second.bias]
    del net.second
    assert list(net.collect_params().values()) == [net.first.weight]
    with pytest.raises(TypeError, match="Block"):
        net.first = 3


def test_blocks_hidden_in_a_list_give_a_warning():
    net = gluon.Block()
    net.layers = [nn.Dense(1)]
    with pytest.warns(UserWarning, match="layers"):
        net.collect_params()


def test_a_hybrid_block_refuses_a_plain_child():
    with pytest.raises(ValueError, match="HybridSequential"):
        chain(nn.Sequential())


def test_share_parameters_goes_by_structure():
    first, x = ready(model()), floats(2, 5)
    close(first(x), model().share_parameters(first.collect_params())(x))


def test_apply_visits_children_first():
    net, seen = chain(nn.Flatten(), chain()), []
    assert net.apply(seen.append) is net
    assert seen == [net[0], net[1], net]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_clone_of_a_hybridized_block_is_equal_and_independent(clone):
    net, x = ready(model(), {}), floats(4, 5)
    expected = value(net(x))
    twin = clone(net)
    close(twin(x), expected)
    twin[2].bias.set_data(nd.ones(3))
    close(twin(x), expected + 1)
    close(net(x), expected)
    backward(twin, x)
    close(twin[2].bias.grad(), [4, 4, 4])
    close(net[2].bias.grad(), [0, 0, 0])


@every_mode
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_cast_block_computes_in_the_new_dtype(dtype, mode):
    net, x = ready(chain(nn.Embedding(5, 3), model()), mode), nd.array([[1], [4]])
    expected = net(x)
    net.cast(dtype)
    assert net(x).dtype == np.dtype(dtype) == backward(net, x).dtype
    assert net[1][1].gamma.data().dtype == np.promote_types(dtype, "float32")
    net[1][1].initialize(force_reinit=True)
    close(net(x), expected, 1e-2)


@every_mode
def test_a_call_uses_the_parameters_on_its_inputs_device(mode):
    net = ready(
        chain(nn.Dense(2), nn.HybridLambda(lambda F, x: x + F.ones(2))), mode, ctx=[mx.cpu(0), mx.cpu(1)]
    )
    for part in gluon.utils.split_and_load(floats(4, 3), [mx.cpu(1), mx.cpu(0)]):
        y = net(part)
        assert y.context == part.context
        close(y, value(part) @ value(net[0].weight.data(mx.cpu(0))).T + 1)
    with pytest.raises(mx.MXNetError, match=r"cpu\(2\)"):
        net(floats(1, 3).as_in_context(mx.cpu(2)))


@every_mode
def test_summary_counts_each_layer(mode, capsys):
    net = ready(model(), mode)
    net(floats(2, 5))
    net.summary(floats(2, 5))
    words = " ".join(capsys.readouterr().out.split())
    assert "Dense-1 (2, 4) 24 BatchNorm-2 (2, 4) 16 Dense-3 (2, 3) 15" in words
    assert "Total params: 55 Trainable params: 47" in words


@pytest.mark.parametrize("name", ["net.params", "net.safetensors"])
def test_saved_parameters_load_into_a_new_or_a_running_model(name, tmp_path):
    net, x = ready(model()), floats(4, 5)
    backward(net, x)
    net.save_parameters(tmp_path / name)
    new, running = model(), ready(model(), {})
    running(x)
    for other in new, running:
        other.load_parameters(tmp_path / name)
        close(other(x), net(x))


def test_a_file_with_full_names_loads_too(tmp_path):
    net, x = ready(nn.Dense(2)), floats(1, 3)
    net(x)
    net.collect_params().save(tmp_path / "file", strip_prefix=net.prefix)
    other = nn.Dense(2, prefix="other_")
    other.load_parameters(tmp_path / "file")
    close(other(x), dense(x, net))


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda arrays: arrays.pop("2.bias"), "'2.bias' is missing.*allow_missing"),
        (lambda arrays: arrays.update(more=nd.ones(1)), "'more'.*ignore_extra"),
        (lambda arrays: arrays.update({"2.bias": nd.ones(4)}), r"\(3,\).*\(4,\)"),
        (lambda arrays: arrays.update({"2.bias": nd.ones(3, dtype="float64")}), "float64.*cast_dtype"),
    ],
)
def test_a_load_that_fails_changes_nothing(change, message):
    net, x = ready(model()), floats(2, 5)
    before = value(net(x))
    arrays = {name: parameter.data() + 1 for name, parameter in net._collect_params_with_prefix().items()}
    change(arrays)
    with pytest.raises(mx.MXNetError, match=message):
        net.load_dict(arrays)
    close(net(x), before, 0)


@pytest.mark.parametrize("source, dtype", [("current", "float32"), ("saved", "float64")])
def test_cast_dtype_takes_either_dtype(source, dtype):
    net = ready(nn.Dense(1, use_bias=False, in_units=2))
    net.load_dict({"weight": np.ones((1, 2))}, cast_dtype=True, dtype_source=source)
    close(net(nd.ones((1, 2), dtype=dtype)), [[2]])


def test_a_shared_parameter_can_be_saved_once(tmp_path):
    def tied():
        layer = nn.Dense(3, in_units=3)
        return chain(layer, nn.Dense(3, params=layer.params))

    net, other = ready(tied()), tied()
    net.save_parameters(tmp_path / "file", deduplicate=True)
    assert len(nd.load(str(tmp_path / "file"))) == 2
    other.load_parameters(tmp_path / "file")
    close(other(floats(1, 3)), net(floats(1, 3)))


def test_saving_before_the_shapes_are_known_writes_nothing(tmp_path):
    with pytest.raises(gluon.DeferredInitializationError, match="weight"):
        ready(model()).save_parameters(tmp_path / "file")
    assert not list(tmp_path.iterdir())


def test_the_bases_leave_private_names_of_one_word_to_subclasses():
    mxnets = set("_active _alias _children _counter _flags _kwargs _name _params _prefix _weight".split())
    net = ready(chain(nn.Dense(2)), {})
    net(nd.ones((1, 2)))
    bases = (
        gluon.loss.Loss,
        gluon.rnn.HybridRecurrentCell,
        mx.optimizer.Optimizer,
        mx.lr_scheduler.LRScheduler,
    )
    for base in net, nn.Sequential(), mx.metric.EvalMetric("score"), *(kind() for kind in bases):
        assert {name for name in dir(base) if name.rfind("_") == 0} <= mxnets, type(base)


@every_mode
def test_a_subclass_keeps_its_own_private_attributes(mode, capsys):
    class Cell(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self._body, self._shortcut = nn.Dense(2, weight_initializer="ones"), nn.Identity()
            self._steps, self._cache, self._layers = 2, {"kept": 1}, 1

        def hybrid_forward(self, F, x):
            return self._body(x) * self._steps + self._shortcut(x)

    net = copy.deepcopy(ready(Cell(), mode))
    close(net(nd.ones((1, 2))), [[5, 5]])
    net.summary(nd.ones((1, 2)))
    assert net._cache == {"kept": 1} and "Cell-" in capsys.readouterr().out
