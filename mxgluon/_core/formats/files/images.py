"""Image files, to and from NumPy arrays of shape (height, width, channels).

Pillow's modes hide what a file stores: it clips, shifts or reinterprets samples that are not of 8 bits. So
their type is read from each format's own header, and what Pillow cannot give unchanged is refused.
"""

from __future__ import annotations

import io
import re
import struct
import sys
from typing import Any, NamedTuple

import numpy

from ...extras import require
from . import jpeg
from .foreign import FormatError, foreign_cause

# The formats, each with the channels that it holds at 8 bits, and the further dtypes of its grey images.
# Pillow knows more formats, but reads some of them by running other programs.
_FORMATS = {
    "JPEG": ((1, 3), ()),
    "PNG": ((1, 3, 4), ("uint16",)),
    "BMP": ((1, 3), ()),
    "WEBP": ((1, 3, 4), ()),
    "TIFF": ((1, 3, 4), ("uint16", "int32", "float32")),
    "PPM": ((1, 3), ("uint16",)),
    "GIF": ((1, 3), ()),
    "JPEG2000": ((1, 3, 4), ("uint16",)),
}
EXTENSIONS = ".jpg .jpeg .jpe .jfif .png .bmp .webp .tif .tiff .gif .ppm .pgm .pbm .pnm .jp2 .j2k".split()
UNREADABLE_EXTENSIONS = ".heic", ".heif", ".avif", ".jxl"

_COLOUR, _ANY_DEPTH, _ANY_COLOUR, _IGNORE_ORIENTATION = 1, 2, 4, 128  # OpenCV's flags
_BITS, _PHOTOMETRIC, _ORIENTATION, _PLANAR, _SAMPLE_FORMAT = 258, 262, 274, 284, 339  # TIFF's tags
_GREY_MODES = "1", "L", "I", "I;16", "I;16B", "I;16L", "F"
_BIG_ENDIAN = "F;32BF", "I;32BS", "I;16BS"
_DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")
_DAMAGE = OSError, ValueError, SyntaxError, EOFError, KeyError, OverflowError, struct.error


class _Samples(NamedTuple):
    """What a file stores."""

    dtype: Any
    white: int | None = None  # Signed, 32-bit and floating-point samples have no such level.

    @staticmethod
    def of(kind: str, bits: int) -> _Samples:
        dtype = numpy.dtype(f"{kind}{1 if bits <= 8 else 2 if bits <= 16 else 4}")
        return _Samples(dtype, 2 ** max(bits, 8) - 1 if kind == "u" and bits <= 16 else None)


def _samples(image: Any, data: bytes) -> _Samples:
    """To be called before the image is loaded."""
    if image.format == "PNG":
        return _Samples.of("u", data[24])
    if image.format == "TIFF":
        bits, kind = (numpy.ravel(image.tag_v2.get(tag, 1))[0] for tag in (_BITS, _SAMPLE_FORMAT))
        return _Samples.of({2: "i", 3: "f"}.get(kind, "u"), int(bits))
    if image.format == "JPEG2000":
        (size,) = struct.unpack_from("B", data, data.index(b"\xff\x4f\xff\x51") + 42)  # Ssiz, of SIZ
        if size > 15 or (size != 7 and image.mode not in _GREY_MODES):  # Pillow turns their white to black.
            raise ValueError("JPEG 2000 is read only with unsigned samples: 8 bits, or up to 16 if grey")
        return _Samples(numpy.dtype("u2" if size > 7 else "u1"), 2 ** (size + 1) - 1)
    if image.mode == "F":
        return _Samples.of("f", 32)
    if image.format == "PPM" and image.mode != "1":
        decoder, _, _, settings = image.tile[0]
        white = settings[-1] if decoder != "raw" else 65535 if image.mode == "I" else 255
        return _Samples(numpy.dtype("u2" if white > 255 else "u1"), white)
    return _Samples.of("u", 8)


def _raw_mode(tile: Any) -> str:
    """How Pillow unpacks the samples of a tile, such as "RGB;16B"."""
    return str(tile.args[0] if isinstance(tile.args, tuple) else tile.args)


def _stored_grey(image: Any, samples: _Samples) -> Any:
    # libtiff gives this machine's byte order, but Pillow goes on to swap these as if they had the file's.
    swapped = getattr(image, "use_load_libtiff", False) and _raw_mode(image.tile[0]) in _BIG_ENDIAN
    values = numpy.asarray(image)
    if image.format == "PPM" and samples.white:  # Pillow stretches these to the range of the dtype,
        values = numpy.rint(values * (samples.white / numpy.iinfo(samples.dtype).max))
    elif image.format == "JPEG2000" and samples.white:  # and shifts these to its high bits.
        values = values // (256**samples.dtype.itemsize // (samples.white + 1))
    values = values.astype(samples.dtype)
    return values.byteswap() if swapped and sys.byteorder == "little" else values


