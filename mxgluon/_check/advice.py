"""What to use in place of what mxgluon lacks. Whether it lacks a name is never decided here."""

from __future__ import annotations

import difflib
import fnmatch
import functools

from . import names
from .names import Known

DISTRIBUTED = 'use the synchronous store "mpi", and start the job with mpiexec (docs/distributed.md)'
QUANTIZED = (
    "use contrib.quantization.quantize_net or quantize_model on the float model (docs/quantization.md)"
)
CUSTOM = "no file that was checked registers it; import its mx.operator.register before you load the graph"
SETTING = "MXNet 1.9.1 may lack it too; if it changes nothing, delete it from the file"
PYTHON_2 = "mxgluon needs Python 3.10 or later"
PACKAGES = {"horovod": DISTRIBUTED, "byteps": DISTRIBUTED}
STORES = "dist_async", "dist_async_device", "dist_device_async"

_OWN_OPERATOR = "write it with mx.op or operator.CustomOp (docs/extensions.md)"
_ONE_DEVICE = "a graph runs on one device; split the model into blocks, or use several devices for the batch"
_NUMPY = "use NumPy's, on x.asnumpy()"

# Patterns of `Known.full_name`, each of which also covers the names below it. The first that fits counts.
_NAMES = {
    "*.set_monitor_callback": "use mx.monitor.Monitor, or Block.register_op_hook (docs/profiling.md)",
    "contrib.quant": "use mx.contrib.quantization",
    "*.quantized_* *.quantize_asym *.calibrate_entropy contrib.quantization.*": QUANTIZED,
    "kvstore_server *.kvstore_server *.KVStoreBase *.KVStoreServer kvstore.base": DISTRIBUTED,
    "*.set_gradient_compression profiler.set_kvstore_handle": "leave it out; gradients are sent whole",
    "model._* executor_manager module.executor_group": "use Module, which shares a batch among its devices",
    "*.debug_str *.get_optimized_symbol": "use explain, on a SymbolBlock (docs/profiling.md)",
    "*.imdecode *._cvimdecode *._imdecode *._cvimread *._cvimresize *._cvcopyMakeBorder": "use mx.image",
    "*.multi_lars *.preloaded_multi_* *multi_*lamb_update *multi_*adamw_update *._mp_adamw_update": (
        "use gluon.Trainer, which updates all parameters in one program"
    ),
    "*.WarpCTC": "use CTCLoss, or gluon.loss.CTCLoss",
    "*.CaffeOp *.CaffeLoss *.CaffeDataIter": "there is no Caffe plugin; use MXNet's own layer or iterator",
    "ndarray.numpy symbol.numpy": "use mx.np, or F.np in hybrid_forward",
    "ndarray.numpy_extension symbol.numpy_extension": "use mx.npx, or F.npx in hybrid_forward",
    "*.rnn_unroll": "use the cell's own unroll",
    "*.IdentityAttachKLSparseReg *.random_pdf_* *.RROIAlign *.count_sketch *.hawkesll "
    "*.edge_id *.dgl_* rtc tvmop gluon.probability": _OWN_OPERATOR,
    "operator.NDArrayOp operator.PythonOp": "use operator.CustomOp (docs/extensions.md)",
    "operator.get_operator_arguments": "use inspect.signature of the operator",
    "autograd.get_symbol": "use net.export, or call the block on sym.var",
    "contrib.autograd": "use mx.autograd",
    "contrib.tensorboard": "log the metric's value from a batch_end_callback, with TensorBoard's own writer",
    "contrib.tensorrt": "export the model to ONNX for TensorRT (docs/onnx.md)",
    "contrib.text.embedding": "read the vectors yourself, and give them to an Embedding with set_data",
    "contrib.onnx.* onnx.*": "use export_model, import_model or Block.export_onnx (docs/onnx.md)",
    "*amp.lists *amp.loss_scaler *.convert_bucketing_module": "use amp.init (docs/mixed-precision.md)",
    "notebook": "plot the metric's value from a batch_end_callback",
    "torch th": "exchange arrays with PyTorch through DLPack: nd.from_dlpack and torch.from_dlpack",
    "log": "use Python's logging",
    "error": "catch mx.MXNetError",
    "libinfo": "use mx.__version__, mx.runtime.Features or mx.library.include_dir",
    "base.data_dir*": "use the environment variable MXNET_HOME, or ~/.mxnet",
    "base.with_metaclass": "use Python's `metaclass=`",
    "base.* *.handle": "there is no C API to call; share arrays through DLPack, or see docs/extensions.md",
    "*.ccSGD optimizer*.Test": "use optimizer.SGD",
    "*.set_lr_scale": "use set_lr_mult",
    "*.DataLoaderV1 gluon.data.dataloader.*": "use gluon.data.DataLoader",
    "gluon.contrib.data.vision": "use gluon.data.DataLoader or image.ImageDetIter",
    "*.draw_next": "draw the boxes of a batch yourself",
    "*.check_valid_image": "leave it out; a damaged image is an error when it is decoded",
    "*.HybridBlock.infer_type": "use infer_type of the symbol that export writes",
    "io.*_v1": "use the iterator of that name without _v1",
    "test_utils.download_model": "use gluon.model_zoo.vision.get_model with pretrained=True",
    "test_utils.check_speed": "use mx.profiler (docs/profiling.md)",
    "test_utils.get_mnist_pkl": "use test_utils.get_mnist",
    "numpy.*": _NUMPY,
}
# Methods whose names say enough, whatever object they are called on.
_METHODS = (
    "executor.Executor.debug_str",
    "executor.Executor.get_optimized_symbol",
    "executor.Executor.set_monitor_callback",
    "image.ImageDetIter.draw_next",
    "image.ImageIter.check_valid_image",
    "kvstore.KVStore.set_gradient_compression",
    "optimizer.Optimizer.set_lr_scale",
)
# Arguments that are accepted only as None.
_OPTIONS = {
    "group2ctx": _ONE_DEVICE,
    "group2ctxs": _ONE_DEVICE,
    "compression_params": "leave it out; gradients are sent whole",
}


