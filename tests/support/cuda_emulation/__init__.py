"""Runs the CUDA back end with no GPU. As a pytest plugin: `-p tests.support.cuda_emulation`.

The extension talks to `driver.cc` as it would to NVIDIA's driver, and the generated kernels are compiled by
the host's C++ compiler. So the sources, launch tables, arena offsets and graphs are those that a GPU would
get, with the plain kernels in place of the libraries. Every source is also compiled by NVRTC, to an sm_90
cubin.

The libraries are off, unless a test switches them on: `cublas.cc` and `cudnn.cc` then stand in for them.
Only `mx.gpu(1)` times the candidates for a product.
"""

import ctypes
import hashlib
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mxgluon._core.backends.cuda import compiler, devices, libraries

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
FOLDER = ROOT / "build" / "cuda-emulation"
STAND_INS = {"cuBLASLt": "cublas.cc", "cuDNN": "cudnn.cc"}


def _build(text, *flags, suffix=".so"):
    """Compiles `text`, unless an earlier run did, and gives the result's path."""
    path = FOLDER / (hashlib.sha256(repr((text, flags)).encode()).hexdigest()[:24] + suffix)
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            command = [os.environ.get("CXX", "c++"), "-std=c++20", "-fPIC", "-shared", "-pipe", *flags]
            done = subprocess.run(
                [*command, "-xc++", "-", "-o", f"{scratch}/out"], input=text, text=True, capture_output=True
            )
            assert done.returncode == 0, done.stderr[:4000]
            os.replace(f"{scratch}/out", path)
    return str(path)


class HostCompiler:
    """Stands in for `compiler.Compiler`."""

    # A misaligned wide access faults on a GPU, so it must here too.
    _FLAGS = "-w -O0 -nostdlib -fno-exceptions -fvisibility-inlines-hidden -ffp-contract=off".split()
    _FLAGS += ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error", "-Wl,-Bsymbolic"]

    def __init__(self):
        headers = [HERE / "machine.h", *(compiler.INCLUDE / name for name in compiler.HEADERS[1:])]
        self._prelude = "".join(header.read_text() for header in headers)
        self._nvrtc = compiler.Compiler(libraries.find("NVRTC"), 90)
        self._beside = ThreadPoolExecutor(1)

    def compile(self, sources):
        cubins = self._beside.submit(self._nvrtc.compile, sources)
        text = self._prelude
        for i, source in enumerate(sources):
            source = re.sub(
                r"(mx_\w+)\(const Args a\) \{", rf"k{i}_\1(const Args* p) {{ const Args& a = *p;", source
            )
            text += f'namespace k{i} {{ {source} extern "C" {{ int k{i}_bytes = sizeof(Args); }} }}\n'
        path = _build(text, *self._FLAGS)
        assert all(cubin.startswith(b"\x7fELF") for cubin in cubins.result())
        return [f"{path}\0k{i}_\0".encode() for i in range(len(sources))]


def _library(name, *flags):
    parts = [ROOT / "csrc" / name for name in ("cuda/api.h", "cpu/fused/scalars.h", "runtime/half.h")]
    stamp = hashlib.sha256(b"".join(part.read_bytes() for part in (*parts, HERE / "library.h"))).hexdigest()
    return _build(
        f"{(HERE / name).read_text()}// {stamp}\n", "-O1", f"-I{ROOT / 'csrc'}", f"-I{HERE}", *flags
    )


def install():
    """Makes `mx.gpu(0)` and `mx.gpu(1)` emulated GPUs, for the rest of the process.

    Call it before any use.
    """
    os.environ.update(MXGLUON_CUDA_LIBRARIES="0", MXGLUON_CUDA_AUTOTUNE="1", MXGLUON_CUDA_CACHE=str(FOLDER))
    # With this name, it is what `dlopen` finds in place of the real driver.
    ctypes.CDLL(_library("driver.cc", "-Wl,-soname,libcuda.so.1"), ctypes.RTLD_GLOBAL)
    host_compiler = HostCompiler()
    devices.compiler_for = lambda architecture: host_compiler
    devices._find = lambda library, architecture: _library(STAND_INS[library])
    devices.device("gpu", 1)
    os.environ["MXGLUON_CUDA_AUTOTUNE"] = "0"


def pytest_configure(config):
    install()
