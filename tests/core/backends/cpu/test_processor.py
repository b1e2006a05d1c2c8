"""The choice of instruction set, and the thread pool. Both are fixed when a process starts."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from mxgluon import _native
from tests.support.isolation import ROOT, run_tests

HERE = Path(__file__).parent
X86_SETS = ["baseline", "avx2", "avx512"]
NARROWER_SETS = X86_SETS[: X86_SETS.index(_native.instruction_set().replace("neon", "baseline"))]
REPORT = "from mxgluon import _native; print(_native.{}())"


def python(*arguments, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    command = [sys.executable, *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 120}
    return subprocess.run(command, cwd=ROOT, env=inherited | variables, check=False, **options)


@pytest.mark.parametrize("name", NARROWER_SETS)
def test_kernels_pass_on_each_narrower_instruction_set(name):
    assert python("-c", REPORT.format("instruction_set"), MXGLUON_MAX_ISA=name).stdout.strip() == name
    files = [
        HERE / f"test_{topic}.py"
        for topic in ("fused", "vector_math", "small_problems", "array_kernels", "fused_layers")
    ]
    run_tests(*files, MXGLUON_MAX_ISA=name, OMP_NUM_THREADS="1")


def test_an_unknown_instruction_set_is_an_error():
    run = python("-c", REPORT.format("instruction_set"), MXGLUON_MAX_ISA="mmx")
    assert "MXGLUON_MAX_ISA must be baseline, avx2, avx512 or neon, but it is 'mmx'" in run.stdout


def test_the_thread_count_follows_omp_num_threads():
    assert python("-c", REPORT.format("num_threads"), OMP_NUM_THREADS="5,2").stdout.strip() == "5"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs processor affinity")
def test_the_thread_count_follows_affinity():
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    assert python("-c", pin + REPORT.format("num_threads")).stdout.strip() == "1"


@pytest.mark.skipif(not Path("/sys/devices/system/cpu/cpu0/topology").exists(), reason="needs Linux")
def test_the_default_thread_count_is_at_most_the_physical_cores():
    def core(cpu):
        folder = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology")
        return (folder / "physical_package_id").read_text(), (folder / "core_id").read_text()

    count = int(python("-c", REPORT.format("num_threads")).stdout)
    assert 1 <= count <= len({core(cpu) for cpu in os.sched_getaffinity(0)})


@pytest.mark.parametrize("sizes", ["32", "32,512,4096,1", "512,32,4096", "0,0,0"])
def test_impossible_cache_sizes_are_an_error(sizes):
    assert (
        "MXGLUON_CACHES must be"
        in python("-c", REPORT.format("instruction_set"), MXGLUON_CACHES=sizes).stdout
    )


COUNT_THREADS = """
import os, numpy, mxgluon as mx
from tests.support.raw_kernels import run_kernel

def threads_after_a_product(rows):
    out = numpy.zeros((rows, 128), "float32")
    run_kernel("matmul", [numpy.ones((rows, 128), "float32"), numpy.ones((128, 128), "float32")], [out])
    assert (out == 128).all()
    return len(os.listdir("/proc/self/task")) - before

before = len(os.listdir("/proc/self/task"))
print(threads_after_a_product(64), threads_after_a_product(6400))
if os.fork() == 0:
    os._exit(threads_after_a_product(64) is None)
print(os.wait()[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_a_small_loop_starts_only_the_threads_that_it_needs():
    run = python(
        "-W",
        "ignore",
        "-c",
        COUNT_THREADS,
        OMP_NUM_THREADS="64",
        MXGLUON_MAX_ISA="avx2" if NARROWER_SETS else "",
    )
    small, large, child = map(int, run.stdout.split())
    assert (0 < small < 8, large >= 63, child) == (True, True, 0)


@pytest.mark.parametrize("count", [0, -1, 1_000_000])
def test_an_impossible_thread_count_is_an_error(count):
    before = _native.num_threads()
    with pytest.raises(RuntimeError, match=f"number of threads .* but it is {count}"):
        _native.set_num_threads(count)
    assert _native.num_threads() == before


FORK_AFTER_USE = """
import os, signal
import numpy as np
from tests.support.raw_kernels import run_kernel

def counts():
    out = np.zeros(1 << 20, "int32")
    run_kernel("iota", [], [out])
    return bool((out == np.arange(out.size)).all())

counts()
if os.fork() == 0:
    signal.alarm(20)
    os._exit(0 if counts() else 1)
print(os.wait()[1], counts())
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_parent_and_child_both_compute_after_a_fork():
    assert python("-W", "ignore", "-c", FORK_AFTER_USE, OMP_NUM_THREADS="3").stdout.strip() == "0 True"
