"""Compiles generated kernels with NVRTC, several at a time, and keeps the cubins on disk."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ...errors import MXNetError
from .libraries import INSTALL_HINT

INCLUDE = Path(__file__).parent / "include"
HEADERS = (
    "machine.cuh",
    "scalars.cuh",
    "threads.cuh",
    "arrays.cuh",
    "narrow.cuh",
    "product.cuh",
    "attention.cuh",
)
_CACHED_FILES = 8192
_DIGEST_BYTES = 32


def cache_folder() -> Path:
    """Where cubins are kept between runs."""
    if chosen := os.environ.get("MXGLUON_CUDA_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "mxgluon" / "cuda"


@functools.cache
def _prelude() -> str:
    return "".join((INCLUDE / name).read_text() for name in HEADERS)


def _read(path: Path) -> bytes | None:
    # The driver trusts a cubin, so one that was cut short or damaged must not reach it.
    with contextlib.suppress(OSError):
        data = path.read_bytes()
        if hashlib.sha256(data[_DIGEST_BYTES:]).digest() == data[:_DIGEST_BYTES]:
            return data[_DIGEST_BYTES:]
    return None


def _write(path: Path, cubin: bytes) -> None:
    with contextlib.suppress(OSError):  # Without a cache, the next run only starts more slowly.
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".cubin", delete=False) as file:
            file.write(hashlib.sha256(cubin).digest() + cubin)
        os.replace(file.name, path)


def _trim(folder: Path) -> None:
    with contextlib.suppress(OSError):
        files = list(folder.glob("*.cubin"))
        if len(files) > _CACHED_FILES:
            for path in sorted(files, key=lambda path: path.stat().st_atime)[: -_CACHED_FILES // 2]:
                path.unlink()


class Compiler:
    """NVRTC, for one architecture such as 90. For a GPU that is newer than NVRTC, the "cubins" are PTX."""

    def __init__(self, library: str, architecture: int) -> None:
        self._nvrtc = ctypes.CDLL(library)
        major, minor = ctypes.c_int(), ctypes.c_int()
        self._nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
        self.version = f"{major.value}.{minor.value}"
        target = self._newest_target(architecture)
        # The driver compiles PTX for any later GPU.
        self._result, kind = ("CUBIN", "sm") if target == architecture else ("PTX", "compute")
        self._options = [f"--gpu-architecture={kind}_{target}", "--std=c++17", "--fmad=false"]
        # NVRTC's own cache would repeat ours, and start the driver.
        if (major.value, minor.value) >= (12, 9):
            self._options.append("--no-cache")
        self._folder = cache_folder()
        _trim(self._folder)

    def _newest_target(self, architecture: int) -> int:
        count = ctypes.c_int()
        self._nvrtc.nvrtcGetNumSupportedArchs(ctypes.byref(count))
        self._nvrtc.nvrtcGetSupportedArchs(targets := (ctypes.c_int * count.value)())
        if architecture < min(targets):
            raise MXNetError(
                f"NVRTC {self.version} needs compute capability {min(targets) / 10} or later, "
                f"but the GPU has {architecture / 10}: {INSTALL_HINT}"
            )
        if architecture in targets:
            return architecture
        # The first of a generation, since a later one may be withdrawn, as 10.1 was by CUDA 13.
        return int(max((x for x in targets if x < architecture), key=lambda x: (x % 10 == 0, x)))

    def compile(self, sources: Sequence[str]) -> list[bytes]:
        """A cubin for each source."""
        if len(sources) == 1:
            return [self._cubin(sources[0])]
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
            return list(threads.map(self._cubin, sources))

    def _cubin(self, source: str) -> bytes:
        text = _prelude() + source
        digest = hashlib.sha256(repr((self.version, self._options, text)).encode()).hexdigest()
        path = self._folder / f"{digest[:32]}.cubin"
        if (cubin := _read(path)) is None:
            cubin = self._run_nvrtc(text)
            _write(path, cubin)
        return cubin

    def _run_nvrtc(self, text: str) -> bytes:
        nvrtc, program = self._nvrtc, ctypes.c_void_p()

        def fetch(what: str) -> bytes:
            size = ctypes.c_size_t()
            getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
            data = ctypes.create_string_buffer(size.value)
            getattr(nvrtc, f"nvrtcGet{what}")(program, data)
            return data.raw

        options = (ctypes.c_char_p * len(self._options))(*map(str.encode, self._options))
        status = nvrtc.nvrtcCreateProgram(ctypes.byref(program), text.encode(), b"kernel.cu", 0, None, None)
        try:
            if status or nvrtc.nvrtcCompileProgram(program, len(options), options):
                log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
                raise MXNetError(f"NVRTC {self.version} could not compile a kernel:\n{log}")
            return fetch(self._result)
        finally:
            nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
