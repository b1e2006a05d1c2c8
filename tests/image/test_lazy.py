"""Images whose edits run as one native call, against Pillow and the `image` operators."""

import io
import random

import numpy as np
import pytest
from PIL import Image

import mxgluon as mx
from mxgluon.image import _lazy
from mxgluon.image._lazy import LazyImage

PIXELS = np.random.default_rng(0).integers(0, 256, (45, 71, 3), dtype="uint8")


def saved(mode="RGB", kind="JPEG", **options):
    Image.fromarray(PIXELS).convert(mode).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def pillows(data, colour):
    image, mode = Image.open(io.BytesIO(data)), "RGB" if colour else "L"
    image.draft(mode, image.size)
    return np.atleast_3d(np.asarray(image.convert(mode)))


FILES = {
    **{f"subsampling{n}": saved(subsampling=n) for n in range(3)},
    "progressive": saved(progressive=True),
    "restarts": saved(restart_marker_blocks=2),
    "grey": saved("L"),
    "cmyk": saved("CMYK"),
    "rgb": saved(keep_rgb=True),
    "png": saved(kind="PNG"),
    "trailing bytes": saved() + b"\0" * 7,
}


def test_a_jpeg_stays_encoded_until_it_is_needed():
    assert _lazy._libjpeg()[0] is not None
    assert LazyImage.of_file(FILES["subsampling2"], True, "it")._source is FILES["subsampling2"]


@pytest.mark.parametrize("colour", [True, False])
@pytest.mark.parametrize("name", FILES)
def test_a_part_has_the_pixels_of_the_whole(name, colour):
    whole, draws = pillows(FILES[name], colour), random.Random(0)
    boxes = [(0, 0, 71, 45), (70, 44, 1, 1), (0, 0, 1, 1), (16, 16, 16, 16)]
    for _ in range(60):
        x, y = draws.randrange(71), draws.randrange(45)
        boxes.append((x, y, draws.randint(1, 71 - x), draws.randint(1, 45 - y)))
    for x, y, w, h in boxes:
        (image := LazyImage.of_file(FILES[name], colour, "it")).window(x, y, w, h, 0)
        np.testing.assert_array_equal(image.array().asnumpy(), whole[y : y + h, x : x + w], str((x, y, w, h)))


def test_a_file_that_is_cut_short_is_an_error_even_for_its_first_row():
    with pytest.raises(mx.MXNetError, match=r"a\.jpg"):
        (image := LazyImage.of_file(saved()[:-400], True, "a.jpg")).window(0, 0, 8, 1, 0)
        image.array()


def test_a_damaged_file_gives_what_pillow_makes_of_it_or_an_error():
    draws, decoded = random.Random(0), 0
    for _ in range(150):
        data = bytearray(FILES[draws.choice(["subsampling2", "progressive", "restarts"])])
        data[draws.randrange(2, len(data) - 2)] = draws.choice([0, 255, draws.randrange(256)])
        try:
            found = mx.image.imdecode(bytes(data)).asnumpy()
        except mx.MXNetError:
            with pytest.raises((OSError, SyntaxError, Image.DecompressionBombError)):
                pillows(data, True)
        else:
            np.testing.assert_array_equal(found, pillows(data, True))
            decoded += 1
    assert 50 < decoded < 150


@pytest.mark.parametrize("interp", range(5))
@pytest.mark.parametrize("size", [(20, 13), (150, 97), (71, 9), (1, 1)])
def test_a_part_of_a_resized_image_is_the_operators(size, interp):
    expected = mx.nd.image.resize(mx.nd.array(PIXELS, dtype="uint8"), size, interp=interp).asnumpy()
    x, y, w, h = size[0] // 3, size[1] // 3, (size[0] + 1) // 2, (size[1] + 1) // 2
    image = mx.image.fixed_crop(mx.image.imresize(LazyImage.of_pixels(PIXELS), *size, interp), x, y, w, h)
    errors = image.array().asnumpy().astype(int) - expected[y : y + h, x : x + w]
    assert abs(errors).max() <= 1 and abs(errors).mean() < 0.05  # Halves may round either way.
