"""What this build can do, and what it runs on."""

from __future__ import annotations

import importlib.util
import platform
import warnings
from collections import OrderedDict
from dataclasses import dataclass
from numbers import Integral
from types import ModuleType

from . import _native
from ._core.distributed.job import Job

__all__ = ["Feature", "Features", "feature_list", "get_num_threads", "set_num_threads"]

_MOST_THREADS = 4096  # as in csrc/runtime/threads.cc
# MXNet's scripts ask for these by name, so they are known, though never on.
_ABSENT = (
    "NCCL TENSORRT CPU_SSE4A SSE JEMALLOC BLAS_OPEN BLAS_ATLAS BLAS_MKL BLAS_APPLE LAPACK OPENCV CAFFE "
    "CXX14 SIGNAL_HANDLER DEBUG TVM_OP"
)


@dataclass(frozen=True)
class Feature:
    """A capability, and whether it is there."""

    name: str
    enabled: bool

    def __repr__(self) -> str:
        return f"{'✔' if self.enabled else '✖'} {self.name}"


def get_num_threads() -> int:
    """How many threads the CPU kernels use.

    At first that is `OMP_NUM_THREADS`, or else the physical cores that affinity and cgroup quota allow. The
    ranks of an MPI job divide those cores among them when they connect.
    """
    return _native.num_threads()


def set_num_threads(count: int) -> None:
    """Makes the CPU kernels use `count` threads from the next call on, whichever thread calls them.

    Results repeat bit for bit at one count, and may differ by rounding between counts. A build without OpenMP
    has one thread, and warns if it is asked for more.

    Args:
        count: from 1 to 4,096.
    """
    if isinstance(count, bool) or not isinstance(count, Integral):
        raise TypeError(f"expected a whole number of threads, but got {count!r}")
    if not 1 <= int(count) <= _MOST_THREADS:
        raise ValueError(f"expected from 1 to {_MOST_THREADS} threads, but got {count}")
    if int(count) > 1 and not _native.has_openmp():
        warnings.warn("this build has no OpenMP, so it stays on one thread", RuntimeWarning, stacklevel=2)
    Job.threads_are_chosen = True
    _native.set_num_threads(int(count))


def _cuda() -> ModuleType:
    # Not at the top, so that `import mxgluon` does not pay for a back end that it may never use.
    from ._core.backends import cuda

    return cuda


def feature_list() -> list[Feature]:
    """Every feature that `Features` knows. The processor's are on when the kernels in use rely on them."""
    isa = _native.instruction_set()
    groups = {
        "CUDA CUDNN CUDA_RTC": _cuda().num_gpus() > 0,
        "ONEDNN MKLDNN": bool(_native.onednn_version()),
        "CPU_SSE CPU_SSE2": platform.machine().lower() in ("x86_64", "amd64"),
        "CPU_SSE3 CPU_SSE4_1 CPU_SSE4_2 CPU_AVX CPU_AVX2 F16C": isa in ("avx2", "avx512"),
        "CPU_AVX512": isa == "avx512",
        "CPU_NEON": isa == "neon",
        "DIST_KVSTORE": importlib.util.find_spec("mpi4py") is not None,
        "OPENMP": _native.has_openmp(),
        "PROFILER INT64_TENSOR_SIZE": True,
        _ABSENT: False,
    }
    return [Feature(name, enabled) for names, enabled in groups.items() for name in names.split()]


class Features(OrderedDict[str, Feature]):
    """The features by name, and what the library is running on.

    Attributes:
        onednn_version: such as "3.2.0", or None in a build without oneDNN.
        instruction_set: that of the CPU kernels in use: "baseline", "avx2", "avx512" or "neon".
        threads: how many threads the CPU kernels use.
        cuda: the GPUs that can be used, or why there are none.
    """

    def __init__(self) -> None:
        super().__init__((feature.name, feature) for feature in feature_list())
        self.onednn_version = _native.onednn_version() or None
        self.instruction_set = _native.instruction_set()
        self.threads = _native.num_threads()
        self.cuda = _cuda().describe()

    def is_enabled(self, feature_name: str) -> bool:
        """Whether the feature of that name, in any case, is on. An unknown name is a `RuntimeError`."""
        name = feature_name.upper()
        if name not in self:
            raise RuntimeError(f"expected one of the features {', '.join(self)}, but got {feature_name!r}")
        return self[name].enabled

    def __repr__(self) -> str:
        return (
            f"{list(self.values())}\noneDNN: {self.onednn_version or 'none'}, "
            f"instruction set: {self.instruction_set}, threads: {self.threads}, CUDA: {self.cuda}"
        )
