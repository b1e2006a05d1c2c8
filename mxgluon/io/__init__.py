"""Iterators over batches, as `mx.mod.Module` takes them. New code is better served by `gluon.data`."""

from .._batches import DataBatch, DataDesc, DataIter, MXDataIter
from .._core import absent as _absent
from ._arrays import NDArrayIter
from ._boxes import ImageDetRecordIter
from ._images import ImageRecordInt8Iter, ImageRecordIter, ImageRecordUInt8Iter
from ._mnist import MNISTIter
from ._tables import CSVIter, LibSVMIter
from ._wrappers import PrefetchingIter, ResizeIter

__all__ = [
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "ImageDetRecordIter",
    "ImageRecordInt8Iter",
    "ImageRecordIter",
    "ImageRecordUInt8Iter",
    "LibSVMIter",
    "MNISTIter",
    "MXDataIter",
    "NDArrayIter",
    "PrefetchingIter",
    "ResizeIter",
]
_absent.add_getattr()
