import random

import numpy as np
import pytest
from PIL import Image

import mxgluon as mx


def flat(value):
    return np.full((6, 8, 3), value, np.uint8)


def write_records(folder, labels):
    with mx.recordio.MXIndexedRecordIO(folder / "a.idx", folder / "a.rec", "w") as writer:
        for i, label in enumerate(labels):
            writer.write_idx(i, mx.recordio.pack_img((0, label, i, 0), flat(i), img_fmt=".png"))


@pytest.fixture(params=["imglist", "path_imglist", "records", "indexed records"])
def source(request, tmp_path):
    """Five images, whose pixels and labels are their numbers."""
    for i in range(5):
        Image.fromarray(flat(i)).save(tmp_path / f"{i}.png")
    (tmp_path / "a.lst").write_text("".join(f"{i}\t{i}\t{i}.png\n" for i in range(5)))
    write_records(tmp_path, range(5))
    return {
        "imglist": dict(imglist=[[i, f"{i}.png"] for i in range(5)], path_root=tmp_path),
        "path_imglist": dict(path_imglist=tmp_path / "a.lst", path_root=tmp_path),
        "records": dict(path_imgrec=tmp_path / "a.rec"),
        "indexed records": dict(path_imgrec=tmp_path / "a.rec", path_imgidx=tmp_path / "a.idx"),
    }[request.param]


def epoch(iterator):
    batches = list(iterator)
    iterator.reset()
    for batch in batches:
        assert batch.data[0].shape == iterator.provide_data[0].shape
        np.testing.assert_array_equal(batch.data[0].asnumpy().mean((1, 2, 3)), batch.label[0].asnumpy())
    return [(batch.label[0].asnumpy().tolist(), batch.pad) for batch in batches]


@pytest.mark.parametrize(
    ("handle", "first", "second"),
    [
        ("pad", [([0, 1, 2], 0), ([3, 4, 0], 1)], [([0, 1, 2], 0), ([3, 4, 0], 1)]),
        ("discard", [([0, 1, 2], 0)], [([0, 1, 2], 0)]),
        ("roll_over", [([0, 1, 2], 0)], [([3, 4, 0], 1), ([1, 2, 3], 0)]),
    ],
)
def test_a_short_last_batch_is_handled_as_asked(source, handle, first, second):
    iterator = mx.image.ImageIter(3, (3, 4, 4), last_batch_handle=handle, **source)
    assert [epoch(iterator), epoch(iterator)] == [first, second]


def test_a_batch_may_be_larger_than_the_data_and_grey(source):
    assert epoch(mx.image.ImageIter(12, (1, 4, 4), **source)) == [([0, 1, 2, 3, 4] * 2 + [0, 1], 7)]


def test_parts_are_disjoint_and_shuffling_needs_an_index(tmp_path):
    write_records(tmp_path, range(20))
    random.seed(0)
    settings = dict(path_imgrec=tmp_path / "a.rec", shuffle=True, num_parts=2, part_index=1)
    [(labels, _)] = epoch(mx.image.ImageIter(10, (3, 4, 4), path_imgidx=tmp_path / "a.idx", **settings))
    assert labels != sorted(labels) == list(range(10, 20))
    with pytest.raises(ValueError, match="path_imgidx"):
        mx.image.ImageIter(10, (3, 4, 4), **settings)


def test_a_bad_image_is_named(tmp_path):
    (tmp_path / "bad.png").write_text("text")
    with pytest.raises(mx.MXNetError, match="bad.png"):
        next(mx.image.ImageIter(1, (3, 4, 4), imglist=[[0, "bad.png"]], path_root=tmp_path))


def test_boxes_follow_their_objects_through_crops_flips_and_padding():
    random.seed(0)
    picture = np.zeros((60, 80, 3), np.uint8)
    picture[12:36, 8:48] = 255
    label = np.array([[3, 0.1, 0.2, 0.6, 0.6]], np.float32)
    augmenters = mx.image.CreateDetAugmenter((3, 50, 50), 0, 0.7, 0.7, 0, True, inter_method=1, pad_val=0)
    seen = set()
    for _ in range(20):
        x, y = mx.nd.array(picture, dtype="uint8"), label
        for augmenter in augmenters:
            x, y = augmenter(x, y)
        rows, columns = np.nonzero(x.asnumpy()[..., 0] > 127)
        edges = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        np.testing.assert_allclose(y[0, 1:] * 50, edges, atol=1)
        seen.add(edges)
    assert len(seen) > 10


def test_detection_labels_are_padded_to_one_shape(tmp_path):
    box = [1, 0.25, 0.25, 0.5, 0.75]
    write_records(tmp_path, [[2, 5, *box], [3, 5, 9, *box, *box]])
    first, second = (mx.image.ImageDetIter(2, (3, 4, 4), tmp_path / "a.rec") for _ in range(2))
    assert next(first).label[0].asnumpy().tolist() == [[box, [-1] * 5], [box, box]]
    first.reshape((3, 5, 6), (4, 5))
    first.reset()
    assert next(first).data[0].shape == (2, 3, 5, 6)
    assert next(first.sync_label_shape(second)).label[0].shape == (2, 4, 5)
