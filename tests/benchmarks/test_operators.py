import dataclasses

import numpy

import mxgluon as mx
from benchmarks import operators_engines as engines
from benchmarks.operators_calls import ELEMENTS, calls
from benchmarks.operators_shapes import OPERATORS
from mxgluon._core.engine import REGISTRY
from tests.support.op_table import all_cases


def calls_of(name):
    ((_, found),) = calls(lambda other: other == name, quick=False)
    return dict(found)


def test_every_operator_of_the_table_is_timed():
    names = {case.op for case in all_cases().values()}
    assert {name for name, _ in calls(lambda _: True, quick=True)} >= names >= OPERATORS.keys()


def test_a_row_grows_to_the_wanted_size_in_each_dtype():
    found = calls_of("_np_arctan2")
    assert {"tiny", "awkward backward", "large backward hybridized", "large int32"} <= found.keys()
    x, y = engines.arrays_of(found["large float64"])
    assert 0.9 < x.size / ELEMENTS < 1.1 and x.shape[1:] == y.shape and x.dtype == "float64"


def test_a_call_reaches_a_peer_and_only_equal_outputs_agree(tmp_path):
    call = calls_of("_np_subtract")["large"]
    ours = engines.Gluon(mx, REGISTRY.__getitem__, asynchronous=False)
    mine = engines.digest(ours, ours.step(dataclasses.replace(call, hybridized=True))())
    engines.save(call, tmp_path / "call")
    peer = engines.NumPy()
    theirs = peer.step(engines.load(tmp_path / "call"))()
    assert engines.agree(mine, engines.digest(peer, theirs), call)
    assert not engines.agree(mine, engines.digest(peer, numpy.roll(theirs, 1)), call)
