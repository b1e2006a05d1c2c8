"""A chain of transforms as one native call, from the file to the batch."""

import random

import numpy as np
import pytest

import mxgluon as mx
from mxgluon.gluon.data import DataLoader, vision
from mxgluon.gluon.data.vision import transforms as t
from mxgluon.image._lazy import LazyImage

PIXELS = np.random.default_rng(0).integers(0, 256, (21, 30, 3), dtype="uint8")


def seed(number):
    mx.random.seed(number), random.seed(number), np.random.seed(number)


def fixed(name, factor):
    return t._Operator(f"random_{name}", min_factor=factor, max_factor=factor)


@pytest.fixture
def renders(monkeypatch):
    """For each native call, whether it started from a file's bytes, and the shape of its result."""
    calls, render = [], LazyImage.render

    def spy(image, out):
        calls.append((isinstance(image._source, bytes), out.shape))
        render(image, out)

    monkeypatch.setattr(LazyImage, "render", spy)
    return calls


CHAINS = {
    "geometry": lambda: [t.Resize(17, True), t.CenterCrop(12), t.RandomFlipLeftRight(1), t.Resize((5, 9))],
    "crops": lambda: [t.RandomCrop(24, 3, 77), t.RandomFlipTopBottom(1), t.CropResize(1, 2, 9, 8, 6)],
    "resized": lambda: [t.RandomResizedCrop(8), t.RandomFlipLeftRight(0), t.ToTensor()],
    "normalized": lambda: [t.ToTensor(), t.Normalize(0.4, 0.2), t.Normalize(1, 3)],
    "brightness": lambda: [fixed("brightness", 1.37)],
    "contrast": lambda: [fixed("contrast", 0.61), t.CenterCrop(4)],
    "saturation": lambda: [fixed("saturation", 1.43)],
    "hue": lambda: [fixed("hue", -0.23)],
    "grey": lambda: [t.RandomApply([t.RandomGray(1), t.CenterCrop(9)], 1), t.RandomGray(0)],
}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_is_one_call_with_the_result_of_its_steps(name, channels, renders):
    expected = image = mx.np.array(PIXELS[..., :channels], dtype="uint8")
    seed(1)
    for step in CHAINS[name]():
        expected = step(expected)
    seed(1), renders.clear()
    found = t.Compose(CHAINS[name]())(image)
    assert (type(found), found.dtype, found.shape) == (type(image), expected.dtype, expected.shape)
    assert len(renders) == 1
    # A value that is whole but for rounding may be cut either way.
    np.testing.assert_allclose(
        found.asnumpy(), expected.asnumpy(), atol=1 if found.dtype == "uint8" else 1e-5
    )


@pytest.mark.parametrize(
    "step", [t.RandomColorJitter(0.4, 0.4, 0.4, 0.1), t.RandomLighting(0.5), t.RandomFlipLeftRight(0.3)]
)
def test_a_chain_draws_as_its_operator_does(step):
    image, chain = mx.nd.array(PIXELS[:2, :4], dtype="uint8"), t.Compose([step])
    ours, theirs = (np.array([f(image).asnumpy() for _ in range(1000)], float) for f in (chain, step))
    for measure in np.mean, np.std:  # Two means of 1,000 draws differ by 0.036 deviations on average.
        assert abs(measure(ours, 0) - measure(theirs, 0)).mean() < 0.12 * theirs.std(0).mean()
    seed(2)
    first = [chain(image).asnumpy() for _ in range(9)]
    mx.random.seed(2)
    np.testing.assert_array_equal(first, [chain(image).asnumpy() for _ in range(9)])


def test_a_wrong_setting_is_the_operators_error():
    image = mx.nd.array(PIXELS, dtype="uint8")
    with pytest.raises(mx.MXNetError, match="do not lie within"):
        t.Compose([t.CropResize(25, 0, 9, 9)])(image)
    with pytest.raises(mx.MXNetError, match="1 or 3 means"):
        t.Compose([t.ToTensor(), t.Normalize((0, 1))])(image)


@pytest.fixture
def records(tmp_path):
    with mx.recordio.MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", "w") as file:
        for i in range(6):
            file.write_idx(i, mx.recordio.pack_img((0, i, i, 0), PIXELS[i:]))
    return tmp_path / "a.rec"


def augment():
    return t.Compose([t.RandomResizedCrop(8), t.RandomColorJitter(0.4, 0.4), t.ToTensor(), t.Normalize(0.5)])


def test_a_loader_goes_from_the_file_to_the_batch_in_one_call(records, renders):
    dataset = vision.ImageRecordDataset(records).shard(1, 0).transform_first(augment()).take(5)
    seed(0)
    ((images, labels),) = DataLoader(dataset, 5)
    assert renders == [(True, (3, 8, 8))] * 5 and labels.asnumpy().tolist() == [0, 1, 2, 3, 4]
    seed(0)
    np.testing.assert_array_equal(images.asnumpy(), [image.asnumpy() for image, _ in dataset])


def test_seeds_fix_the_batches_for_any_number_of_workers(records):
    dataset, passes = vision.ImageRecordDataset(records).transform_first(augment()), []
    for workers in 1, 2:
        seed(0)
        loader = DataLoader(dataset, 2, num_workers=workers)
        passes.append([[images.asnumpy() for images, _ in loader] for _ in range(2)])
    np.testing.assert_array_equal(*passes)
    assert len(np.unique(np.reshape(passes[0], (12, -1)), axis=0)) == 12


def test_the_code_of_users_gets_arrays(records):
    seen = []

    def note(x, *rest):
        seen.append(type(x))
        return (x, *rest) if rest else x

    class Records(vision.ImageRecordDataset):
        def __getitem__(self, idx):
            return note(*super().__getitem__(idx))

    class Crop(t.CenterCrop):
        def forward(self, x):
            return super().forward(note(x))

    (hooked := t.Resize(9)).register_forward_pre_hook(lambda block, inputs: note(*inputs))
    chain = t.Compose([t.CenterCrop(12), note, t.CenterCrop(11), Crop(10), hooked, t.ToTensor()])
    plain = vision.ImageRecordDataset(records)
    for dataset, count in [
        (plain.transform_first(chain), 3),
        (Records(records).transform_first(t.Resize(9)), 1),
        (plain.transform_first(t.Resize(9)).transform(note), 1),
        (plain.transform_first(t.Resize(9)).transform_first(note), 1),
        (vision.ImageRecordDataset(records, transform=note).transform_first(t.Resize(9)), 1),
    ]:
        seen.clear()
        assert next(iter(DataLoader(dataset, 2)))[0].size == 2 * 3 * 9 * 9
        assert seen == [mx.nd.NDArray] * 2 * count
    assert next(iter(DataLoader(plain, 1, batchify_fn=lambda x: type(x[0][0])))) is mx.nd.NDArray


def test_images_of_several_shapes_do_not_stack(records):
    with pytest.raises(mx.MXNetError, match=r"one shape, but got \(19, 30, 3\) and \(20, 30, 3\)"):
        next(iter(DataLoader(vision.ImageRecordDataset(records), 3)))


def test_a_data_set_may_fill_one_buffer_again():
    class Reusing(mx.gluon.data.Dataset):
        buffer = mx.nd.zeros((2, 2, 1), dtype="uint8")

        def __getitem__(self, idx):
            self.buffer[:] = 51 * idx
            return self.buffer, idx

    (images, _), *_ = DataLoader(Reusing().transform_first(t.ToTensor()), batch_sampler=[[1, 2, 5]])
    np.testing.assert_allclose(images.asnumpy()[:, 0, 0, 0], [0.2, 0.4, 1])
