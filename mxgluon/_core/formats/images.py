"""Image files, to and from NumPy arrays of shape (height, width, channels)."""

from __future__ import annotations

import io
from typing import Any

import numpy

from ..errors import MXNetError
from ..extras import require
from .foreign import foreign_cause

# Pillow knows more, but reads some of them by running other programs.
_READABLE = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM", "GIF", "JPEG2000")
_GREY_MODES = ("1", "L", "I", "I;16", "I;16B", "F")


def decode(data: bytes, flag: int, source: str = "the buffer") -> Any:
    """uint8 pixels as stored, with no EXIF rotation.

    They are grey for `flag` 0, RGB for a positive one, and otherwise grey, RGB or RGBA as in the file.
    """
    pillow = require("PIL.Image")
    try:
        with pillow.open(io.BytesIO(data), formats=_READABLE) as image:
            if flag < 0:
                clear = image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info
                mode = "L" if image.mode in _GREY_MODES else "RGBA" if clear else "RGB"
            else:
                mode = "RGB" if flag else "L"
            image.draft(mode, image.size)  # A JPEG stores its grey as a channel.
            if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, and not scale them.
                image = pillow.fromarray((numpy.asarray(image) >> 8).astype(numpy.uint8))
            pixels = numpy.asarray(image if image.mode == mode else image.convert(mode))
    except pillow.UnidentifiedImageError:
        found = f"{source} has {len(data)} bytes that start with {data[:12]!r}"
        cause = f": {known}" if (known := foreign_cause(data[:64])) else ""
        raise MXNetError(f"expected an image ({', '.join(_READABLE)}), but {found}{cause}") from None
    except (OSError, ValueError, SyntaxError, EOFError, pillow.DecompressionBombError) as error:
        raise MXNetError(f"cannot decode the image in {source}: {error}") from error
    return numpy.atleast_3d(pixels)


def encode(pixels: Any, extension: str, quality: int) -> bytes:
    """The file of grey, RGB or RGBA pixels. For PNG, `quality` is the level of compression, up to 9."""
    pillow = require("PIL.Image")
    kind = pillow.registered_extensions().get(extension.lower())
    if kind not in _READABLE:
        raise ValueError(f"expected an extension such as '.jpg' or '.png', but got {extension!r}")
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise ValueError(f"expected an image of 1, 3 or 4 channels, but got the shape {pixels.shape}")
    if pixels.dtype != numpy.uint8:
        pixels = pixels.astype(numpy.float64).round().clip(0, 255).astype(numpy.uint8)
    channels = 0 if pixels.shape[2] == 1 else slice(3 if kind == "JPEG" else 4)
    settings = {"compress_level": min(max(quality, 0), 9)} if kind == "PNG" else {"quality": quality}
    pillow.fromarray(pixels[:, :, channels]).save(file := io.BytesIO(), kind, **settings)
    return file.getvalue()


def swap_red_and_blue(pixels: Any) -> Any:
    """Between RGB and OpenCV's BGR."""
    if pixels.ndim != 3 or pixels.shape[2] < 3:
        return pixels
    return pixels.take([2, 1, 0, *range(3, pixels.shape[2])], axis=2)
