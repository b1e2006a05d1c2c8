"""Loading holds one copy of the weights, and changes all of them or none."""

import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import mxgluon as mx
from mxgluon._core.formats.files.stored import Stored
from mxgluon.contrib.quantization import quantize_weights
from mxgluon.gluon import Parameter, SymbolBlock, nn
from tests.support.isolation import run_alone


def network(units=8, seed=None):
    """Nearly all of it is one weight, which must not be held twice either."""
    net = nn.HybridSequential()
    net.add(nn.Dense(units, in_units=units, flatten=False), nn.Dense(2, in_units=units, flatten=False))
    if seed is not None:
        mx.random.seed(seed)
        net.initialize()
    return net


def values(net):
    return [x.data().asnumpy().tobytes() for x in net.collect_params().values()]


def growth(action):
    """How far the resident memory rises, in bytes."""

    def status(key):
        return int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024

    mx.cpu().empty_cache()
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    action()
    return status("VmHWM") - before


def measure_peaks(folder):
    net, size, x = network(4096, seed=0), 4 * 4096**2, mx.nd.ones((1, 1, 4096))
    network(seed=0).export_onnx(f"{folder}/first.onnx", mx.nd.ones((1, 1, 8)))  # for its imports
    assert growth(lambda: net.export_onnx(f"{folder}/a.onnx", x)) < 2 * size
    net.hybridize()
    net(x)
    files = net.export(f"{folder}/a")
    net.save_parameters(f"{folder}/a.params")
    net.save_parameters(f"{folder}/a.safetensors")
    mx.npx.savez(f"{folder}/a.npz", **mx.nd.load(f"{folder}/a.params"))
    for name in "a.params", "a.safetensors", "a.npz":
        path, initialized = f"{folder}/{name}", network(4096, seed=1)
        assert growth(lambda: network(4096).load_parameters(path)) < 1.2 * size, name  # noqa: B023
        assert growth(lambda: initialized.load_parameters(path)) < 0.2 * size, name  # noqa: B023
        assert values(initialized) == values(net)
    assert growth(lambda: mx.nd.load(files[1])) < 1.2 * size
    assert growth(lambda: SymbolBlock.imports(files[0], "data", files[1])) < 1.2 * size
    assert growth(lambda: mx.onnx.import_to_gluon(f"{folder}/a.onnx")) < 1.2 * size


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.unsanitized("measures resident memory")
def test_peak_memory_of_loading_and_export(tmp_path):
    run_alone(measure_peaks, str(tmp_path))


@pytest.mark.parametrize("seed", [None, 1])
def test_a_file_that_is_cut_after_it_was_opened_changes_nothing(seed, tmp_path, monkeypatch):
    network(256, seed=0).save_parameters(tmp_path / "a.params")
    net, check = network(256, seed=seed), Parameter._check_load
    before = seed and values(net)

    def cutting(*args):
        os.truncate(tmp_path / "a.params", 4 * 256 * 256 + 200)  # within the second array
        check(*args)

    monkeypatch.setattr(Parameter, "_check_load", cutting)
    with pytest.raises(mx.MXNetError, match="a.params: it shrank"):
        net.load_parameters(tmp_path / "a.params")
    assert values(net) == before if seed else all(x._data is None for x in net.collect_params().values())


def load_without_room(path):
    import resource

    def two_layers(seed):
        net = nn.HybridSequential()
        net.add(nn.Dense(3072, in_units=8), nn.Dense(3072, in_units=3072))
        mx.random.seed(seed)
        net.initialize()
        return net

    (saved := two_layers(0)).save_parameters(path)
    net, x = two_layers(1), mx.nd.ones((2, 8))
    net.hybridize()
    before, result = values(net), net(x).asnumpy()
    assert not net[1].weight.data()._is_resident
    limits = resource.getrlimit(resource.RLIMIT_AS)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    for arguments in {}, {"cast_dtype": True, "dtype_source": "saved"}:
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**23, limits[1]))
        with pytest.raises((MemoryError, mx.MXNetError), match="out of memory"):
            net.load_parameters(path, **arguments)
        resource.setrlimit(resource.RLIMIT_AS, limits)
        assert values(net) == before and (net(x).asnumpy() == result).all()
        saved.cast("float64")
        saved.save_parameters(path)
        mx.cpu().empty_cache()
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.unsanitized("limits the address space")
def test_running_out_of_memory_changes_nothing(tmp_path):
    run_alone(load_without_room, str(tmp_path / "a.params"))


@pytest.mark.parametrize("stored", ["bfloat16", "int8", "int4"])
def test_narrow_weights_are_loaded_all_or_none(stored, tmp_path):
    saved, net, x = network(64, seed=0), network(64, seed=1), mx.nd.ones((1, 64))
    saved.save_parameters(tmp_path / "good.params")
    quantize_weights(net, stored)
    before, result = values(net), net(x).asnumpy()
    net.save_parameters(tmp_path / "codes.params")
    broken = network(64, seed=0)
    broken[1].weight.data()[1, 1] = float("nan")
    broken.save_parameters(tmp_path / "broken.params")
    with pytest.raises(mx.MXNetError, match="NaN"):
        net.load_parameters(tmp_path / "broken.params")
    assert values(net) == before

    net.load_parameters(tmp_path / "good.params")
    quantize_weights(saved, stored)
    assert values(net) == values(saved) and (net(x) == saved(x)).asnumpy().all()
    net.load_parameters(tmp_path / "codes.params")
    assert values(net) == before and (net(x).asnumpy() == result).all()


def test_an_interrupted_load_is_finished(tmp_path, monkeypatch):
    (saved := network(seed=0)).save_parameters(tmp_path / "a.params")
    net = network(seed=1)

    def interrupted(self, array):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(Stored, "copy_into", interrupted)
    with pytest.raises(KeyboardInterrupt):
        net.load_parameters(tmp_path / "a.params")
    assert values(net) == values(saved)


@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize(("source", "dtype"), [("current", "float32"), ("saved", "float16")])
def test_a_sharded_checkpoint_loads_in_either_dtype(seed, source, dtype, tmp_path):
    saved = network(seed=0)._collect_params_with_prefix()
    arrays = {name: x.data().asnumpy().astype("float16") for name, x in saved.items()}
    for name, array in arrays.items():
        safetensors.numpy.save_file({name: array}, tmp_path / name)
    (index := tmp_path / "a.safetensors.index.json").write_text(
        json.dumps({"weight_map": {x: x for x in arrays}})
    )
    net, devices = network(), [mx.cpu(0), mx.cpu(1)]
    if seed:
        net.initialize(ctx=devices)
    net.load_parameters(index, devices, cast_dtype=True, dtype_source=source)
    for name, parameter in net._collect_params_with_prefix().items():
        assert parameter.list_ctx() == devices and np.dtype(parameter.dtype) == dtype
        assert all(
            x.asnumpy().tobytes() == arrays[name].astype(dtype).tobytes() for x in parameter.list_data()
        )
