"""MXNet's Gluon API on a native cached-op engine. Use as `import mxgluon as mx`."""

import os as _os
from typing import Any as _Any

from ._core import absent as _absent  # First, since `_core` prepares and loads the extension.

# isort: split
from . import autograd, base, context, name, ndarray, numpy, numpy_extension, random, symbol, util
from .attribute import AttrScope
from .base import MXNetError
from .context import Context, Device, cpu, cpu_pinned, current_context, current_device, gpu, num_gpus
from .operator import op
from .runtime import get_num_threads, set_num_threads
from .util import (
    is_np_array,
    is_np_shape,
    np_array,
    np_shape,
    set_np_shape,
    use_np,
    use_np_array,
    use_np_shape,
)

__version__ = "0.2.0"

nd, np, npx, sym = ndarray, numpy, numpy_extension, symbol

# Every other module is imported when it is first named, some of them by a short name.
_SHORT_NAMES = {
    "init": "initializer",
    "kv": "kvstore",
    "mod": "module",
    "mon": "monitor",
    "viz": "visualization",
    "img": "image",
    "rnd": "random",
}


def __getattr__(attribute: str) -> _Any:
    if attribute == "__all__":
        return sorted({*_absent.starred(__name__), *_SHORT_NAMES})
    module = _absent.submodule(__name__, _SHORT_NAMES.get(attribute, attribute))
    return globals().setdefault(attribute, module)


_absent.add_getattr()
if _os.environ.get("MXNET_PROFILER_AUTOSTART", "0") not in ("", "0"):
    __getattr__("profiler").start()
