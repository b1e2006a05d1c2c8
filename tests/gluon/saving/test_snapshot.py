"""`Block.save` and `Block.load`."""

import pytest

from mxgluon.gluon import nn
from tests.support.gluon_nets import close, floats


def keyed_by_automatic_names(*layers):
    net = nn.Sequential()
    for layer in layers:
        net.register_child(layer, layer.name)
    return net


def test_a_model_built_in_the_same_order_gets_the_weights_and_is_hybridized_alike(tmp_path):
    first, second = (keyed_by_automatic_names(nn.Dense(3), nn.Dense(3)) for _ in range(2))
    first.initialize()
    first[1].hybridize(static_alloc=True)
    x = floats(2, 3)
    expected = first(x)
    first.save(tmp_path / "net")
    second.load(tmp_path / "net")
    close(second(x), expected)
    assert [(layer._active, layer._flags[0]) for layer in second] == [(False, False), (True, True)]


def test_another_architecture_is_refused(tmp_path):
    net = keyed_by_automatic_names(nn.Activation("relu"))
    net.save(tmp_path / "net")
    with pytest.raises(ValueError, match="has Activation as block 1, but this model has Flatten"):
        keyed_by_automatic_names(nn.Flatten()).load(tmp_path / "net")


def test_the_outline_names_none_of_our_private_classes(tmp_path):
    hidden = type("_Hidden", (nn.Flatten,), {"__module__": "mxgluon.gluon.nn._somewhere"})
    keyed_by_automatic_names(hidden()).save(tmp_path / "net")
    assert "_Hidden" not in (tmp_path / "net-model.json").read_text()
    keyed_by_automatic_names(nn.Flatten()).load(tmp_path / "net")
