"""A block's files hold all of its parameters, wherever it keeps them."""

import collections
import functools
import types
import warnings

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

import mxgluon as mx
from mxgluon import gluon, nd
from mxgluon.gluon import nn

pytestmark = pytest.mark.filterwarnings("ignore:.*not registered")


class Helper:
    def __init__(self, layer):
        self.layer = layer


class Slotted:
    __slots__ = ("layer",)

    def __init__(self, layer):
        self.layer = layer


def dense():
    layer = nn.Dense(2, in_units=2, bias_initializer="uniform")
    layer.initialize()
    return layer


def kept(keep):
    """A block, and the layer that it keeps outside its tree."""
    net, hidden = gluon.Block(), dense()
    net.head, net.kept = dense(), keep(hidden)
    return net, hidden


def values(block):
    return [x.data().tolist() for x in block.collect_params().values()]


HOLDERS = {
    "list": lambda x: [x],
    "nested": lambda x: {"a": ([1, x],)},
    "set": lambda x: {x},
    "deque": lambda x: collections.deque([x]),
    "namespace": lambda x: types.SimpleNamespace(layer=x),
    "object": Helper,
    "slots": Slotted,
    "closure": lambda x: nn.Lambda(lambda y: x(y)),
    "default": lambda x: lambda y, layer=x: layer(y),
    "partial": lambda x: functools.partial(x),
    "method": lambda x: x.forward,
    "parameters": lambda x: [x.weight, x.bias],
    "hidden twice": lambda x: [kept(lambda _: [x])[0]],
}
WAYS = {
    "parameters": ("save_parameters", "load_parameters"),
    "own names": ("save_params", "load_params"),
    "with outline": ("save", "load"),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("holder", HOLDERS)
def test_layers_outside_the_tree_are_saved_and_loaded(holder, way, tmp_path):
    def build():
        with mx.name.NameManager(), gluon.Block(prefix="net_").name_scope():
            net, hidden = gluon.Block(), dense()
            with net.name_scope():
                net.head, net.kept = dense(), HOLDERS[holder](hidden)
        return net, hidden

    (net, hidden), (other, other_hidden) = build(), build()
    assert values(hidden) != values(other_hidden)
    getattr(net, WAYS[way][0])(tmp_path / "net")
    getattr(other, WAYS[way][1])(tmp_path / "net")
    assert (values(other_hidden), values(other.head)) == (values(hidden), values(net.head))


def test_the_file_of_a_list_loads_once_the_list_is_a_sequential(tmp_path):
    def registered(layer):
        (layers := nn.Sequential()).add(layer)
        return layers

    (net, hidden), (other, other_hidden) = kept(lambda x: [x]), kept(registered)
    net.save_parameters(tmp_path / "net")
    other.load_parameters(tmp_path / "net")
    assert values(other_hidden) == values(hidden)


def test_a_parameter_that_is_no_attribute_is_saved(tmp_path):
    def build():
        net = gluon.Block()
        net.head = dense()
        net.params.get("scale", shape=3).initialize()
        return net

    (net := build()).save_parameters(tmp_path / "net")
    (other := build()).load_parameters(tmp_path / "net")
    assert set(nd.load(tmp_path / "net")) == {"scale", "head.weight", "head.bias"}
    assert values(other) == values(net)


def test_an_older_file_without_them_loads_and_says_so(tmp_path):
    (net := kept(lambda x: None)[0]).save_parameters(tmp_path / "net")
    with pytest.warns(UserWarning, match="lacks the unregistered 'kept.0.weight'"):
        (other := kept(lambda x: [x])[0]).load_parameters(tmp_path / "net")
    assert values(other.head) == values(net.head)


def test_parents_owners_and_layers_without_values_stay_out_of_the_file(tmp_path):
    parent, _ = kept(lambda x: x)
    child = parent.head
    child.parent, child.unused = [parent], [nn.Dense(2)]
    child.experiment = types.SimpleNamespace(net=parent, rival=dense())
    child.save_parameters(tmp_path / "net")
    assert set(nd.load(tmp_path / "net")) == {"weight", "bias"}


def test_layers_that_no_name_tells_apart_are_refused(tmp_path):
    with pytest.raises(mx.MXNetError, match="both would be named kept.0.weight"):
        kept(lambda x: {x, dense()})[0].save_parameters(tmp_path / "net")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("holder", ["list", "nested", "set", "deque", "parameters"])
def test_collect_params_tells_of_what_it_leaves_out(holder):
    with pytest.warns(UserWarning, match='"Block.kept" holds'):
        assert len(kept(HOLDERS[holder])[0].collect_params()) == 2
    net = kept(lambda x: x)[0]
    net.again = HOLDERS[holder](net.kept)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(net.collect_params()) == 4


class Coder(gluon.HybridBlock):
    def __init__(self, *users, tied=True):
        super().__init__(prefix="")
        for user in users:
            setattr(self, user, nn.Dense(2, in_units=2, use_bias=False))
        if tied and len(users) > 1:
            self.decoder.share_parameters(self.encoder.collect_params())
        self.initialize()

    def forward(self, x):
        return self.decoder(self.encoder(x))


def exported(net, path):
    net.hybridize()
    net(nd.ones((1, 2)))
    return net.export(path)[1]


@pytest.mark.parametrize("users", [["encoder"], ["decoder"], ["encoder", "decoder"]], ids="+".join)
@pytest.mark.parametrize("way", ["net.params", "net.safetensors", "own names", "export", "dict"])
def test_a_tied_weight_that_is_saved_once_loads_into_any_of_its_users(way, users, tmp_path):
    net, other, path = Coder("encoder", "decoder"), Coder(*users, tied=False), tmp_path / way
    if way == "own names":
        net.save_params(path)
    elif way == "export":
        path = exported(net, path)
    else:
        net.save_parameters(path, deduplicate=True)
    assert len(nd.load(path)) == 1
    other.load_dict(nd.load(path)) if way == "dict" else other.load_parameters(path)
    assert values(other) == values(net) * len(users)


def test_the_ties_of_safetensors_own_files_are_read(tmp_path):
    weight, path = np.eye(2, dtype="float32"), tmp_path / "net.safetensors"
    metadata = {"format": "pt", "decoder.weight": "encoder.weight"}
    safetensors.numpy.save_file({"encoder.weight": weight}, path, metadata)
    (net := Coder("decoder")).load_parameters(path)
    assert_array_equal(net.decoder.weight.data().asnumpy(), weight)


def test_damaged_ties_are_refused(tmp_path):
    Coder("encoder", "decoder").save_parameters(path := tmp_path / "net", deduplicate=True)
    whole = path.read_bytes()
    for damaged in whole[:-3], whole + b" ", whole[:-1] + b"]":
        path.write_bytes(damaged)
        with pytest.raises(mx.MXNetError, match="tied names"):
            nd.load(path)


def test_two_values_for_one_tied_weight_are_refused(tmp_path):
    Coder("encoder", "decoder", tied=False).save_parameters(tmp_path / "net")
    before = values(net := Coder("encoder", "decoder"))
    with pytest.raises(mx.MXNetError, match="different values for 'encoder.weight' and 'decoder.weight'"):
        net.load_parameters(tmp_path / "net")
    assert values(net) == before


def test_export_refuses_a_write_that_the_graph_would_drop(tmp_path):
    class Counting(gluon.HybridBlock):
        def forward(self, x):
            x += 1
            return x * 2

    with pytest.raises(mx.MXNetError, match="writes to its input 0"):
        exported(Counting(), tmp_path / "net")
    assert not list(tmp_path.iterdir())


def test_a_layer_is_saved_and_loaded_beside_a_long_chain_of_objects(tmp_path):
    def keep(layer):
        return {"chain": functools.reduce(lambda rest, _: Helper(rest), range(3000), None), "last": layer}

    (net, hidden), (other, loaded) = kept(keep), kept(keep)
    net.save_parameters(tmp_path / "a")
    other.load_parameters(tmp_path / "a")
    assert values(loaded) == values(hidden) and "kept.last.weight" in nd.load(tmp_path / "a")