def _stored_colour(image: Any, data: bytes) -> Any:
    """Pillow keeps only the high byte of 16-bit colours. Told the other byte order, it gives the low one."""

    def reversed_order(tile: Any) -> Any:
        channels, _, order = _raw_mode(tile).partition(";16")
        mode = f"{channels};16{'L' if order.replace('N', sys.byteorder[0].upper()) == 'B' else 'B'}"
        return tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)

    with _opened(data) as low:
        low.tile = list(map(reversed_order, low.tile))
        return numpy.asarray(image).astype(numpy.uint16) << 8 | numpy.asarray(low)


def _as_bytes(values: Any, samples: _Samples) -> Any:
    """Values from 0 to 255. Those of 16 bits give their high byte, as in OpenCV."""
    advice = "flag=-1 gives the stored values"
    if samples.white is None:
        raise ValueError(f"its samples are {samples.dtype}, which have no range to scale to 8 bits; {advice}")
    scale = 256 / (samples.white + 1) if samples.white > 255 else 255 / samples.white
    pixels = (values * numpy.float32(scale) + (samples.white < 255) / 2).astype(numpy.uint8)
    if values.any() and not pixels.any():
        raise ValueError(
            f"it reaches only {values.max()} of {samples.white}, which is black in 8 bits; {advice}"
        )
    return pixels


def _unturned(pixels: Any, orientation: Any) -> Any:
    """Undoes the turn that Pillow gives to a TIFF image, and to no other."""
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels


def _mode_for(image: Any, flag: int) -> str:
    grey = image.mode in _GREY_MODES
    if flag < 0 and not grey and (image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info):
        return "RGBA"
    return "RGB" if (not grey if flag < 0 or flag & _ANY_COLOUR else flag & _COLOUR) else "L"


def _converted(image: Any, mode: str) -> Any:
    image.draft(mode, image.size)  # A JPEG stores its grey as a channel.
    if image.mode == "P" and "transparency" in image.info:  # The direct way warns.
        image = image.convert("RGBA")
    elif image.mode == "LAB":  # There is no direct way to grey.
        image = image.convert("RGB")
    return numpy.atleast_3d(numpy.asarray(image if image.mode == mode else image.convert(mode)))


def _pixels(image: Any, data: bytes, flag: int, tags: dict[int, Any]) -> Any:
    samples, mode, keeps_depth = _samples(image, data), _mode_for(image, flag), flag < 0 or flag & _ANY_DEPTH
    is_deep = samples.dtype != numpy.uint8
    if tags.get(_PLANAR) == 2 and image.mode not in _GREY_MODES and (is_deep or image.mode == "LA"):
        raise ValueError("a TIFF image with a plane for each channel is read only in 8-bit colour")
    if not is_deep and samples.white == 255:
        return _converted(image, mode)

    if image.mode in _GREY_MODES:
        values = _stored_grey(image, samples)
        if not keeps_depth:
            inverted = tags.get(_PHOTOMETRIC) == 0 and samples.white
            values = _as_bytes(samples.white - values if inverted else values, samples)
        return numpy.dstack([values] * len(mode))
    if _DEEP_COLOUR.fullmatch(_raw_mode(image.tile[0])):
        values = _stored_colour(image, data)[:, :, : max(len(mode), 3)]
        if not keeps_depth:
            return _converted(require("PIL.Image").fromarray(_as_bytes(values, samples)), mode)
        if len(mode) == values.shape[2]:
            return values
    if not keeps_depth:
        return _converted(image, mode)
    if is_deep:
        raise ValueError(f"its {image.format} channels can be read only at 8 bits, with flag=1 or flag=0")
    return numpy.rint(_converted(image, mode) * ((samples.white or 255) / 255)).astype(numpy.uint8)


def _opened(data: bytes) -> Any:
    return require("PIL.Image").open(io.BytesIO(data), formats=list(_FORMATS))


def _read(data: bytes, flag: int) -> Any:
    with _opened(data) as image:
        tags = dict(image.getexif()) if image.format == "TIFF" else {}
        try:
            return _unturned(_pixels(image, data, flag, tags), tags.get(_ORIENTATION))
        except OSError:
            if image.format not in ("JPEG", "MPO") or data.endswith(b"\xff\xd9"):
                raise
            results = [_read(file, flag) for file in jpeg.completions(data)]
            if not results or not all(numpy.array_equal(results[0], x) for x in results[1:]):
                raise
            return results[0]


