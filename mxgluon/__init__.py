"""MXNet's Gluon API on a native cached-op engine. Use as `import mxgluon as mx`."""

import importlib as _importlib
from typing import Any as _Any

from . import _core, autograd, base, context, name, ndarray, numpy, numpy_extension, random, symbol, util
from .attribute import AttrScope
from .base import MXNetError
from .context import Context, Device, cpu, cpu_pinned, current_context, current_device, gpu, num_gpus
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

__version__ = "0.1.0"

nd, np, npx, sym = ndarray, numpy, numpy_extension, symbol

# Every other module is imported when it is first named, some of them by a short name.
_SHORT_NAMES = {
    "init": "initializer",
    "kv": "kvstore",
    "mod": "module",
    "viz": "visualization",
    "img": "image",
    "rnd": "random",
}


def __getattr__(attribute: str) -> _Any:
    module = f"{__name__}.{_SHORT_NAMES.get(attribute, attribute)}"
    if not attribute.startswith("_"):
        try:
            return globals().setdefault(attribute, _importlib.import_module(module))
        except ModuleNotFoundError as error:
            if error.name != module:
                raise
    raise AttributeError(f"module {__name__!r} has no attribute {attribute!r}")
