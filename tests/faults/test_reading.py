"""Damaged, mistaken and hand-edited files."""

import io
import json
import os
import struct
import zipfile

import pytest

import mxgluon as mx
from mxgluon import gluon
from mxgluon.image._files import read_list
from tests.support.engine import convnet, sample
from tests.support.isolation import run_python

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"ab" * 32 + b"\nsize 102530333\n"


def test_damaged_files_are_read_or_refused_clearly_within_caps_on_time_and_memory():
    seed = int(os.environ.get("MXNET_TEST_SEED", 0))
    done = run_python(f"from tests.support.fuzzing import main; main(300, {seed})")
    assert done.returncode == 0, done.stderr
    for reader, outcomes in json.loads(done.stdout).items():
        assert outcomes.keys() == {"read", "refused"}, f"{reader} with MXNET_TEST_SEED={seed}: {done.stderr}"


@pytest.fixture
def model(tmp_path, monkeypatch):
    """A block, with a file of each kind in the current folder."""
    monkeypatch.chdir(tmp_path)
    net = convnet(2)
    net(x := sample(1, 3, 4, 4))
    net.export("net")
    net.save("net")
    trainer(net).save_states("net.states")
    net.export_onnx("net.onnx", x)
    with mx.recordio.MXIndexedRecordIO("a.idx", "a.rec", "w") as writer:
        writer.write_idx(0, b"record")
    return net


def trainer(net):
    return gluon.Trainer(net.collect_params(), "sgd")


def imports(_):
    return gluon.SymbolBlock.imports("net-symbol.json", "data", "net-0000.params")


READERS = [
    ("net-symbol.json", imports),
    ("net-0000.params", imports),
    ("net-0000.params", lambda _: mx.model.load_checkpoint("net", 0)),
    ("net.safetensors", lambda net: net.load_parameters("net.safetensors")),
    ("net-model.json", lambda net: net.load("net")),
    ("net-model.params", lambda net: net.load("net")),
    ("net.states", lambda net: trainer(net).load_states("net.states")),
    ("net.onnx", lambda _: mx.onnx.import_to_gluon("net.onnx")),
    ("net.onnx", lambda _: mx.onnx.get_model_metadata("net.onnx")),
    ("a.rec", lambda _: gluon.data.RecordFileDataset("a.rec")[0]),
    ("a.idx", lambda _: gluon.data.RecordFileDataset("a.rec")),
    ("a.lst", lambda _: gluon.data.vision.ImageListDataset(".", "a.lst")),
    ("a.csv", lambda _: mx.io.CSVIter("a.csv", 1, 1)),
    ("a.libsvm", lambda _: mx.io.LibSVMIter("a.libsvm", 1, 1)),
    ("a.jpg", lambda _: mx.image.imread("a.jpg")),
    ("a.so", lambda _: mx.library.load("a.so")),
]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [(POINTER, "git lfs pull"), (b"", "(empty|has none|file ends)")],
    ids=["LFS", "empty"],
)
def test_a_git_lfs_pointer_or_an_empty_file_is_named_by_every_reader(contents, cause, model, tmp_path):
    for name, read in READERS:
        path = tmp_path / name
        before = path.read_bytes() if path.exists() else b""
        path.write_bytes(contents)
        with pytest.raises(mx.MXNetError, match=f"{name}.*{cause}"):
            read(model)
        path.write_bytes(before)


def test_a_git_lfs_pointer_is_named_in_place_of_external_data(model, tmp_path, monkeypatch):
    monkeypatch.setattr("mxgluon._core.formats.onnx.exporter.model.LARGEST_FILE", 0)
    net = gluon.nn.Dense(64, in_units=64)
    net.initialize()
    net.export_onnx("large.onnx", sample(1, 64))
    (tmp_path / "large.onnx.data").write_bytes(POINTER)
    with pytest.raises(mx.MXNetError, match="large.onnx.data.*git lfs pull"):
        mx.onnx.import_to_gluon("large.onnx")


def test_swapped_arguments_and_files_of_another_kind_are_named(model):
    symbol, params = "net-symbol.json", "net-0000.params"
    with zipfile.ZipFile("net.pt", "w") as checkpoint:
        checkpoint.writestr("net/data.pkl", b"")
    mx.nd.save("list.nd", [mx.nd.ones(1)])
    mistakes = [
        ("named arrays", lambda: mx.init.Load("list.nd")),
        ("SymbolBlock.imports", lambda: gluon.nn.Dense(2, prefix="other_").load_parameters(params)),
        ("labels first", lambda: mx.metric.Accuracy().update(sample(4, 3), sample(4))),
        ("PyTorch checkpoint", lambda: model.load_parameters("net.pt")),
        ("symbol file comes first", lambda: gluon.SymbolBlock.imports(params, "data", symbol)),
        ("inputs second", lambda: gluon.SymbolBlock.imports(symbol, params, "data")),
        ("inputs second", lambda: gluon.SymbolBlock.imports(symbol, params)),
        ("an ONNX model", lambda: gluon.SymbolBlock.imports("net.onnx", "data")),
        ("symbol file comes first", lambda: mx.onnx.export_model(params, symbol, [(1, 3, 4, 4)])),
        ("file of arrays", lambda: mx.onnx.import_to_gluon(params)),
        ("JSON, such as a symbol", lambda: model.load_parameters(symbol)),
        ("trainer's states", lambda: model.load_parameters("net.states")),
        ("file of arrays", lambda: trainer(model).load_states(params)),
        ("name of a file", lambda: mx.sym.load_json(symbol)),
        ("index first", lambda: mx.recordio.MXIndexedRecordIO("a.rec", "a.idx", "w")),
        ("path.* first", lambda: mx.nd.save([mx.nd.ones(1)], params)),
        ("path.* first", lambda: mx.npx.save(mx.np.ones(1), params)),
        ("prefix.* first", lambda: mx.model.load_checkpoint(0, "net")),
    ]
    for cause, mistake in mistakes:
        with pytest.raises((mx.MXNetError, TypeError, ValueError), match=cause):
            mistake()
    assert gluon.data.RecordFileDataset("a.rec")[0] == b"record"