def decode(data: bytes, flag: int, source: str = "the buffer") -> Any:
    """The pixels of the first frame, in their stored order, whatever its orientation tag says.

    `flag` is OpenCV's. 0 gives uint8 grey, and 1 uint8 RGB. -1 gives grey, RGB or RGBA with the file's dtype
    and values. Adding 2 to 0 or 1 keeps the dtype, and adding 4 keeps grey or colour.
    """
    if flag >= 0 and flag & ~_IGNORE_ORIENTATION > 7:
        raise ValueError(f"expected a flag from -1 to 7, but got {flag}")
    pillow = require("PIL.Image")
    try:
        return _read(data, flag)
    except pillow.UnidentifiedImageError:
        found = f"{source} has {len(data)} bytes that start with {data[:12]!r}"
        cause = foreign_cause(data[:64])
        if data[:2] in (b"II", b"MM"):
            cause = "it is a damaged TIFF file, or Pillow does not read its kind of samples or channels"
        raise FormatError(
            f"expected an image ({', '.join(_FORMATS)}), but {found}" + (f": {cause}" if cause else "")
        ) from None
    except (*_DAMAGE, pillow.DecompressionBombError) as error:
        raise FormatError(f"cannot decode the image in {source}: {error}") from error


def _holds(dtype: Any, pixels: Any) -> bool:
    with numpy.errstate(all="ignore"):
        return numpy.array_equal(pixels.astype(dtype), pixels, equal_nan=True)


def _storable(pixels: Any, kind: str) -> Any:
    """The same values, with channels and a dtype that the format has."""
    channels, deep = _FORMATS[kind]
    if pixels.shape[2] not in channels:
        if (pixels[:, :, 3] != 255).any():
            raise FormatError(f"{kind} would lose the alpha channel; use '.png', or pack `img[:, :, :3]`")
        pixels = pixels[:, :, :3]
    if pixels.dtype == numpy.uint8:
        return pixels
    # The depth follows from the dtype alone, so that all images of a data set are read back on one scale.
    family = (
        "uint16" if pixels.dtype.name == "uint16" else "int32" if pixels.dtype.kind in "iu" else "float32"
    )
    dtype = family if family in deep and pixels.shape[2] == 1 and pixels.dtype != bool else "uint8"
    if kind in ("JPEG", "WEBP") and pixels.dtype.kind == "f" and pixels.max() > 1:
        pixels = pixels.round()  # Their compression changes more than this does.
    if not _holds(dtype, pixels):
        raise FormatError(
            f"{kind} would store this {pixels.dtype} image as {dtype}, which cannot hold its values, from "
            f"{pixels.min()} to {pixels.max()}. Scale, round and clip it to that; or for a grey image use "
            "uint16 with '.png', or int32 or float32 with '.tif'"
        )
    return pixels.astype(dtype)


def encode(pixels: Any, extension: str, quality: int) -> bytes:
    """The file of grey, RGB or RGBA pixels. For PNG, `quality` is the level of compression, up to 9.

    Only the compression of JPEG and WebP changes values. Any other loss is refused.
    """
    pillow = require("PIL.Image")
    kind = pillow.registered_extensions().get(extension.lower())
    if kind not in _FORMATS:
        raise ValueError(f"expected an extension such as '.jpg' or '.png', but got {extension!r}")
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise ValueError(f"expected an image of 1, 3 or 4 channels, but got the shape {pixels.shape}")
    pixels = _storable(pixels, kind)
    image = pillow.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)
    if kind == "GIF" and image.getcolors(256) is None:
        raise FormatError("GIF holds 256 colours, and this image has more; use '.png'")
    settings: dict[str, dict[str, Any]] = {
        "PNG": {"compress_level": min(max(quality, 0), 9)},
        "JPEG": {"quality": quality},
        "WEBP": {"quality": min(quality, 100), "lossless": quality > 100, "exact": True},
        "GIF": {"optimize": False},
    }
    image.save(file := io.BytesIO(), kind, **settings.get(kind, {}))
    return file.getvalue()


def swap_red_and_blue(pixels: Any) -> Any:
    """Between RGB and OpenCV's BGR."""
    if pixels.ndim != 3 or pixels.shape[2] < 3:
        return pixels
    return pixels.take([2, 1, 0, *range(3, pixels.shape[2])], axis=2)