def _listed(name: str) -> str | None:
    for patterns, remedy in _NAMES.items():
        if any(fnmatch.fnmatchcase(f"{name}.", f"{pattern}.*") for pattern in patterns.split()):
            return remedy
    return None


def for_name(missing: Known) -> str:
    """Advice for a name. Without any in the table, it offers what is spelt alike."""
    if remedy := _listed(missing.full_name):
        return remedy
    *above, last = missing.full_name.split(".")
    for count in range(len(above), 0, -1):  # MXNet's packages show what the files inside them define.
        if (found := names.find(".".join([*above[: count - 1], last]))) and not found.is_missing:
            return f"use {found.name}"
    owner = names.find(".".join(above))
    if alike := owner and owner.objects and difflib.get_close_matches(last, dir(owner.objects[0]), 1, 0.85):
        return f"no such name; {alike[0]} is the nearest"
    if above[:1] in (["ndarray"], ["symbol"]):
        return f"if it is an operator of a fork or a library, {_OWN_OPERATOR}"
    return "no replacement is known; see docs/migration.md"


def for_operator(name: str) -> str:
    """Advice for an operator in a symbol file."""
    if "quantize" in name:
        return QUANTIZED
    listed = _listed("symbol." + name.replace("_contrib_", "contrib."))
    return listed or f"load its library with mx.library.load, or {_OWN_OPERATOR}"


def for_keyword(function: Known, keyword: str) -> str:
    """Advice for an argument that a function does not take."""
    taken = sorted(names.keywords(function.objects[0]) or ())
    if alike := difflib.get_close_matches(keyword, taken, 1, 0.75):
        return f"it takes no such argument; {alike[0]} is the nearest"
    return f"it takes no such argument; see help({function.name.replace('F.', 'mx.nd.', 1)})"


def for_refused_option(keyword: str | None) -> str | None:
    """Advice for an argument that may only be None."""
    return _OPTIONS.get(keyword or "")


def custom_operator(op_type: str) -> str:
    return f'the custom operator "{op_type}"'


@functools.cache
def missing_methods() -> dict[str, Known]:
    """By their last names."""
    found = {name.rpartition(".")[2]: names.find(name) for name in _METHODS}
    return {name: x for name, x in found.items() if x and x.is_missing}
