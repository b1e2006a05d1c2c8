import io
import os
import pickle
import struct
import tracemalloc
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from mxgluon._core.errors import MXNetError
from mxgluon._core.formats.files.atomic import atomic_write
from mxgluon._core.formats.mxnet.arrays import load_arrays, parse_arrays, save_arrays

RECORDED = Path(__file__).parent / "recorded"
TABLE = np.float32([[0, 2, 0], [0, 0, 0], [3, 0, 4]])


def assert_same(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    assert got.tobytes() == want.tobytes()


def one_array(body):
    return struct.pack("<3Q", 0x112, 0, 1) + body + struct.pack("<Q", 0)


def test_reads_every_dtype_that_mxnet_wrote():
    arrays = load_arrays(RECORDED / "classic.params")
    assert len(arrays) == 8
    for name, array in arrays.items():
        assert_same(array, TABLE.astype(ml_dtypes.bfloat16 if name == "aux:bfloat16" else name[4:]))


def test_reads_scalars_empty_arrays_and_bools():
    wanted = [np.array(3, "float32"), np.zeros((0, 3), "float32"), np.array([True, False])]
    for got, want in zip(load_arrays(RECORDED / "numpy.params"), wanted, strict=True):
        assert_same(got, want)


@pytest.mark.parametrize("name", ["sparse.params", "zip.params"])
def test_sparse_arrays_become_dense(name):
    arrays = load_arrays(RECORDED / name)
    assert_same(arrays["csr"], TABLE)
    assert_same(arrays["row_sparse"], TABLE)


def test_reads_the_zip_form():
    arrays = load_arrays(RECORDED / "zip.params")
    assert_same(arrays["dense"], TABLE)
    assert_same(arrays["scalar"], np.array(3, "int32"))


@pytest.mark.parametrize("shape", [struct.pack("<3I", 2, 3, 3), struct.pack("<Ii2q", 0xF993FAC8, 2, 3, 3)])
def test_reads_the_oldest_versions(shape):
    (array,) = parse_arrays(one_array(shape + struct.pack("<3i", 2, 1, 0) + TABLE.tobytes()))
    assert_same(array, TABLE)


@pytest.mark.parametrize("name", ["classic.params", "numpy.params"])
def test_writes_the_bytes_that_mxnet_wrote(name, tmp_path):
    save_arrays(tmp_path / name, load_arrays(RECORDED / name))
    assert (tmp_path / name).read_bytes() == (RECORDED / name).read_bytes()


@pytest.mark.parametrize("name", ["a.params", "a.safetensors"])
def test_any_layout_survives_a_round_trip(name, tmp_path):
    arrays = {
        "größe/0": TABLE.T[::2],
        "scalar": np.array(2, "int64"),
        "empty": np.zeros((2, 0), "int8"),
        "mask": TABLE > 0,
        "brain": TABLE.astype(ml_dtypes.bfloat16),
    }
    save_arrays(tmp_path / name, {**arrays, "swapped": TABLE.astype(">f4")})
    loaded = load_arrays(tmp_path / name)
    assert_same(loaded.pop("swapped"), TABLE)
    assert loaded.keys() == arrays.keys()
    for key, array in arrays.items():
        assert_same(loaded[key], array)


def test_reads_what_numpy_wrote(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", x=np.asfortranarray(TABLE.astype(">f4")))
    np.save(tmp_path / "a.npy", TABLE)
    assert_same(load_arrays(tmp_path / "a.npz")["x"], TABLE)
    assert_same(load_arrays(tmp_path / "a.npy")[0], TABLE)


@pytest.mark.parametrize("name", ["classic.params", "sparse.params", "zip.params"])
def test_every_truncation_is_an_error(name):
    data = (RECORDED / name).read_bytes()
    for length in range(1, len(data)):
        with pytest.raises(MXNetError, match="truncated"):
            parse_arrays(data[:length])


@pytest.mark.parametrize("name", ["numpy.params", "sparse.params", "zip.params"])
def test_a_damaged_byte_gives_arrays_or_our_error(name):
    data, refused = (RECORDED / name).read_bytes(), 0
    for position in range(len(data)):
        try:
            parse_arrays(data[:position] + bytes([data[position] ^ 0x81]) + data[position + 1 :])
        except MXNetError:
            refused += 1
    assert refused > len(data) / 3


@pytest.mark.parametrize("suffix", [".params", ".safetensors"])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (b'{\n  "nodes": []}', "symbol"),
        (b"<!DOCTYPE html>", "download"),
        (pickle.dumps({"a": 1}), "pickle"),
        (b"plain words, and many of them", "starts with"),
        (struct.pack("<Q", 1000) + b'{"a":', "damaged safetensors"),
        (one_array(struct.pack("<I2iq3i", 0xF993FAC9, 0, 1, 1, 1, 0, 77)), "dtype code 77"),
        (one_array(struct.pack("<I2iq3i", 0xF993FAC9, 0, 1, -1, 1, 0, 0)), "shape"),
    ],
)
def test_a_foreign_file_is_named_with_the_cause(data, cause, suffix, tmp_path):
    path = tmp_path / f"model{suffix}"
    path.write_bytes(data)
    with pytest.raises(MXNetError, match=f"model{suffix}: .*{cause}"):
        load_arrays(path)


def test_a_false_size_is_not_allocated():
    header, archive = io.BytesIO(), io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (2**28,)})
    with zipfile.ZipFile(archive, "w") as zipped:
        zipped.writestr("a.npy", header.getvalue())
    tracemalloc.start()
    for data in one_array(struct.pack("<I2iq3i", 0xF993FAC9, 0, 1, 2**28, 1, 0, 0)), archive.getvalue():
        with pytest.raises(MXNetError, match=f"needs {2**30} bytes"):
            parse_arrays(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**23


def test_objects_are_never_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([{"a": 1}], object))
    with pytest.raises(MXNetError, match="never pickled"):
        load_arrays(tmp_path / "a.npz")


def test_bad_arguments_write_nothing(tmp_path):
    with pytest.raises(TypeError, match="strings"):
        save_arrays(tmp_path / "a", {1: TABLE})
    with pytest.raises(TypeError, match="complex64"):
        save_arrays(tmp_path / "a", [TABLE.astype("complex64")])
    with pytest.raises(ValueError, match="give a dict"):
        save_arrays(tmp_path / "a.safetensors", [TABLE])
    with pytest.raises(FileNotFoundError, match="missing.a"):
        save_arrays(tmp_path / "missing" / "a", [TABLE])
    assert not os.listdir(tmp_path)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "a") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert os.listdir(tmp_path) == ["a"]
    assert (tmp_path / "a").read_bytes() == b"old"


def test_a_write_keeps_links_and_permissions(tmp_path):
    (tmp_path / "a").touch(0o600)
    (tmp_path / "link").symlink_to("a")
    save_arrays(tmp_path / "link", [TABLE])
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600
    assert_same(load_arrays(tmp_path / "a")[0], TABLE)
