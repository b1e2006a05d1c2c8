"""Images whose pixels are computed only when all their edits are known."""

from __future__ import annotations

import functools
import random
from collections.abc import Sequence
from typing import Any

import numpy

from .. import _native
from .._core.engine import Array, Context, empty
from .._core.engine.array import view_of
from .._core.extras import require
from .._core.formats.files import images
from .._core.graph.dtype import float32, uint8
from ._arrays import kind_in_use

_CPU = _native.cpu_device("cpu", 0)


@functools.cache
def _libjpeg() -> tuple[_native.Libjpeg | None, Any]:
    """Pillow's own libjpeg-turbo, so that a part has the values that Pillow gives it; and `PIL.Image`."""
    pillow = require("PIL.Image")
    version = require("PIL.features").version("libjpeg_turbo") or "0"
    skips_rightly = [int(n) for n in version.split(".")[:2]] >= [2, 1]
    return _native.Libjpeg.used_by(pillow.core.__file__) if skips_rightly else None, pillow


def _size_of_jpeg(data: bytes) -> tuple[int, int] | None:
    """None for what Pillow must judge. A part would not show that a file was cut short."""
    if not (data.startswith(b"\xff\xd8") and data.endswith(b"\xff\xd9")):
        return None
    library, pillow = _libjpeg()
    size = library.measure(data) if library else None
    return size if size and size[0] * size[1] <= (pillow.MAX_IMAGE_PIXELS or 2**32) else None


class LazyImage(_native.ImageEdits):
    """A uint8 image and the edits that it is to get, which then run as one native call without the GIL.

    An edit changes this object. The functions of `_geometry` take it in place of an array.
    """

    ndim = 3
    # Once these are set, the channels come first, and each has a number subtracted and is then divided.
    planes: Sequence[tuple[float, float]] = ()
    _draws: random.Random | None = None

    def __init__(self, source: Any, shape: Sequence[int], kind: Any, name: str = "") -> None:
        super().__init__(shape[1], shape[0], shape[2])
        self._source, self._name, self.kind = source, name, kind

    @property
    def draws(self) -> random.Random:
        """The generator of its random edits, which takes a stream of `mx.random` as an operator does."""
        if self._draws is None:
            seed, stream = _native.take_random_stream()
            self._draws = random.Random(seed % 2**64 << 64 | stream)
        return self._draws

    @staticmethod
    def of_file(data: bytes, colour: bool, name: str) -> LazyImage:
        """A JPEG image stays encoded."""
        if size := _size_of_jpeg(data):
            return LazyImage(data, (size[1], size[0], 3 if colour else 1), kind_in_use(), name)
        return LazyImage.of_pixels(images.decode(data, int(colour), name))

    @staticmethod
    def of_pixels(pixels: Any) -> LazyImage:
        return LazyImage(numpy.ascontiguousarray(pixels), pixels.shape, kind_in_use())

    @staticmethod
    def of_array(x: Any) -> LazyImage | None:
        """If `x` is a uint8 image on the CPU, and no trace must learn what becomes of it."""
        if (
            not isinstance(x, Array)
            or x._is_sparse
            or x._dtype is not uint8
            or _native.current_tracing() is not None
        ):
            return None
        if x.ndim != 3 or x.shape[2] not in (1, 3) or not x.size or x._device is not _CPU:
            return None
        return LazyImage(view_of(x), x.shape, type(x))

    @property
    def form(self) -> tuple[Any, tuple[int, ...], Any]:
        """The kind, shape and dtype of the result."""
        height, width, channels = shape = self.shape
        return (self.kind, (channels, height, width), float32) if self.planes else (self.kind, shape, uint8)

    def render(self, out: Any) -> None:
        """Writes the result into a NumPy array. If that is uint8, the numbers in `planes` are not used."""
        if isinstance(self._source, bytes):
            if not render_jpegs([self], [out]):
                return
            # libjpeg has met damage. Pillow decodes what it can, or says what is wrong.
            self._source = numpy.ascontiguousarray(
                images.decode(self._source, int(self.shape[2] > 1), self._name)
            )
        self._render_pixels(self._source, out, self.planes)

    def array(self) -> Any:
        """The result."""
        result = empty(*self.form, Context("cpu"))
        self.render(view_of(result))
        return result


def render_jpegs(batch: Sequence[LazyImage], outs: Any) -> list[int]:
    """Renders the images that are sound JPEG files in one native call. Gives the positions of the others."""
    jobs, places, others = [], [], []
    for i, image in enumerate(batch):
        if isinstance(image._source, bytes):
            jobs.append((image, image._source, outs[i], image.planes))
            places.append(i)
        else:
            others.append(i)
    library: Any = _libjpeg()[0] if jobs else None
    return sorted(others + [places[i] for i in library.render(jobs)]) if jobs else others


def rendered(x: Any) -> Any:
    """`x`, or its result if it is a `LazyImage`."""
    return x.array() if type(x) is LazyImage else x
