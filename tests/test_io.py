import random

import numpy
import pytest

import mxgluon as mx
from mxgluon import io


def passes(batches, count=2):
    """The labels of each batch of each pass, with its padding."""
    found = []
    for _ in range(count):
        found.append([(batch.label[0].asnumpy().tolist(), batch.pad) for batch in batches])
        batches.reset()
    return found


def counting(rows, batch_size, **options):
    return io.NDArrayIter(mx.nd.arange(rows, dtype="int32"), numpy.arange(rows), batch_size, **options)


PADDED = [([0, 1, 2], 0), ([3, 4, 0], 1)]
ROUNDED = [PADDED, [([1, 2, 3], 0), ([4, 0, 1], 2)]]


@pytest.mark.parametrize(
    "handle, expected",
    [
        ("pad", [PADDED, PADDED]),
        ("discard", [[([0, 1, 2], 0)]] * 2),
        ("roll_over", [[([0, 1, 2], 0)], [([3, 4, 0], 2), ([1, 2, 3], 0)]]),
    ],
)
def test_a_short_last_batch_is_padded_dropped_or_rolled_over(handle, expected):
    assert passes(counting(5, 3, last_batch_handle=handle)) == expected


def test_a_batch_larger_than_the_data_repeats_it():
    assert passes(counting(2, 5), 1) == [[([0, 1, 0, 1, 0], 3)]]


def test_shuffling_keeps_rows_together_and_changes_with_each_pass():
    numpy.random.seed(0)
    batches = counting(20, 20, shuffle=True)
    batch = batches.next()
    assert batch.data[0].asnumpy().tolist() == batch.label[0].asnumpy().tolist()
    assert [batch.data[0].dtype, batch.label[0].dtype] == [
        x.dtype for x in batches.provide_data + batches.provide_label
    ]
    batches.reset()
    ((first, _),), ((second, _),) = passes(batches)
    assert first != second and sorted(first) == list(range(20))


def test_arrays_of_unequal_length_are_refused():
    with pytest.raises(ValueError, match="as many rows"):
        io.NDArrayIter({"a": numpy.ones(3), "b": numpy.ones(4)})


def test_a_resized_iterator_wraps_around():
    assert passes(io.ResizeIter(counting(5, 3), 3)) == [[*PADDED, PADDED[0]]] * 2


def test_prefetching_joins_and_renames_and_passes_errors_on():
    joined = io.PrefetchingIter([counting(5, 3), counting(5, 3)], [{"data": "a"}, {"data": "b"}])
    assert joined.provide_data == [("a", (3,)), ("b", (3,))]
    assert passes(joined) == [PADDED, PADDED] and len(joined.next().data) == 2
    broken = counting(5, 3)
    broken.next = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        io.PrefetchingIter(broken).next()


def test_csv_lines_become_rows_and_a_pass_goes_on_after_the_padding(tmp_path):
    numpy.savetxt(tmp_path / "x.csv", numpy.arange(20).reshape(5, 4), delimiter=",")
    numpy.savetxt(tmp_path / "y.csv", numpy.arange(5))
    batches = io.CSVIter(tmp_path / "x.csv", (2, 2), 3, label_csv=tmp_path / "y.csv")
    assert passes(batches) == ROUNDED
    assert batches.next().data[0][0].asnumpy().tolist() == [[8, 9], [10, 11]]
    with pytest.raises(ValueError, match="expected 3 values"):
        io.CSVIter(tmp_path / "x.csv", 3, 1)


@pytest.fixture
def records(tmp_path):
    """A file of five images, its index, and the images in RGB."""
    images = numpy.random.default_rng(0).integers(0, 256, (5, 6, 8, 3), dtype="uint8")
    with mx.recordio.MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", "w") as file:
        for i, image in enumerate(images):
            file.write_idx(i, mx.recordio.pack_img((0, float(i), i, 0), image[..., ::-1], img_fmt=".png"))
    return tmp_path / "a.rec", tmp_path / "a.idx", images


def test_image_records_are_cropped_mirrored_and_normalized(records):
    path, _, images = records
    batches = io.ImageRecordIter(
        path, (3, 4, 4), 3, mirror=True, mean_r=10, std_g=2, scale=0.5, max_rotate_angle=0
    )
    expected = (images[:3, 1:5, 5:1:-1] - [10, 0, 0]) / [1, 2, 1] * 0.5
    numpy.testing.assert_array_equal(batches.next().data[0].asnumpy(), expected.transpose(0, 3, 1, 2))
    batches.reset()
    assert passes(batches) == ROUNDED


def test_the_parts_of_image_records_cover_them_under_random_augmentation(records):
    path, index, _ = records
    options = dict(
        path_imgidx=index, shuffle=True, num_parts=2, resize=7, pad=1, rand_mirror=True, brightness=0.4
    )
    options |= dict(random_resized_crop=True, min_random_area=0.3, max_aspect_ratio=0.2, pca_noise=0.1)
    batches = [
        x for part in (0, 1) for x in io.ImageRecordIter(path, (3, 5, 4), 1, part_index=part, **options)
    ]
    assert sorted(x.label[0].asscalar() for x in batches) == [0, 1, 2, 3, 4]
    assert {x.data[0].shape for x in batches} == {(1, 3, 5, 4)}


def test_integer_batches_never_wrap_around(records):
    path, _, images = records
    batch = io.ImageRecordIter(path, (3, 6, 8), 5, dtype="int8", mean_r=100).next().data[0].asnumpy()
    numpy.testing.assert_array_equal(batch.transpose(0, 2, 3, 1), numpy.minimum(images - [100, 0, 0], 127))
    with pytest.raises(ValueError, match="uint8"):
        io.ImageRecordIter(path, (3, 6, 8), 5, dtype="uint8", mean_r=100)


def test_a_resumed_iterator_repeats_the_unbroken_one(records):
    path, index, _ = records

    def image_iter():
        return mx.image.ImageIter(2, (3, 4, 4), path_imgrec=path, path_imgidx=index, shuffle=True)

    def reseeded(batches):
        numpy.random.seed(1)
        random.seed(1)
        batches.reset()
        return passes(batches)

    for make in image_iter, lambda: counting(9, 2, shuffle=True):
        passes(unbroken := make())
        assert reseeded(unbroken) == reseeded(make())
    unbroken, resumed = (io.ImageRecordIter(path, (3, 4, 4), 3, shuffle=True) for _ in range(2))
    resumed.set_epoch(2)
    assert passes(resumed, 3) == passes(unbroken, 5)[2:]
