"""What a block writes is an output of its model, or an error."""

import dataclasses
import os

import numpy
import onnx
import pytest

import mxgluon as mx
from mxgluon import np
from mxgluon.gluon._saving.onnx import export_block
from tests.support.onnx_runtime import run_onnx
from tests.support.op_table import floats


def output_names(path):
    return [y.name for y in onnx.load(path).graph.output]


class Decoder(mx.gluon.HybridBlock):
    def forward(self, x, cache):
        cache["keys"] = np.concatenate([cache["keys"], x], axis=1)
        cache["total"][:] += x.sum(1)
        return cache["keys"].mean(1) * cache["total"]


@pytest.mark.parametrize("hybridized", [False, True])
def test_a_model_with_a_cache_exports_whole(hybridized, path):
    net, cache = Decoder(), {"keys": np.ones((1, 2, 3)), "total": np.zeros((1, 3))}
    net.hybridize(hybridized)
    axes = {"x": {0: "n"}, "keys": {0: "n", 1: ("past", 0, None)}, "total": {0: "n"}}
    net.export_onnx(path, np.ones((1, 1, 3)), cache, dynamic_axes=axes, input_names=list(axes), verify=True)
    assert cache["keys"].shape == (1, 2, 3) and not cache["total"].any()
    assert output_names(path) == ["output", "keys_updated", "total_updated"]
    xs, state = floats(2, 4, 3), [floats(2, 0, 3), numpy.zeros((2, 3), "float32")]
    for i in range(1, 5):
        y, *state = run_onnx(path, xs[:, i - 1 : i], *state)
        numpy.testing.assert_allclose(y, xs[:, :i].mean(1) * xs[:, :i].sum(1), rtol=1e-5)


def through_a_view(x, state):
    state[0][1:] *= 2
    return x


def rolling(x, state):
    state.append(state.pop(0) + x)
    state.append(x * 3)
    return x


def returning(x, state):
    state[0] += 1
    return state[0]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (through_a_view, {"output": [1, 1], "data1_updated": [2, 6]}),
        (rolling, {"output": [1, 1], "data1_updated": [3, 4], "argument_1_1_updated": [3, 3]}),
        (returning, {"output": [3, 4]}),
        (lambda x, state: mx.nd.relu(x, out=state[0]).size and None, {"data1_updated": [1, 1]}),
    ],
)
def test_each_write_has_one_output(function, expected, path):
    x, state = numpy.float32([1, 1]), numpy.float32([2, 3])
    export_block(function, path, [x, [state]], verify=True)
    assert dict(zip(output_names(path), (y.tolist() for y in run_onnx(path, x, state)))) == expected


@pytest.mark.parametrize(("given", "names"), [(["y"], ["y", "data1_updated"]), (["y", "new"], ["y", "new"])])
def test_output_names_may_cover_the_writes(given, names, path):
    export_block(through_a_view, path, [floats(2), [floats(2)]], output_names=given)
    assert output_names(path) == names


class Counter(mx.gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.count = mx.gluon.Parameter("count", shape=(1,), init="zeros", grad_req="null")

    def forward(self, x):
        if x.shape[0] > 20:
            self.count.data()[:] += 1
        return x + self.count.data()


def test_a_write_to_a_parameter_is_an_error(path):
    net = Counter()
    net.initialize()
    with pytest.raises(mx.MXNetError, match="writes to the parameter count"):
        net.export_onnx(path, np.ones(30), verify=True)
    with pytest.raises(mx.MXNetError, match="writes to other arrays at n=21"):
        net.export_onnx(path, np.ones(9), dynamic_axes=[{0: "n"}])
    assert net.count.data().item() == 0 and not os.listdir(path.parent)


def test_a_python_value_written_to_an_argument_is_an_error(path):
    def function(x, cache):
        cache["position"] += 1
        return x * cache["position"]

    with pytest.raises(mx.MXNetError, match=r"writes a Python value to \['position'\] of argument 1"):
        export_block(function, path, [np.ones(2), {"position": 0}])
    with pytest.raises(mx.MXNetError, match=r"writes a Python value to \['total'\] of argument 0"):
        export_block(lambda cache: setattr(cache, "total", cache.keys.size), path, [Cache(np.ones(2), 0)])


@dataclasses.dataclass
class Cache:
    keys: object
    total: object


@pytest.mark.parametrize("hybridized", [False, True])
def test_a_cache_may_be_an_object(hybridized, path):
    class Step(mx.gluon.HybridBlock):
        def forward(self, x, cache):
            cache.keys = np.concatenate([cache.keys, x])
            cache.total += x
            return Cache(cache.keys.sum(), x * 2)

    net, cache = Step(), Cache(np.ones(2), np.ones(1))
    net.hybridize(hybridized)
    net.export_onnx(path, np.ones(1), cache, dynamic_axes=[None, {0: "past"}, None], verify=True)
    assert cache.keys.tolist() == [1, 1] and cache.total.tolist() == [1]
    assert output_names(path) == ["output0", "output1", "data1_updated", "data2_updated"]
    results = run_onnx(path, *map(numpy.float32, ([5], [1, 2, 3], [7])))
    assert [y.tolist() for y in results] == [11, [10], [1, 2, 3, 5], [12]]


class Keeping(mx.gluon.HybridBlock):
    def __init__(self, carries):
        super().__init__()
        self.carries, self.kept = carries, np.zeros(2)

    def forward(self, x):
        self.kept = self.kept + x if self.carries else x + 1
        return self.kept * 2


def test_an_array_that_the_block_keeps_is_an_error_only_if_it_is_read_again(path):
    with pytest.raises(mx.MXNetError, match=r"writes to its own state \(.*test_writes.py:\d+ carries .*kept"):
        Keeping(True).export_onnx(path, np.ones(2))
    (net := Keeping(False)).export_onnx(path, np.ones(2), dynamic_axes=[{0: "n"}], verify=True)
    assert net.kept.tolist() == [0, 0]
    assert run_onnx(path, numpy.float32([1, 2, 3]))[0].tolist() == [4, 6, 8]
