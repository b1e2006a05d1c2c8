import pickle
import random
import struct
import tracemalloc

import numpy as np
import pytest

import mxgluon as mx
from mxgluon import recordio
from tests.support import recorded_images
from tests.support.recorded_images import MARKER, RECORDS, pixels


@pytest.fixture
def reader(tmp_path):
    recorded_images.write_records(mx, tmp_path)
    return recordio.MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", "r")


def test_files_are_mxnets_byte_for_byte(tmp_path):
    recorded = np.load(recorded_images.FILE)
    assert recorded_images.write_records(mx, tmp_path) == [recorded[x].tobytes() for x in ("rec", "idx")]


def test_records_come_back_in_order_and_by_key(reader):
    assert list(iter(reader.read, None))[:5] == RECORDS
    assert [reader.read_idx(key) for key in reader.keys[4::-1]] == RECORDS[::-1]
    assert recordio.unpack(reader.read_idx(5)) == ((0, 2.5, 7, 8), b"xy")
    assert recordio.unpack(reader.read())[0].label.tolist() == [1, 2, 3]
    reader.seek(8)
    assert reader.read() == RECORDS[2]


def test_records_full_of_markers_survive(tmp_path):
    rng = random.Random(0)
    records = [b"".join(rng.choices([MARKER, b"\0", b"abc", MARKER[:2]], k=n % 12)) for n in range(300)]
    with recordio.MXRecordIO(tmp_path / "a", "w") as writer:
        for record in records:
            writer.write(record)
    assert list(iter(recordio.MXRecordIO(tmp_path / "a", "r").read, None)) == records


def test_a_pickled_reader_goes_on_by_itself(reader):
    reader.read()
    copy = pickle.loads(pickle.dumps(reader))
    assert [copy.read(), copy.read(), reader.read()] == [RECORDS[1], RECORDS[2], RECORDS[1]]


def test_misuse_is_refused_and_loses_nothing(reader, tmp_path):
    with pytest.raises(mx.MXNetError, match="open with 'r'"):
        reader.write(b"x")
    with recordio.MXIndexedRecordIO(tmp_path / "b.idx", tmp_path / "b.rec", "w", str) as writer:
        writer.write_idx("k", b"x")
        with pytest.raises(TypeError, match="open writer"):
            pickle.dumps(writer)
        with pytest.raises(ValueError, match="without tabs"):
            writer.write_idx("a\tb", b"x")
    with pytest.raises(mx.MXNetError, match="closed"):
        writer.write(b"x")
    assert list(iter(recordio.MXRecordIO(tmp_path / "b.rec", "r").read, None)) == [b"x"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (MARKER + struct.pack("<I", 2**29 - 1) + b"abcd", "claims 536870911 bytes"),
        (b"not a record file", "expected the header"),
        (MARKER[:3], "has 3 bytes"),
        (MARKER + struct.pack("<I", 1 << 29), "at byte 8"),
        (MARKER + struct.pack("<I", 3 << 29), "expected the header"),
    ],
)
def test_damage_is_reported_without_allocating_what_it_claims(tmp_path, content, message):
    (tmp_path / "a").write_bytes(content)
    tracemalloc.start()
    with pytest.raises(mx.MXNetError, match=message):
        recordio.MXRecordIO(tmp_path / "a", "r").read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


def test_a_bad_index_or_header_is_named(reader, tmp_path):
    (tmp_path / "a.idx").write_text("0\t0\n1\t99999999999999999999999\n")
    reader.reset()
    with pytest.raises(mx.MXNetError, match="damaged"):
        reader.read_idx(1)
    (tmp_path / "a.idx").write_text("0\t0\nrubbish\n")
    with pytest.raises(mx.MXNetError, match="line 2"):
        reader.reset()
    with pytest.raises(mx.MXNetError, match="claims 4000000000 labels"):
        recordio.unpack(struct.pack("<IfQQ", 4_000_000_000, 0, 0, 0))


def test_packed_images_are_bgr():
    record = recordio.pack_img((0, 1, 2, 3), pixels(), img_fmt=".png")
    np.testing.assert_array_equal(recordio.unpack_img(record)[1], pixels())
    np.testing.assert_array_equal(
        mx.image.imdecode(recordio.unpack(record)[1]).asnumpy(), pixels()[..., ::-1]
    )
    grey = recordio.unpack_img(recordio.pack_img((0, 1, 2, 3), pixels()[..., 0]))[1]
    np.testing.assert_allclose(grey.astype(int), pixels()[..., 0], atol=4)


@pytest.mark.parametrize("threads", [False, True])
def test_workers_share_a_record_file(tmp_path, threads):
    with recordio.MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", "w") as writer:
        for i in range(200):
            writer.write_idx(i, bytes(i))
    lengths = mx.gluon.data.RecordFileDataset(tmp_path / "a.rec").transform(len)
    loader = mx.gluon.data.DataLoader(lengths, 10, num_workers=2, thread_pool=threads)
    assert np.concatenate([x.asnumpy() for x in loader]).tolist() == list(range(200))
