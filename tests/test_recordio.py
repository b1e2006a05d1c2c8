import gc
import multiprocessing
import os
import pickle
import random
import resource
import signal
import struct
import subprocess
import sys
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


def test_a_label_that_float32_would_round_is_refused():
    assert recordio.unpack(recordio.pack((0, 2**24, 0, 0), b""))[0].label == 2**24
    for label in 2**24 + 1, [1, 2**24 + 1]:
        with pytest.raises(mx.MXNetError, match="would round"):
            recordio.pack((0, label, 0, 0), b"")


def test_every_reader_gives_each_record_of_a_repeated_key(tmp_path):
    index, records = tmp_path / "a.idx", tmp_path / "a.rec"
    with recordio.MXIndexedRecordIO(index, records, "w") as writer:
        for label, key in enumerate([7, 3, 7, 7]):
            writer.write_idx(key, recordio.pack_img((0, label, key, 0), pixels()))
    assert [label for _, label in mx.gluon.data.vision.ImageRecordDataset(records)] == [0, 1, 2, 3]
    for kind in mx.io.ImageRecordIter, mx.image.ImageIter:
        batches = kind(
            path_imgrec=records, path_imgidx=index, data_shape=(3, 4, 4), batch_size=4, shuffle=True
        )
        assert sorted(batches.next().label[0].asnumpy()) == [0, 1, 2, 3]
    reader = recordio.MXIndexedRecordIO(index, records, "r")
    assert (reader.keys, recordio.unpack(reader.read_idx(3))[0].label) == ([7, 3, 7, 7], 1)
    for ambiguous in reader.read_idx, reader.seek:
        with pytest.raises(mx.MXNetError, match="3 records under the key 7"):
            ambiguous(7)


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


def indexed(folder, flag, *records):
    file = recordio.MXIndexedRecordIO(folder / "a.idx", folder / "a.rec", flag)
    for key, record in enumerate(records):
        file.write_idx(key, record)
    return file


def stored(folder):
    with indexed(folder, "r") as reader:
        return list(map(reader.read_idx, reader.keys))


@pytest.fixture
def earlier(tmp_path):
    indexed(tmp_path, "w", b"old", b"older").close()
    return tmp_path


@pytest.mark.parametrize("ending", ["close", "drop", "cycle"])
def test_earlier_files_stay_until_the_writer_is_closed(earlier, ending):
    (earlier / "a.rec").chmod(0o640)
    writer = indexed(earlier, "w", b"first", b"try", b"of three")
    writer.reset()
    writer.write_idx(0, b"new")
    assert (writer.tell(), stored(earlier)) == (12, [b"old", b"older"])
    if ending == "close":
        writer.close()
    else:
        writer.cycle = writer if ending == "cycle" else None
        del writer
        gc.collect()
    assert (stored(earlier), sorted(os.listdir(earlier))) == ([b"new"], ["a.idx", "a.rec"])
    assert ((status := (earlier / "a.rec").stat()).st_mode & 0o777, status.st_size) == (0o640, 12)


def test_a_reader_that_takes_the_writers_name_reads_the_new_records(earlier):
    record = indexed(earlier, "w", b"new")
    record = indexed(earlier, "r")
    assert (record.keys, record.read()) == ([0], b"new")


def test_a_failure_leaves_the_earlier_files(earlier):
    writer, limits = indexed(earlier, "w", b"new"), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match=r"a\.rec"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        try:
            writer.write_idx(1, bytes(200))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with pytest.raises(mx.MXNetError, match="closed"):
        writer.write(b"more")
    writer.close()
    with pytest.raises(KeyboardInterrupt), indexed(earlier, "w", b"new"):
        raise KeyboardInterrupt
    with pytest.raises(FileNotFoundError, match=r"missing/a\.idx"):
        recordio.MXIndexedRecordIO(earlier / "missing" / "a.idx", earlier / "a.rec", "w")
    assert (stored(earlier), sorted(os.listdir(earlier))) == ([b"old", b"older"], ["a.idx", "a.rec"])


@pytest.mark.parametrize(
    ("ending", "status"), [("pass", 0), ("1 / 0", 1), ("os.kill(os.getpid(), 9)", -signal.SIGKILL)]
)
def test_a_writer_left_open_replaces_the_files_only_at_a_normal_exit(earlier, ending, status):
    program = "import os, mxgluon as mx; w = mx.recordio.MXIndexedRecordIO('a.idx', 'a.rec', 'w')"
    program += f"; w.write_idx(0, b'new'); {ending}"
    environment = {**os.environ, "PYTHONPATH": os.path.dirname(mx.__path__[0])}
    done = subprocess.run([sys.executable, "-c", program], cwd=earlier, env=environment, capture_output=True)
    assert (done.returncode, bool(done.stderr)) == (status, status == 1)
    assert stored(earlier) == ([b"old", b"older"] if status else [b"new"])


def test_a_forked_process_finishes_its_own_writers_only(earlier, monkeypatch):
    monkeypatch.setattr("sys.last_value", ValueError("reported long ago"), raising=False)

    def in_child(action):
        (child := multiprocessing.get_context("fork").Process(target=action)).start()
        child.join()

    with indexed(earlier, "w", b"new") as writer:
        in_child(writer.close)
        assert stored(earlier) == [b"old", b"older"]
    assert stored(earlier) == [b"new"]
    kept = []
    in_child(lambda: kept.append(indexed(earlier, "w", b"child")))
    assert stored(earlier) == [b"child"]


def test_new_files_pipes_and_devices_are_written_in_place(tmp_path):
    with indexed(tmp_path, "w", b"new"):
        assert stored(tmp_path) == [b"new"]
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        with recordio.MXIndexedRecordIO(os.devnull, tmp_path / "pipe", "w") as writer:
            writer.reset()
            writer.write_idx(0, b"new")
        assert pipe.read() == (tmp_path / "a.rec").read_bytes()