def test_a_small_file_cannot_claim_much_memory():
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_BZIP2) as packed:
        packed.writestr("a.npy", bytes(1 << 16))
    with pytest.raises(mx.MXNetError, match="deflate"):
        mx.nd.load_frombuffer(archive.getvalue())
    nothing = struct.pack("<iq", 1, 0)
    csr = struct.pack("<Ii", 0xF993FAC9, 2) + nothing + struct.pack("<i2q3i", 2, 2**31, 1, 1, 0, 0)
    csr += (struct.pack("<i", 6) + nothing) * 2
    with pytest.raises(mx.MXNetError, match=f"claims {2**31} rows"):
        mx.nd.load_frombuffer(struct.pack("<3Q", 0x112, 0, 1) + csr + bytes(8))


@pytest.mark.parametrize("count", ["4000000000", "(1,)", "-1"])
def test_a_loop_cannot_claim_more_outputs_than_its_body_has(count):
    steps, _ = mx.sym.contrib.foreach(lambda row, states: (row + 1, states), mx.sym.var("x"), [])
    text = steps.tojson().replace('"num_outputs": "1"', f'"num_outputs": "{count}"')
    with pytest.raises(mx.MXNetError, match="outputs"):
        mx.sym.load_json(text)


def csv_rows(path):
    return next(mx.io.CSVIter(path, 2, 2)).data[0].asnumpy().tolist()


def libsvm_rows(path):
    return next(mx.io.LibSVMIter(path, 2, 2)).data[0].asnumpy().tolist()


def listed(path):
    return [(key, labels.tolist(), name) for key, (labels, name) in read_list(path).items()]


def offsets(path):
    path.with_suffix(".rec").touch()
    return mx.recordio.MXIndexedRecordIO(path, path.with_suffix(".rec"), "r").idx


TABLES = {
    "csv": (csv_rows, '# a, b\n"1.5", 2,\n,,\n3,4\n', [[1.5, 2], [3, 4]]),
    "libsvm": (libsvm_rows, "1 0:1.5 1:2 \n0 1:4 # note\n", [[1.5, 2], [0, 4]]),
    "lst": (listed, "0\t1\té a.jpg\t\n7\t2\t3\tb.jpg\n", [(0, [1], "é a.jpg"), (7, [2, 3], "b.jpg")]),
    "idx": (offsets, "0\t0\n1 24\n", {0: 0, 1: 24}),
}


@pytest.mark.parametrize(("read", "text", "expected"), TABLES.values(), ids=TABLES)
def test_a_table_reads_the_same_as_editors_save_it(read, text, expected, tmp_path):
    path = tmp_path / "données 表"
    for saved in text, "\ufeff" + text, text.replace("\n", "\r\n \r\n"), text.replace("\n", "\r"), text[:-1]:
        path.write_bytes(saved.encode())
        assert read(path) == expected
    path.write_bytes(text.encode("utf-16"))
    with pytest.raises(mx.MXNetError, match="UTF-8.*but it is text in UTF-16"):
        read(path)


@pytest.mark.parametrize("row", ["#N/A,2", "1;2", "1,5;2,5", "1,", ",2", "a,b", "1"])
def test_a_csv_row_that_is_not_all_numbers_is_named_and_never_skipped(row, tmp_path):
    (tmp_path / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    (tmp_path / "a.csv").write_text(f"1,2\n\n{row}\n3,4\n")
    with pytest.raises(mx.MXNetError, match=f"line 3 of .*a.csv, but got '{row}'"):
        csv_rows(tmp_path)


def test_a_reformatted_symbol_file_loads_the_same(model, tmp_path):
    tree, path = json.loads((tmp_path / "net-symbol.json").read_text()), tmp_path / "réseau (copy 2).json"
    tree["nodes"][-1]["name"] = "输出"
    texts = set()
    for style in {"separators": (",", ":")}, {"indent": "\t", "sort_keys": True}, {"ensure_ascii": False}:
        path.write_bytes(json.dumps(tree, **style).replace("\n", "\r\n").encode("utf-8-sig"))
        texts.add(mx.sym.load(path).tojson())
    assert len(texts) == 1 and "输出" in texts.pop()
