"""The iterators over image records and MNIST's files."""

import copy
import gzip
import random

import numpy as np
import pytest

import mxgluon as mx
from mxgluon import io
from tests.support import recorded_iterators as recorded

MXNETS = dict(np.load(recorded.FILE))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    recorded.write_files(mx, path := tmp_path_factory.mktemp("records"))
    return path


@pytest.mark.parametrize("name", recorded.FIXED)
def test_a_fixed_augmentation_is_mxnets(folder, name):
    data, labels = recorded.result(mx, folder, name)
    # OpenCV rounds weights and places in fixed point. A 32nd of a pixel is up to two levels of this image.
    errors = abs(data - MXNETS[name])
    assert errors.max() <= 2 and errors.mean() < 0.25
    np.testing.assert_allclose(labels, MXNETS[f"{name}:labels"], atol=1e-6)


@pytest.mark.parametrize("name", recorded.DRAWN)
def test_a_random_augmentation_has_the_mean_and_deviation_of_mxnets(folder, name):
    random.seed(0)
    for ours, theirs in zip(recorded.result(mx, folder, name), (MXNETS[name], MXNETS[f"{name}:labels"])):
        # Two means of 500 draws differ by 0.05 deviations on average.
        assert abs(ours - theirs).mean() <= 0.1 * theirs[1].astype(float).mean() + 1e-6


def test_digits_come_in_mxnets_order(folder):
    for i, values in enumerate(recorded.digits(mx, folder)):
        np.testing.assert_array_equal(values, MXNETS[f"digits{i}"], strict=True)


def test_digits_may_be_compressed_and_a_short_batch_is_dropped(folder, tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress((folder / "images11").read_bytes()))
    batches = io.MNISTIter(tmp_path / "a.gz", folder / "labels11", 4, shuffle="false", input_shape=(2,))
    for _ in range(2):
        assert [x.label[0].asnumpy().tolist() for x in batches] == [[0, 1, 2, 3], [4, 5, 6, 7]]
        batches.reset()
    with pytest.raises(ValueError, match=r"11 images, but .* 12 labels"):
        io.MNISTIter(folder / "images11", folder / "labels12", 4)
    with pytest.raises(ValueError, match="3 axes"):
        io.MNISTIter(folder / "labels70000", folder / "images70000", 4)


def drawn(folder, **options):
    options = dict(rand_crop=True, brightness=0.5, num_parts=10, **options)
    return io.ImageRecordIter(folder / "plain.rec", (3, 4, 4), 20, **options)


def pixels(batches):
    return np.concatenate([batch.data[0].asnumpy() for batch in batches])


def test_draws_follow_the_seed_and_not_the_threads(folder):
    results = []
    for threads, ahead in (1, 0), (3, 4):
        random.seed(3)
        results.append(pixels(drawn(folder, preprocess_threads=threads, prefetch_buffer=ahead)))
    np.testing.assert_array_equal(*results)
    assert len(np.unique(results[0], axis=0)) == 60


def test_seed_aug_fixes_each_pass(folder):
    unbroken, resumed = drawn(folder, seed_aug=1), drawn(folder, seed_aug=1)
    first = pixels(unbroken)
    unbroken.reset()
    resumed.set_epoch(1)
    np.testing.assert_array_equal(second := pixels(unbroken), pixels(resumed))
    assert (first[:20] != second[:20]).any() and (first != pixels(drawn(folder, seed_aug=2))).any()


def test_a_copy_goes_on_from_the_same_place(folder):
    (batches := drawn(folder)).next()
    np.testing.assert_array_equal(pixels(copy.deepcopy(batches)), pixels(batches))


def test_a_missing_mean_image_is_made(folder, tmp_path):
    for _ in range(2):
        batches = io.ImageRecordIter(
            folder / "plain.rec", (3, 4, 4), 2, mean_img=tmp_path / "m", num_parts=50
        )
        assert not batches.next().data[0].asnumpy().any()
    with pytest.raises(ValueError, match=r"shape \(3, 5, 5\)"):
        io.ImageRecordIter(folder / "plain.rec", (3, 5, 5), 2, mean_img=tmp_path / "m")


