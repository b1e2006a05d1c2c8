"""Names that MXNet's modules only import, and files inside its packages, which programs count on.

They are found when they are first asked for, so they tie no module to another. They are not the public API.
"""

from __future__ import annotations

import pkgutil
from typing import Any

_ROOT = __name__.partition(".")[0]

# By module. What `ctypes` and the C library's helpers add in MXNet is left out.
_NAMES = {
    "autograd": "NDArray Symbol string_types traceback",
    "callback": "logging math save_checkpoint time",
    "contrib.quantization": "Context DataBatch DataDesc DataIter Module NDArray Symbol cpu logging ndarray "
    "nd_load nd_save np os shutil sym_load warnings",
    "gluon.data.vision.datasets": "gzip image nd np os recordio struct warnings",
    "gluon.data.vision.transforms": "Block HybridBlock HybridSequential Sequential image is_np_array np "
    "numeric_types random",
    "image": "Number io is_np_array json logging nd np numeric_types os random recordio sys warnings",
    "initializer": "NDArray is_np_array json load logging ndarray np random re registry sqrt string_types "
    "warnings",
    "lr_scheduler": "cos logging pi",
    "metric": "OrderedDict math ndarray numeric_types numpy registry string_types",
    "model": "Context DataDesc Uniform cpu get_updater io kvs logging metric mx_real_t namedtuple nd np opt "
    "os sym time warnings",
    "module.base_module": "_as_list metric ndarray",
    "operator": "NDArray context is_np_array symbol traceback warnings",
    "recordio": "namedtuple np numbers struct",
    "visualization": "Symbol copy json re warnings",
}
# A name that is not here is that of a module of Python's, or of NumPy.
_SOURCES = {
    "Number": "numbers:Number",
    "np": "numpy",
    **{name: f"collections:{name}" for name in ("OrderedDict", "namedtuple")},
    **{name: f"math:{name}" for name in ("cos", "pi", "sqrt")},
    **{
        name: f"{_ROOT}:{name}"
        for name in "Context context cpu image io is_np_array metric nd ndarray recordio registry sym "
        "symbol".split()
    },
    **{
        path.rpartition(".")[2]: f"{_ROOT}:{path}"
        for path in "base._as_list base.mx_real_t base.numeric_types base.string_types gluon.Block "
        "gluon.HybridBlock gluon.nn.HybridSequential gluon.nn.Sequential initializer.Uniform io.DataBatch "
        "io.DataDesc io.DataIter model.save_checkpoint module.Module ndarray.NDArray ndarray.load "
        "optimizer.get_updater symbol.Symbol".split()
    },
    "kvs": f"{_ROOT}:kvstore",
    "nd_load": f"{_ROOT}:ndarray.load",
    "nd_save": f"{_ROOT}:ndarray.save",
    "opt": f"{_ROOT}:optimizer",
    "sym_load": f"{_ROOT}:symbol.load",
    "initializer.random": f"{_ROOT}:random",
}
# The files of MXNet's packages whose names are all at the top of ours.
_FILES = {
    "contrib.amp": "amp",
    "contrib.onnx": "mx2onnx mx2onnx.export_model onnx2mx onnx2mx.import_model onnx2mx.import_to_gluon",
    "gluon.contrib.cnn": "conv_layers",
    "gluon.contrib.data": "sampler",
    "gluon.contrib.nn": "basic_layers",
    "gluon.contrib.rnn": "conv_rnn_cell",
    "io": "io",
    "kvstore": "kvstore",
    "ndarray": "utils",
    "symbol": "symbol",
}
# The files that we have too, but with only a part of what MXNet's hold. Their packages have the rest.
_PARTIAL = {"image.detection", "image.image", "ndarray.ndarray", "numpy.multiarray", "optimizer.optimizer"}


def _key(module: str) -> str:
    return module.partition(".")[2]


def names(module: str) -> list[str]:
    """What a star import of MXNet's module brings besides the module's own names."""
    return _NAMES.get(_key(module), "").split()


def files(module: str) -> list[str]:
    """The files of MXNet's package that this module stands for."""
    return _FILES.get(_key(module), "").split()


def find(module: str, name: str) -> Any:
    """What MXNet's module has by this name, or None."""
    if name in names(module):
        return pkgutil.resolve_name(_SOURCES.get(f"{_key(module)}.{name}") or _SOURCES.get(name, name))
    if name in files(module):
        return pkgutil.resolve_name(module)
    if _key(module) in _PARTIAL and not name.startswith("_"):
        return getattr(pkgutil.resolve_name(module.rpartition(".")[0]), name, None)
    return None
