import json
import struct

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from mxgluon._core.errors import MXNetError
from mxgluon._core.formats.mxnet.arrays import load_arrays, open_arrays, parse_arrays, ties_of

LARGE = np.random.default_rng(0).normal(size=(700, 300)).astype("float32")  # more than one piece


@pytest.mark.parametrize("stored", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("wanted", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_a_tensor_is_converted_as_it_is_read(stored, wanted, tmp_path):
    safetensors.numpy.save_file({"x": LARGE.astype(stored)}, tmp_path / "a.safetensors")
    x, name = open_arrays(tmp_path / "a.safetensors")["x"], np.dtype(wanted).name
    assert (x.shape, x.dtype) == (LARGE.shape, np.dtype(stored).name)
    want = LARGE.astype(stored).astype(wanted)
    assert x.read(name).dtype == wanted and x.read(name).tobytes() == want.tobytes()
    assert x[650:].read(name).tobytes() == want[650:].tobytes()


def test_an_open_file_outlasts_its_replacement_and_reports_truncation(tmp_path):
    safetensors.numpy.save_file({"x": LARGE}, path := tmp_path / "a.safetensors")
    x = open_arrays(path)["x"]
    path.rename(tmp_path / "old")
    safetensors.numpy.save_file({"x": -LARGE}, path)
    assert np.array_equal(x.read(), LARGE)
    (tmp_path / "old").write_bytes(b"")
    with pytest.raises(MXNetError, match="a.safetensors: it shrank"):
        x.read()


@pytest.mark.parametrize(
    ("entry", "size", "cause"),
    [
        ({}, 7, "need 8 bytes, but it has 7"),
        ({}, 9, "need 8 bytes, but it has 9"),
        ({"shape": [3]}, 8, r"shape \[3\], but has 8 bytes"),
        ({"shape": [-2, -1]}, 8, "no dtype, shape or place"),
        ({"shape": [0, 2**70], "data_offsets": [0, 0]}, 0, "cannot have the shape"),
        ({"data_offsets": [4, 12]}, 12, "starts at byte 4"),
        ({"dtype": "F8_E4M3"}, 8, "unsupported dtype F8_E4M3"),
    ],
)
def test_a_header_that_does_not_fit_is_refused(entry, size, cause):
    header = json.dumps({"x": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | entry}).encode()
    with pytest.raises(MXNetError, match=cause):
        parse_arrays(struct.pack("<Q", len(header)) + header + bytes(size))


@pytest.fixture
def index(tmp_path):
    safetensors.numpy.save_file({"a": LARGE[0], "b": LARGE[1]}, tmp_path / "1.safetensors", {"head": "a"})
    safetensors.numpy.save_file({"b": LARGE[2], "c": LARGE[3]}, tmp_path / "2.safetensors")

    def write(encoding="utf-8", **changes):
        homes = {"a": "1.safetensors", "b": "1.safetensors", "c": "2.safetensors"} | changes
        path = tmp_path / "model.safetensors.index.json"
        path.write_text(json.dumps({"metadata": {}, "weight_map": homes}), encoding)
        return path

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_shards_are_read_by_their_index(index, encoding):
    arrays = load_arrays(index(encoding))
    assert list(arrays) == ["a", "b", "c"] and ties_of(arrays) == {"head": "a"}
    assert np.array_equal(list(arrays.values()), LARGE[[0, 1, 3]])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"c": "3.safetensors"}, "its shard '3.safetensors' is not beside it"),
        ({"d": "2.safetensors"}, "'d' is in '2.safetensors', which does not have it"),
        ({"c": "../2.safetensors"}, "must be in a file beside the index"),
        ({"c": "model.safetensors.index.json"}, "in its shard .* it holds JSON"),
        ({"c": 2}, "weight_map"),
    ],
)
def test_a_wrong_index_is_named_with_the_cause(index, changes, cause):
    with pytest.raises(MXNetError, match=f"index.json: .*{cause}"):
        load_arrays(index(**changes))
