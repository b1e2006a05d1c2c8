"""Finds NVIDIA's shared libraries: in its wheels if they are installed, and else on the system."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
from pathlib import Path

from ...errors import MXNetError
from ...extras import install_command

INSTALL_HINT = (
    f"`{install_command('cuda13')}` installs what a GPU needs "
    f"(with a driver older than 580 or a GPU older than Turing, `{install_command('cuda12')}`)"
)
_FILES = {"NVRTC": "libnvrtc.so.{major}", "cuBLASLt": "libcublasLt.so.{major}", "cuDNN": "libcudnn.so.9"}
_NEWEST, _OLDEST = 13, 12


def _in_wheels(pattern: str) -> list[str]:
    wheels = importlib.util.find_spec("nvidia")
    folders = (wheels and wheels.submodule_search_locations) or ()
    return [str(path) for folder in folders for path in sorted(Path(folder).glob(f"*/lib/{pattern}"))]


@functools.cache
def find(library: str, newest: int = _NEWEST) -> str:
    """Loads the latest release of `library`, up to CUDA `newest`, and gives its name for `dlopen`."""
    for major in range(min(newest, _NEWEST), _OLDEST - 1, -1):
        file = _FILES[library].format(major=major)
        for name in (*_in_wheels(file), file):
            try:
                ctypes.CDLL(name)
            except OSError:
                continue
            if library == "NVRTC" and name != file:  # It opens this one by name, so load it first.
                for builtins in Path(name).parent.glob(f"libnvrtc-builtins.so.{major}.*"):
                    ctypes.CDLL(str(builtins))
            return name
    raise MXNetError(f"the GPU needs {library}, which was not found: {INSTALL_HINT}")
