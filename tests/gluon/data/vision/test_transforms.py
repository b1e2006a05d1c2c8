import pickle
import random

import numpy as np
import pytest

import mxgluon as mx
from mxgluon.gluon.data.vision import transforms as t
from tests.support.recorded_images import pixels

PIXELS = pixels()
TENSOR = PIXELS.transpose(2, 0, 1) / 255


@pytest.fixture(params=[mx.nd, mx.np], ids=["nd", "np"])
def image(request):
    mx.random.seed(0)
    random.seed(0)
    np.random.seed(0)
    return request.param.array(PIXELS, dtype="uint8")


EXACT = {
    "cast": ([t.Cast("float16")], PIXELS),
    "normalize": ([t.ToTensor(), t.Normalize(np.array([0, 1, 2]), 2)], (TENSOR - [[[0]], [[1]], [[2]]]) / 2),
    "resize": ([t.Resize(6, keep_ratio=True, interpolation=0)], PIXELS[::2, ::2]),
    "crop_resize": ([t.CropResize(2, 1, 8, 6, (4, 3), 0)], PIXELS[1:7:2, 2:10:2]),
    "center_crop": ([t.CenterCrop((4, 6))], PIXELS[3:9, 6:10]),
    "padded_crop": ([t.RandomCrop((18, 14), pad=1)], np.pad(PIXELS, ((1, 1), (1, 1), (0, 0)))),
    "flips": ([t.RandomFlipLeftRight(1), t.RandomFlipTopBottom(1)], PIXELS[::-1, ::-1]),
    "rotate": ([t.ToTensor(), t.Rotate(180)], TENSOR[:, ::-1, ::-1]),
    "grey": ([t.Cast(), t.RandomGray(1)], (PIXELS @ [0.299, 0.587, 0.114])[..., None].repeat(3, 2)),
    "function": ([t.Cast(), lambda x: x + 1], PIXELS + 1),
}


@pytest.mark.parametrize("name", EXACT)
def test_a_transform_gives_what_it_says_in_the_kind_of_its_input(image, name):
    steps, expected = EXACT[name]
    result = t.Compose(steps)(image)
    assert type(result) is type(image)
    np.testing.assert_allclose(result.asnumpy(), expected, rtol=1e-5, atol=1e-5)


RANDOM = [
    t.RandomResizedCrop((16, 12)),
    t.RandomFlipLeftRight(),
    t.RandomFlipTopBottom(),
    t.RandomBrightness(0.5),
    t.RandomContrast(0.5),
    t.RandomSaturation(0.5),
    t.RandomHue(0.5),
    t.RandomColorJitter(0.3, 0.3, 0.3, 0.3),
    t.RandomLighting(0.5),
    t.RandomGray(),
    t.RandomApply([t.RandomFlipLeftRight(1)]),
    t.HybridRandomApply([t.RandomFlipLeftRight(1)]),
]


@pytest.mark.parametrize("transform", RANDOM, ids=lambda x: type(x).__name__)
def test_a_random_transform_draws_anew_for_each_image_when_compiled(image, transform):
    pipeline = t.Compose([transform, t.Cast("uint8")])
    results = [pipeline(image) for _ in range(12)]
    assert {(type(x), x.shape) for x in results} == {(type(image), image.shape)}
    assert len({x.asnumpy().tobytes() for x in results}) > 1


def test_a_pipeline_takes_any_size_and_can_be_sliced_and_pickled(image):
    pipeline = t.Compose([t.Resize(8), t.ToTensor(), t.RandomRotation((-9, 9)), t.Normalize()])
    assert pipeline(image).shape == pipeline[:1](image[:5]).shape == (3, 8, 8)
    assert pickle.loads(pickle.dumps(pipeline))(image[:, :3]).shape == (3, 8, 8)
