"""Iterators over batches, as `mx.mod.Module` takes them. New code is better served by `gluon.data`."""

from .._batches import DataBatch, DataDesc, DataIter, MXDataIter
from .._core import absent as _absent
from ._arrays import NDArrayIter
from ._images import ImageRecordIter
from ._tables import CSVIter, LibSVMIter
from ._wrappers import PrefetchingIter, ResizeIter

__all__ = [
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "ImageRecordIter",
    "LibSVMIter",
    "MXDataIter",
    "NDArrayIter",
    "PrefetchingIter",
    "ResizeIter",
]
_absent.add_getattr()
