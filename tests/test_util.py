import threading

import pytest

import mxgluon as mx
from mxgluon import util


def flags():
    return util.is_np_shape(), util.is_np_array()


def test_np_shape_lets_classic_operators_give_no_dimensions():
    with util.np_shape():
        assert mx.nd.ones(3).sum().shape == ()
    assert mx.nd.ones(3).sum().shape == (1,)


def test_use_np_covers_the_methods_of_a_class_and_ends_on_an_error():
    @util.use_np
    class Model:
        def __init__(self):
            self.made_in = flags()

        def forward(self):
            raise KeyError(flags())

    assert Model().made_in == (True, True)
    with pytest.raises(KeyError, match="True, True"):
        Model().forward()
    assert flags() == (False, False)


def test_set_np_holds_for_one_thread():
    seen = []
    thread = threading.Thread(target=lambda: (mx.npx.set_np(), seen.append(flags())))
    thread.start()
    thread.join()
    assert (seen, flags()) == ([(True, True)], (False, False))


def test_numpy_arrays_need_numpy_shapes():
    with pytest.raises(ValueError, match="NumPy shapes"):
        util.set_np(shape=False)


def test_the_scope_classes_know_the_current_scope():
    with mx.name.Prefix("a_") as names, mx.AttrScope(group="1"), mx.AttrScope(kind="2"):
        assert mx.name.NameManager.current is names
        assert mx.AttrScope.current.get(None) == {"group": "1", "kind": "2"}
    assert mx.name.NameManager.current is not names and mx.AttrScope.current.get(None) == {}


def test_a_decorated_class_has_the_mode_in_every_kind_of_member():
    @util.use_np
    class Probe:
        read = property(lambda self: util.is_np_array())
        static = staticmethod(lambda: util.is_np_array())
        of_class = classmethod(lambda cls: util.is_np_array())

    assert [Probe().read, Probe.static(), Probe.of_class(), util.is_np_array()] == [True, True, True, False]
