import bz2
import gzip
import io
import struct
import zipfile

import numpy
import pytest
from numpy.testing import assert_array_equal

import mxgluon as mx
from mxgluon import test_utils
from tests.support.file_server import repository

DIGITS = numpy.random.RandomState(0).randint(0, 256, (4, 28, 28)).astype(numpy.uint8)
LABELS = numpy.uint8([3, 1, 4, 1])


@pytest.fixture
def server(tmp_path):
    with repository(tmp_path) as server:
        yield server


def test_mnist_is_read_and_unpacked_from_files_that_are_there(tmp_path, server):
    for part in "train", "t10k":
        for name, x in ("images-idx3", DIGITS), ("labels-idx1", LABELS):
            content = struct.pack(f">{1 + x.ndim}I", 0x800 + x.ndim, *x.shape) + x.tobytes()
            (tmp_path / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(content))
    arrays = test_utils.get_mnist(str(tmp_path))
    assert_array_equal(arrays["test_data"], DIGITS[:, None].astype("float32") / 255, strict=True)
    assert_array_equal(arrays["train_label"], LABELS.astype("int8"), strict=True)
    test_utils.get_mnist_ubyte(str(tmp_path))
    assert (tmp_path / "t10k-labels-idx1-ubyte").read_bytes() == content
    assert server.requests == []


def test_archives_are_downloaded_once_and_unpacked(tmp_path, server):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
        files.writestr("inner/a.txt", "one")
    server.files = {"/a.zip": archive.getvalue(), "/b.bz2": bz2.compress(b"two")}
    for _ in range(2):
        test_utils.get_zip_data(str(tmp_path), f"{server.url}/a.zip", "a.zip")
        test_utils.get_bz2_data(str(tmp_path), "b.txt", f"{server.url}/b.bz2", "b.bz2")
    assert [(tmp_path / name).read_text() for name in ("inner/a.txt", "b.txt")] == ["one", "two"]
    assert server.requests == ["/a.zip", "/b.bz2"]


def test_a_dummy_iterator_repeats_the_first_batch():
    batches = test_utils.DummyIter(mx.io.NDArrayIter(numpy.arange(4), batch_size=2))
    assert [next(batches).data[0].asnumpy().tolist() for _ in range(3)] == [[0, 1]] * 3
