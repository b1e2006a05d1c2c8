"""Images of each depth, mode and container keep their values, or are refused."""

import io
import struct
import warnings
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import mxgluon as mx
from mxgluon._core.formats.files.images import decode

RAMP = np.arange(24).reshape(4, 6, 1)
BYTES, WORDS = (RAMP * 11).astype("u1"), (RAMP * 2849 + 7).astype("u2")


def assert_identical(found, wanted):
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    assert_array_equal(found, wanted)


def coloured(grey, channels=3):
    return np.dstack([np.roll(grey, i) for i in range(channels)])


def saved(image, kind, **settings):
    image.save(file := io.BytesIO(), kind, **settings)
    return file.getvalue()


def tiff(values, order="<", deflate=False, tags=()):
    """Written here, since Pillow writes few kinds of samples."""
    height, width, channels = values.shape
    body = values.astype(values.dtype.newbyteorder(order)).tobytes()
    body = zlib.compress(body) if deflate else body
    fields = {256: width, 257: height, 258: 8 * values.itemsize, 259: 8 if deflate else 1, 273: 8}
    fields |= {262: 1 + (channels > 2), 277: channels, 279: len(body), 339: " uif".index(values.dtype.kind)}
    fields |= dict(tags)
    entries = [struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in sorted(fields.items())]
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return start + body + struct.pack(f"{order}H", len(entries)) + b"".join(entries) + bytes(4)


def deep_png(values):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    height, width, channels = values.shape
    header = struct.pack(">4s2I5B", b"IHDR", width, height, 16, (0, 4, 2, 6)[channels - 1], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + rows) + chunk(b"IEND")


@pytest.mark.parametrize("deflate", [False, True])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "f4"])
def test_samples_without_a_white_level_are_given_as_stored_and_never_as_bytes(dtype, order, deflate):
    values = ((RAMP - 9) * 7.25).astype(dtype)
    assert_identical(decode(file := tiff(values, order, deflate), -1), values)
    assert_array_equal(mx.image.imdecode(file, -1).asnumpy(), values)
    for flag in 0, 1:
        with pytest.raises(mx.MXNetError, match=f"{values.dtype}.*flag=-1"):
            mx.image.imdecode(file, flag)


def test_unsigned_32_bit_samples_stay_positive():
    values = (RAMP * 180_000_000).astype("u4")
    assert_array_equal(mx.image.imdecode(tiff(values), -1).asnumpy(), values)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("write", [deep_png, tiff, lambda x: tiff(x, ">", True)])
def test_16_bits_are_given_whole_or_as_their_high_byte_but_never_as_black(write, channels):
    values = coloured(WORDS, channels)
    assert_identical(decode(write(values), -1), values)
    assert_array_equal(decode(write(values), 1), np.broadcast_to(values[:, :, :3] >> 8, (4, 6, 3)))
    assert not decode(write(values * 0), 1).any()
    with pytest.raises(mx.MXNetError, match="black.*flag=-1"):
        decode(write(values >> 8), 1)


def test_opencvs_other_flags_keep_the_depth_or_the_channels():
    assert_identical(decode(deep_png(WORDS), 2), WORDS)
    assert_array_equal(decode(deep_png(WORDS), 3), WORDS.repeat(3, 2))
    assert_array_equal(decode(deep_png(WORDS), 4), WORDS >> 8)
    with pytest.raises(ValueError, match="flag"):
        decode(deep_png(WORDS), 17)


@pytest.mark.parametrize("white", [23, 4095])
def test_a_pgm_has_its_own_white_level(white):
    values = (RAMP * white // 23).astype(">u2" if white > 255 else "u1")
    file = b"P5 6 4 %d\n" % white + values.tobytes()
    assert_array_equal(decode(file, -1), values)
    np.testing.assert_allclose(decode(file, 0), values * (255 / white), atol=1)


def test_a_16_bit_tiff_may_have_white_at_zero():
    assert_array_equal(decode(tiff(WORDS, tags={262: 0}), 0), 255 - (WORDS >> 8))


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (tiff(RAMP.astype("f8")), "kind of samples"),
        (tiff(coloured(WORDS), tags={284: 2}), "plane for each"),
        (deep_png(coloured(WORDS, 2)), "only at 8 bits"),
        (b"P6 6 4 65535\n" + coloured(WORDS).tobytes(), "only at 8 bits"),
    ],
    ids=["float64", "planes", "grey and alpha", "PPM"],
)
def test_what_pillow_would_change_is_refused(file, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        decode(file, -1)


def test_a_palette_with_transparency_gives_its_colours_without_a_warning():
    image = Image.fromarray(coloured(BYTES, 4)).quantize()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_array_equal(decode(saved(image, "PNG"), 1), np.asarray(image.convert("RGBA"))[:, :, :3])


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_no_format_turns_the_image(kind):
    image, tags = Image.fromarray(coloured(BYTES)), Image.Exif()
    for tags[274] in range(1, 9):
        assert_array_equal(decode(saved(image, kind, exif=tags), 1), decode(saved(image, kind), 1))


@pytest.mark.parametrize("settings", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_none_of_its_data(settings):
    noise = np.random.RandomState(0).randint(0, 256, (8, 40, 3), np.uint8)
    file = saved(Image.fromarray(noise), "JPEG", quality=90, **settings)
    for lost in 1, 2:
        assert_array_equal(decode(file[:-lost], 1), decode(file, 1))
    before_markers = [i for i in range(len(file) - 4) if file[i] == 0xFF]
    for end in *before_markers, *range(len(file) - 20, len(file) - 3):
        with pytest.raises(mx.MXNetError):
            decode(file[:end], 1)


def round_trip(pixels, extension, quality=95):
    return mx.recordio.unpack_img(mx.recordio.pack_img((0, 0, 0, 0), pixels, quality, extension))[1]


@pytest.mark.parametrize("extension", [".png", ".tif", ".bmp", ".ppm", ".gif", ".jp2", ".webp"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_a_lossless_format_keeps_every_value_or_refuses(extension, channels):
    kinds = BYTES, BYTES > 99, BYTES.astype("f4"), WORDS, WORDS.astype("i8") - 9, RAMP / 32, RAMP / 23
    kept = []
    for pixels in (coloured(grey, channels) for grey in kinds):
        try:
            found = np.atleast_3d(round_trip(pixels, extension, 101))
        except mx.MXNetError as error:
            assert "cannot hold" in str(error) or "alpha" in str(error)
            continue
        assert_array_equal(found, np.broadcast_to(pixels, found.shape))
        kept.append(pixels.dtype)
    deep = {".png": 1, ".ppm": 1, ".jp2": 1, ".tif": 3}.get(extension, 0) * (channels == 1)
    assert len(kept) == (0 if channels == 4 and extension in (".bmp", ".ppm", ".gif") else 3 + deep)


def test_jpeg_rounds_fractions_but_neither_clips_nor_drops_alpha():
    np.testing.assert_allclose(round_trip(np.full((8, 8, 3), 99.6), ".jpg"), 100)
    np.testing.assert_allclose(round_trip(np.full((8, 8, 4), 255, "u1"), ".jpg"), np.full((8, 8, 3), 255))
    for pixels in WORDS, RAMP / 23, RAMP - 1, RAMP * np.nan, coloured(BYTES, 4):
        with pytest.raises(mx.MXNetError, match="cannot hold|alpha"):
            round_trip(pixels, ".jpg")
    with pytest.raises(mx.MXNetError, match="256 colours"):
        round_trip(np.random.randint(0, 256, (20, 20, 3), np.uint8), ".gif")
