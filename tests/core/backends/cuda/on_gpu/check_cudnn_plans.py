"""NVIDIA's own cuDNN finds and compiles an engine for our graphs of attention. It needs the emulation."""

import os
import subprocess
import sys

from mxgluon._core.backends.cuda import libraries
from tests.support.isolation import ROOT

# In a process of its own, since a GPU keeps the first cuDNN that it loads.
SCRIPT = """if True:
    from tests.support import cuda_emulation
    cuda_emulation.STAND_INS["cuDNN"] = "cudnn_planner.cc"
    cuda_emulation.install()

    import os
    import mxgluon as mx
    from mxgluon._core.engine import CachedFunction
    from tests.support.on_gpu import steps_of, values
    os.environ.update(MXGLUON_CUDA_LIBRARIES="1", MXGLUON_CUDA_AUTOTUNE="1")

    def plan(dtype, shapes, causal=False, trains=False):
        def attend(*arrays):
            return mx.npx.attention(*(x.swapaxes(1, 2) for x in arrays), causal=causal).swapaxes(1, 2)

        steps_of(CachedFunction(attend), *(values(*x, dtype=dtype) for x in shapes), gradients=trains)

    plan("bfloat16", [(1, 128, 12, 64)] * 3)
    plan("bfloat16", [(1, 50, 4, 72), (1, 333, 1, 72), (1, 333, 1, 40)], trains=True)
    plan("float16", [(2, 200, heads, 64) for heads in (12, 3, 3)], causal=True, trains=True)"""


def test_cudnn_has_engines_on_an_h100():
    settings = dict(CUDNN_LOGLEVEL_DBG="2", CUDNN_LOGDEST_DBG="stderr")  # It then says why it has none.
    environment = {**os.environ, **settings, "EMULATED_REAL_CUDNN": libraries.find("cuDNN")}
    command = [sys.executable, "-c", SCRIPT]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()) == (0, ["planned"] * 5), done.stderr[:6000]
