"""Tests that need a process of their own: they may hang, be killed, or measure the whole process."""

import os
import resource
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def cap_memory(spare_bytes):
    """On Linux, lets this process grow by no more than that."""
    if (sizes := Path("/proc/self/statm")).exists():
        cap = int(sizes.read_text().split()[0]) * resource.getpagesize() + spare_bytes
        resource.setrlimit(resource.RLIMIT_AS, (cap, resource.getrlimit(resource.RLIMIT_AS)[1]))


def run_python(code, threads=1):
    environment = {**os.environ, "OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, env=environment, capture_output=True, text=True, timeout=280
    )


def run_tests(*arguments, **variables):
    """Runs pytest with these environment variables, and expects it to pass."""
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", *arguments]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr


def run_alone(function, *args, threads=1):
    """Calls a test module's function, with arguments that `repr` can spell."""
    module = f"runpy.run_path({function.__code__.co_filename!r})"
    done = run_python(f"import runpy; {module}[{function.__name__!r}](*{args!r})", threads)
    assert done.returncode == 0, done.stdout[-200:] + done.stderr


# A script that takes turns with another library, which computes `column_means` of `table` on its own threads.
BESIDE = """
import {order}
from tests.support.engine import assert_close, convnet, sample

net, x, table = convnet(16), sample(4, 3, 40, 40), sample(3000, 16).asnumpy()
expected = convnet(16, active=False)(x)
for _ in range(3):
    assert_close({column_means}, table.mean(axis=0))
    assert_close(net(x), expected)
"""
