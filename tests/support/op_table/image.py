import numpy

from .case import Case, floats, integers
from .recorded import recorded

BYTES = integers(3, 4, 3, high=256, dtype="uint8")
SHADES = floats(2, 2, 3, low=0, high=255)


def grey(x):
    return (x @ [0.299, 0.587, 0.114])[..., None]


def one_of(*images):
    def check(y):
        assert any(numpy.array_equal(y, image) for image in images)

    return check


def check_same_shift_everywhere(y):
    assert numpy.abs(y - SHADES).max() > 0
    numpy.testing.assert_allclose(y - SHADES, numpy.broadcast_to((y - SHADES)[0, 0], y.shape), atol=1e-3)


def check_jittered(y):
    assert y.dtype == BYTES.dtype
    assert 0 < numpy.abs(y.astype(int) - BYTES).mean() < 40


CASES = [
    Case("_image_to_tensor", [BYTES], {}, lambda x: x.transpose(2, 0, 1) / 255),
    recorded("_image_normalize", [floats(2, 3, 1, 2)], dict(mean=(0.1, 0.2, 0.3), std=2)),
    Case("_image_crop", [BYTES], dict(x=1, y=0, width=2, height=3), lambda x: x[:3, 1:3]),
    Case("_image_flip_left_right", [BYTES], {}, lambda x: x[:, ::-1]),
    Case("_image_flip_top_bottom", [BYTES[None]], {}, lambda x: x[:, ::-1]),
    Case("_image_random_flip_left_right", [BYTES], check=one_of(BYTES, BYTES[:, ::-1])),
    Case("_image_random_flip_top_bottom", [BYTES], dict(p=1.0), check=one_of(BYTES[::-1])),
    *(recorded("_image_resize", [floats(5, 7, 1)], dict(size=(3, 2), interp=kind)) for kind in range(5)),
    *(
        recorded("_image_resize", [floats(1, 2, 3, 1)], dict(size=3, keep_ratio=True, interp=kind))
        for kind in (1, 3)
    ),
    recorded("_image_resize", [BYTES], dict(size=(2, 3))),
    recorded("_image_random_brightness", [BYTES], dict(min_factor=1.25, max_factor=1.25)),
    recorded("_image_random_contrast", [SHADES], dict(min_factor=0.5, max_factor=0.5), wrt=[]),
    recorded("_image_random_hue", [SHADES], dict(min_factor=0.3, max_factor=0.3), wrt=[]),
    Case(
        "_image_random_saturation",
        [SHADES],
        dict(min_factor=0.5, max_factor=0.5),
        lambda x: (x + grey(x)) / 2,
        wrt=[],
    ),
    Case(
        "_image_random_color_jitter",
        [BYTES],
        dict(brightness=0.1, contrast=0.1, saturation=0.1, hue=0.02),
        check=check_jittered,
    ),
    recorded("_image_adjust_lighting", [SHADES], dict(alpha=(0.1, -0.5, 2.0)), wrt=[]),
    Case("_image_random_lighting", [SHADES], check=check_same_shift_everywhere, wrt=[]),
]