def test_four_channels_keep_their_alpha(tmp_path):
    image = np.random.default_rng(0).integers(0, 256, (3, 5, 4), dtype="uint8")
    with mx.recordio.MXRecordIO(tmp_path / "a.rec", "w") as file:
        file.write(mx.recordio.pack_img((0, 1, 0, 0), image, img_fmt=".png"))
    batch = io.ImageRecordUInt8Iter(tmp_path / "a.rec", (4, 3, 5), 1, brightness=0.5).next()
    assert batch.data[0].dtype == np.uint8 and (batch.data[0][0, 3].asnumpy() == image[..., 3]).all()


def test_a_wrong_option_is_named(folder):
    with pytest.warns(UserWarning, match="no rand_mirorr"):
        drawn(folder, rand_mirorr=True)
    with pytest.raises(mx.MXNetError, match=r"byte 0 .* max_crop_size"):
        drawn(folder, min_crop_size=8, max_crop_size=25).next()
    with pytest.raises(ValueError, match="label_pad_width of 21"):
        io.ImageDetRecordIter(folder / "det.rec", (3, 4, 4), 2, label_pad_width=20)
    with pytest.raises(ValueError, match="1 or 3 min_crop_scales"):
        io.ImageDetRecordIter(folder / "det.rec", (3, 4, 4), 2, num_crop_sampler=3, min_crop_scales=(0, 0))


def test_a_loader_becomes_an_iterator():
    rows = mx.gluon.data.ArrayDataset(np.arange(10).reshape(5, 2), np.arange(1, 6))
    batches = mx.contrib.io.DataLoaderIter(mx.gluon.data.DataLoader(rows, 3))
    assert batches.provide_data == [("data", (3, 2))]
    for _ in range(2):
        found = [(x.label[0].asnumpy().tolist(), x.data[0].dtype, x.pad) for x in batches]
        assert found == [([1, 2, 3], np.float32, 0), ([4, 5, 0], np.float32, 1)]
        batches.reset()


def test_an_option_may_be_text_none_or_a_whole_float(folder):
    path = folder / "plain.rec"
    expected = io.ImageRecordIter(path, (3, 4, 4), 2, resize=9, pad=2, mirror=True, shuffle=True, seed=3)
    options = dict(resize=9.0, pad="2", mirror="true", shuffle=1, seed=np.int64(3), mean_img="", rotate=None)
    found = io.ImageRecordIter(path, "(3, 4, 4)", 2.0, aug_seq="aug_default", ctx="cpu", **options)
    ours, theirs = found.next(), expected.next()
    np.testing.assert_array_equal(pixels([ours]), pixels([theirs]))
    assert ours.index.tolist() == theirs.index.tolist()


def test_a_batch_may_mix_formats_and_names_a_damaged_record(tmp_path):
    image = np.random.default_rng(0).integers(0, 256, (16, 16, 3), dtype="uint8")
    jpeg, png = (mx.recordio.pack_img((0, 1, 0, 0), image, img_fmt=kind) for kind in (".jpg", ".png"))
    unended, undecodable = jpeg[:-60] + b"\xff\xd9", jpeg.replace(b"\xff\xdb", b"\xff\xfe")
    records = [png, jpeg, unended, png, jpeg, undecodable]
    with mx.recordio.MXRecordIO(tmp_path / "a.rec", "w") as file:
        offsets = [(file.tell(), file.write(record))[0] for record in records]
    batches = io.ImageRecordIter(tmp_path / "a.rec", (3, 16, 16), 5)
    expected = [mx.image.imdecode(mx.recordio.unpack(x)[1]).asnumpy() for x in records[:5]]
    np.testing.assert_array_equal(pixels([batches.next()]), np.transpose(expected, (0, 3, 1, 2)))
    with pytest.raises(mx.MXNetError, match=f"byte {offsets[5]} "):
        batches.next()
