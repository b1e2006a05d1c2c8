"""Lists and tables give the clean file's values, or an error with the line's number."""

import pytest

import mxgluon as mx


@pytest.fixture
def written(tmp_path):
    def write(text, name="a"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        "1.5;2\n3;4;\n;\n",
        "1.5\t2\n\t\n3\t4\n",
        '"x 1","größe (cm)"\n1.5,2\n3,4\n',
        "Export of May 2024\n\nx;y\n1.5;2\n3;4\n",
        "1,500;2,0\n3;4\n",
        "1.5,\t2\n3,\t4\n",
        "1.5\t,2\n3\t,4\n",
        "sep=;\n1.5; 2\n3; 4\n",
    ],
)
def test_a_csv_file_may_have_other_separators_and_a_header(written, text):
    (batch,) = mx.io.CSVIter(written(text), 2, 2)
    assert (batch.data[0].asnumpy().tolist(), batch.pad) == ([[1.5, 2], [3, 4]], 0)


def test_a_folder_of_tables_leaves_out_backups(written, tmp_path):
    for name in "b.csv", "b.csv~", "#b.csv#", "b.csv.bak", "~$b.csv", "Thumbs.db", "_SUCCESS":
        written("x\n2\n", name)
    written("x\n1\n", "a.csv")
    assert [x.data[0].asscalar() for x in mx.io.CSVIter(tmp_path, 1, 1)] == [1, 2]


def image_iter(path):
    return mx.image.ImageIter(1, (3, 4, 4), label_width=2, path_imglist=path)


READERS = {
    "csv": lambda path: mx.io.CSVIter(path, 2, 1),
    "libsvm": lambda path: mx.io.LibSVMIter(path, 4, 1),
    "lst": lambda path: mx.gluon.data.vision.ImageListDataset(".", path),
    "lst of two": image_iter,
    "boxes": lambda path: mx.image.ImageDetIter(1, (3, 4, 4), path_imglist=path),
    "idx": lambda path: mx.recordio.MXIndexedRecordIO(path, path, "r", str),
}
BOX = "2\t5\t1\t0\t0\t1\t1"


@pytest.mark.parametrize(
    ("reader", "text", "line"),
    [
        ("csv", "NA,NA\n1,2\n", 1),
        ("csv", "cat,2\n1,2\n", 1),
        ("csv", "a,b\nc,d\n", 1),
        ("csv", "x;y\n1,500;2\n", 2),
        ("csv", "1.200;2\n1,5;2\n", 2),
        ("csv", "1\t2\n\t2\n", 2),
        ("libsvm", "1 1:5\n 0:1.5 2:3\n", 2),
        ("libsvm", "1 1:5\n 4:1.5\n", 2),
        ("libsvm", "1 1:5\n0:1.5 2:3\n", 2),
        ("libsvm", "0:1.5 2:3\n1:5\n", 1),
        ("libsvm", "1 0:1\nqid:3 1:2\n", 2),
        ("libsvm", "1 0:1 2\n1 0:1\n", 1),
        ("libsvm", "1 0:1\n1 0:1 2:\n", 2),
        ("libsvm", "1 0:1\n1 :1\n", 2),
        ("libsvm", "1 0:1\n1 2:1 2:3\n", 2),
        ("libsvm", "1 0:1\n#N/A 2:1\n", 2),
        ("lst", "0\ta.jpg\n", 1),
        ("lst", "0\t1\ta.jpg\n\t1\t2\tb.jpg\n", 2),
        ("lst", "0\t1\ta.jpg\n1\t\tb.jpg\n", 2),
        ("lst", "0\t1\t2\ta.jpg\n1\t1\t2\t\n", 2),
        ("lst", "0\t1\ta.jpg\n\n1\t1\t2\tb.jpg\n", 1),
        ("lst", "0\t1\ta.jpg\n0\t1\tb.jpg\n", 2),
        ("lst of two", "0\t1\t2\ta.jpg\n1\t1\tb.jpg\n", 2),
        ("boxes", f"0\t{BOX}\ta.jpg\n1\t{BOX[:-2]}\tb.jpg\n", 2),
        ("idx", "a\t0\n\t24\n", 2),
        ("idx", "a\t0\nb\t\n", 2),
    ],
)
def test_a_line_that_lacks_a_field_is_named(written, reader, text, line):
    with pytest.raises(mx.MXNetError, match=f"on line {line} of"):
        READERS[reader](written(text))


def test_a_list_and_an_index_may_have_been_through_a_spreadsheet(written):
    (labels, name), _ = READERS["lst"](written('"0"\t"1"\t"a ""b"".jpg"\n1.0\t2\tc.jpg\n'))._entries
    assert (labels.tolist(), name) == ([1], 'a "b".jpg')
    path = written('"0"\t"0"\n1.0\t24.0\n')
    assert mx.recordio.MXIndexedRecordIO(path, path, "r").idx == {0: 0, 1: 24}


@pytest.mark.parametrize("label", [None, []])
def test_a_row_of_a_list_needs_its_label(label):
    with pytest.raises(ValueError, match="row 1"):
        mx.gluon.data.vision.ImageListDataset(".", [[0, "a.jpg"], [label, "b.jpg"]])


def test_a_list_of_boxes_may_have_lines_of_any_length(written):
    assert len(READERS["lst"](written(f"0\t{BOX}\ta.jpg\n1\t{BOX}{BOX[3:]}\tb.jpg\n"))) == 2


@pytest.mark.parametrize("text", ["1:0.5 0:1 2:1\n0:2 3:1\n", "1 0 2\n0 3\n", "1 qid:1 2:1 0:1 #a\n0 3:1\n"])
def test_libsvm_may_have_weights_or_bare_columns_throughout(written, text):
    (batch,) = mx.io.LibSVMIter(written(text), 4, 2)
    assert batch.data[0].asnumpy().tolist() == [[1, 0, 1, 0], [0, 0, 0, 1]]
    assert batch.label[0].asnumpy().tolist() == [1, 0]


@pytest.mark.parametrize("data", ["1,1\n2,2\n3,3\n", "1,1\n2,2\n,\n4,4\n5,5\n"])
def test_an_empty_label_does_not_shift_the_others(written, data):
    labels = "1\n\n3\n4\n5\n" if "5" in data else "1\n\n3\n"
    with pytest.raises(mx.MXNetError, match="line 2 of .*labels is empty"):
        mx.io.CSVIter(written(data), 2, 1, written(labels, "labels"))
