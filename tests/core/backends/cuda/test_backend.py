"""What can be known of the CUDA back end quickly and with no GPU. `on_gpu/` has the checks that need one."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import mxgluon as mx
from mxgluon._core import primitives as p
from mxgluon._core.backends import cpu, cuda
from mxgluon._core.backends.cuda import compiler, devices, expansions, libraries, loops
from tests.support.isolation import run_tests

HERE = Path(__file__).parent
KERNEL = 'extern "C" __global__ void fill(float* y) { y[thread_number()] = 1; }'


@pytest.fixture
def nvrtc(tmp_path, monkeypatch):
    monkeypatch.setenv("MXGLUON_CUDA_CACHE", str(tmp_path))
    try:
        return compiler.Compiler(libraries.find("NVRTC"), 90)
    except mx.MXNetError:
        pytest.skip("needs NVRTC, which NVIDIA builds only for Linux and Windows")


def test_every_primitive_has_a_lowering():
    removed_by_passes = {p.reduce_p, p.stop_gradient, p.custom_gradient_p}
    lowered = {*cuda.Backend.rules, *expansions.EXPANSIONS, *removed_by_passes}
    # The CPU's own passes make primitives that no other back end meets, and a Symbol's only go to files.
    everything = {*p.PRIMITIVES.values(), *cpu.Backend.rules}
    shared = [op for op in everything if not op.infer.__module__.startswith((cpu.__name__, "mxgluon.symbol"))]
    assert [op for op in shared if not (op in lowered or op.definition or op.elementwise)] == []


def test_every_scalar_primitive_has_a_function():
    header = (compiler.INCLUDE / "scalars.cuh").read_text().partition("namespace op")[2]
    names = {op.name for op in p.PRIMITIVES.values() if op.elementwise} - {"cast", *loops._MATH}
    assert [name for name in names if f" {name}(" not in header] == []


def test_asking_for_a_gpu_that_cannot_be_used_says_why():
    script = "import mxgluon as mx; print(mx.num_gpus()); mx.nd.ones(3, ctx=mx.gpu())"
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout.strip() == "0"
    for words in ("MXNetError", "gpu(0) cannot be used", "NVIDIA driver", "pip install"):
        assert words in done.stderr


def test_a_missing_library_is_named_with_its_extra(monkeypatch):
    monkeypatch.setitem(libraries._FILES, "cuDNN", "libabsent.so.9")
    with pytest.raises(mx.MXNetError, match=r"needs cuDNN.*pip install .*cudnn-cu13"):
        libraries.find.__wrapped__("cuDNN")


@pytest.mark.parametrize(
    ("driver", "architecture", "release"), [(13000, 90, 13), (13000, 70, 12), (12040, 90, 12)]
)
def test_libraries_suit_both_the_driver_and_the_gpu(driver, architecture, release, monkeypatch):
    monkeypatch.setattr(mx._native, "cuda_driver_version", lambda: driver)
    monkeypatch.setattr(libraries, "find", lambda name, newest: f"{name} {newest}")
    monkeypatch.setattr(devices, "_find_or_warn", devices._find_or_warn.__wrapped__)
    monkeypatch.setenv("MXGLUON_CUDA_LIBRARIES", "1")
    gpu = SimpleNamespace(architecture=architecture)
    assert devices.library_attrs(gpu, "cuBLASLt") == {"cuBLASLt": f"cuBLASLt {release}"}


def test_a_cubin_is_compiled_once_and_a_damaged_one_again(nvrtc, tmp_path, monkeypatch):
    [cubin], [path] = nvrtc.compile([KERNEL]), tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    assert cubin.startswith(b"\x7fELF") and nvrtc.compile([KERNEL]) == [cubin]
    monkeypatch.setattr(nvrtc, "_run_nvrtc", None)
    assert nvrtc.compile([KERNEL]) == [cubin]


def test_a_gpu_that_is_newer_than_nvrtc_gets_ptx_and_one_too_old_a_message(nvrtc):
    [image] = compiler.Compiler(libraries.find("NVRTC"), 990).compile([KERNEL])
    assert b".target sm_" in image and b".entry fill" in image and image.endswith(b"\0")
    with pytest.raises(mx.MXNetError, match=r"but the GPU has 3\.0.*pip install"):
        compiler.Compiler(libraries.find("NVRTC"), 30)


def test_a_kernel_that_does_not_compile_shows_the_log(nvrtc):
    with pytest.raises(mx.MXNetError, match="nonsense"):
        nvrtc.compile([KERNEL.replace("thread_number", "nonsense")])


def test_a_training_step_is_replayed_on_the_emulated_gpu(nvrtc):
    """A sample of what `make test-emulated` runs."""
    run_tests(
        "-p", "tests.support.cuda_emulation", HERE / "on_gpu/check_engine.py", "-k", "sgd or out_of_memory"
    )
