"""Opens GPUs, and says what is missing when it cannot."""

from __future__ import annotations

import functools
import os
import threading
import warnings
from collections.abc import Mapping

from .... import _native
from ...errors import MXNetError
from . import libraries
from .compiler import Compiler

_TURING = 75
_lock = threading.RLock()
_devices: dict[int, _native.Gpu] = {}
_loaded: set[tuple[int, str]] = set()


def _switch(name: str, default: str) -> bool:
    value = os.environ.get(name) or default
    if value not in ("0", "1"):
        raise MXNetError(f"expected {name} to be 0 or 1, but it is {value!r}")
    return value == "1"


def _find(library: str, architecture: int) -> str:
    # CUDA 13 has no code for GPUs before Turing, although its driver still runs them.
    major = _native.cuda_driver_version() // 1000
    return libraries.find(library, major if architecture >= _TURING else min(major, 12))


def num_gpus() -> int:
    """How many GPUs the driver offers; none if there is no driver."""
    try:
        return _native.cuda_device_count()
    except MXNetError:
        return 0


def device(context_type: str, index: int) -> _native.Gpu:
    """The GPU of that number. The first use reads the switches from the environment."""
    if index in _devices:
        return _devices[index]
    with _lock:
        if index not in _devices:
            _devices[index] = _open(index)
        return _devices[index]


def _open(index: int) -> _native.Gpu:
    try:
        count = _native.cuda_device_count()
    except MXNetError as error:
        message = f"gpu({index}) cannot be used: {error}. Besides the driver, {libraries.INSTALL_HINT}"
        raise MXNetError(message) from None
    if not 0 <= index < count:
        raise MXNetError(f"there is no gpu({index}): this process sees {count} GPU{'s' * (count != 1)}")
    return _native.cuda_device(index, uses_tf32(), autotunes())


@functools.cache
def compiler_for(architecture: int) -> Compiler:
    return Compiler(_find("NVRTC", architecture), architecture)


def load_kernels(gpu: _native.Gpu, sources: Mapping[str, str]) -> None:
    """Makes each source known to the device under its key."""
    with _lock:
        missing = [key for key in sources if (gpu.index, key) not in _loaded]
        if missing:
            cubins = compiler_for(gpu.architecture).compile([sources[key] for key in missing])
            for key, cubin in zip(missing, cubins, strict=True):
                gpu.load_module(key, cubin)
                _loaded.add((gpu.index, key))


def uses_libraries() -> bool:
    return _switch("MXGLUON_CUDA_LIBRARIES", "1")


def uses_tf32() -> bool:
    return _switch("MXGLUON_TF32", "0")


def autotunes() -> bool:
    return _switch("MXGLUON_CUDA_AUTOTUNE", "1")


@functools.cache
def _find_or_warn(library: str, architecture: int) -> str | None:
    try:
        return _find(library, architecture)
    except MXNetError as error:
        message = f"{error}. Until then generated kernels run in its place, and may be slower"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return None


def library_attrs(gpu: _native.Gpu, *names: str) -> dict[str, str]:
    """The attributes that tell a kernel where these libraries are, for those that may and can be used."""
    wanted = names if uses_libraries() else ()
    return {name: file for name in wanted if (file := _find_or_warn(name, gpu.architecture))}


def memory_info(index: int) -> tuple[int, int]:
    """The free and the total bytes of a GPU."""
    return device("gpu", index).memory_info()


def describe() -> str:
    """The GPUs that can be used, or why there are none."""
    try:
        gpus = [_native.cuda_device_name(index) for index in range(_native.cuda_device_count())]
        for library in ("NVRTC", "cuBLASLt", "cuDNN"):
            _find(library, _TURING)
    except MXNetError as error:
        return f"not available: {error}"
    major, minor = divmod(_native.cuda_driver_version(), 1000)
    return f"{', '.join(gpus) or 'no GPU'}; driver for CUDA {major}.{minor // 10}"
