import gzip
import hashlib
import io
import pickle
import struct
import tarfile
import warnings

import numpy as np
import pytest
from PIL import Image

import mxgluon as mx
from mxgluon.gluon.data import DataLoader, vision
from mxgluon.gluon.data.vision import _sources
from tests.support.file_server import repository
from tests.support.recorded_images import pixels

DIGITS = np.random.RandomState(0).randint(0, 256, (4, 28, 28)).astype(np.uint8)


def idx(values):
    return gzip.compress(
        struct.pack(f">{1 + values.ndim}I", 0x800 + values.ndim, *values.shape) + values.tobytes()
    )


FILES = {"t10k-images-idx3-ubyte.gz": idx(DIGITS), "t10k-labels-idx1-ubyte.gz": idx(np.uint8([3, 1, 4, 1]))}


@pytest.fixture(autouse=True)
def server(tmp_path):
    with repository(tmp_path / "home") as server:
        yield server


@pytest.fixture
def digits(tmp_path):
    for name, data in FILES.items():
        (tmp_path / name).write_bytes(data)
    return tmp_path


@pytest.mark.parametrize("numpy_mode", [False, True])
def test_mnist_reads_the_files_that_are_there(digits, server, numpy_mode):
    def check():
        dataset = vision.MNIST(digits, train=False)
        assert (len(dataset), dataset[:3][0].shape, dataset[2][1]) == (4, (3, 28, 28, 1), 4)
        assert isinstance(dataset[:3][1], mx.np.ndarray if numpy_mode else np.ndarray)
        loader = DataLoader(dataset.transform_first(vision.transforms.ToTensor()), 4, num_workers=1)
        [(x, y)] = loader
        assert isinstance(x, mx.np.ndarray) == numpy_mode and not server.requests
        np.testing.assert_allclose(x.asnumpy()[:, 0], DIGITS / 255, rtol=1e-6)
        assert (y.asnumpy().tolist(), y.dtype) == ([3, 1, 4, 1], np.int32)

    (mx.use_np(check) if numpy_mode else check)()


def test_missing_files_are_downloaded_once_into_the_cache(server, tmp_path, monkeypatch):
    server.files.update({f"/gluon/dataset/fashion-mnist/{name}": data for name, data in FILES.items()})
    monkeypatch.setitem(
        vision.FashionMNIST._hashes, "t10k", [hashlib.sha1(x).hexdigest() for x in FILES.values()]
    )
    for _ in range(2):
        assert vision.FashionMNIST(train=False, transform=lambda x, y: y + 1)[0] == 4
    assert len(server.requests) == len(list((tmp_path / "home/datasets/fashion-mnist").iterdir())) == 2
    with pytest.raises(mx.MXNetError, match="MXNET_GLUON_REPO"):
        vision.MNIST()


def publish_contents(monkeypatch, namespace):
    for name, data in FILES.items():
        monkeypatch.setitem(
            _sources.CONTENTS[namespace], name, hashlib.sha1(gzip.decompress(data)).hexdigest()
        )


def test_the_publisher_serves_what_the_repository_lacks_or_has_wrong(server, tmp_path, monkeypatch):
    images, labels = FILES
    server.files[f"/gluon/dataset/mnist/{labels}"] = idx(np.uint8([9, 9, 9, 9]))
    server.files.update({f"/publisher/mnist/{name}": data for name, data in FILES.items()})
    with pytest.raises(mx.MXNetError, match=f"(?s){images}.*404.*publisher.*published hash"):
        vision.MNIST(root := tmp_path / "root", train=False)
    assert not list(root.iterdir())
    publish_contents(monkeypatch, "mnist")
    assert [label for _, label in vision.MNIST(root, train=False)] == [3, 1, 4, 1]
    assert {x.name for x in root.iterdir()} == FILES.keys()


@pytest.mark.parametrize("known_by", ["contents", "compressed file"])
@pytest.mark.parametrize("kinds", [(vision.MNIST, vision.FashionMNIST), (vision.FashionMNIST, vision.MNIST)])
def test_one_data_set_refuses_the_files_of_the_other(digits, monkeypatch, kinds, known_by):
    owner, other = kinds
    if known_by == "contents":
        publish_contents(monkeypatch, owner._namespace)
    else:
        monkeypatch.setitem(owner._hashes, "t10k", [hashlib.sha1(x).hexdigest() for x in FILES.values()])
    with pytest.raises(mx.MXNetError, match=f"a file of {owner.__name__}, and not of {other.__name__}"):
        other(digits, train=False)
    assert len(owner(digits, train=False)) == 4


@pytest.mark.parametrize("content", [b"text", idx(DIGITS)[:99], idx(DIGITS[0]), idx(DIGITS[:3])])
def test_damaged_digits_are_reported(digits, content):
    (digits / "t10k-images-idx3-ubyte.gz").write_bytes(content)
    with pytest.raises(mx.MXNetError, match="t10k"):
        vision.MNIST(digits, train=False)


def cifar_rows(*labels):
    return bytes(labels) + pixels(32, 32).transpose(2, 0, 1).tobytes()


def test_cifar10_takes_only_its_own_files_from_the_archive(tmp_path):
    (root := tmp_path / "root").mkdir()
    with tarfile.open(root / "cifar-10-binary.tar.gz", "w:gz") as archive:
        for label, name in enumerate(["../stray", *(f"folder/data_batch_{i}.bin" for i in range(1, 6))]):
            member = tarfile.TarInfo(name)
            member.size = len(data := cifar_rows(label))
            archive.addfile(member, io.BytesIO(data))
    dataset = vision.CIFAR10(root)
    assert [label for _, label in dataset] == [1, 2, 3, 4, 5] and not list(tmp_path.rglob("stray"))
    np.testing.assert_array_equal(dataset[4][0].asnumpy(), pixels(32, 32))
    with pytest.raises(mx.MXNetError, match="test_batch.bin"):
        vision.CIFAR10(root, train=False)


def test_cifar_comes_from_its_publisher_too(server, tmp_path, monkeypatch):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("cifar-100-binary/test.bin")
        member.size = len(data := cifar_rows(7, 77))
        archive.addfile(member, io.BytesIO(data))
    name = "cifar-100-binary.tar.gz"
    server.files[f"/publisher/cifar100/{name}"] = file.getvalue()
    monkeypatch.setitem(_sources.ARCHIVES, name, hashlib.sha256(file.getvalue()).hexdigest())
    assert vision.CIFAR100(tmp_path, train=False)[0][1] == 7


def test_cifar100_has_coarse_and_fine_labels(tmp_path):
    (tmp_path / "train.bin").write_bytes(cifar_rows(7, 77))
    assert [vision.CIFAR100(tmp_path, fine)[0][1] for fine in (False, True)] == [7, 77]


def test_folders_are_classes_and_lists_give_vectors(tmp_path):
    for name in ("dog/b.png", "dog/a.PNG", "cat/c.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels()).save(tmp_path / name)
    (tmp_path / "a.lst").write_text("5\t1\t2\tcat/c.png\n")
    with pytest.warns(UserWarning, match="a.lst"):
        folders = vision.ImageFolderDataset(tmp_path, flag=0)
    assert folders.synsets == ["cat", "dog"]
    assert [(x.shape, y) for x, y in folders] == [((12, 16, 1), y) for y in (0, 1, 1)]
    for listed in ("a.lst", [[1, 2, "cat/c.png"]], [[[1, 2], "cat/c.png"]]):
        [(image, label)] = vision.ImageListDataset(tmp_path, listed)
        np.testing.assert_array_equal(image.asnumpy(), pixels())
        assert label.asnumpy().tolist() == [1, 2]


def folder_of(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def test_what_systems_and_editors_leave_is_neither_a_class_nor_an_image(tmp_path):
    left = [
        ".ipynb_checkpoints/a.jpg",
        "__MACOSX/cat/._a.jpg",
        "@eaDir/a.jpg",
        "$RECYCLE.BIN/a.jpg",
        ".DS_Store",
    ]
    left += [
        f"cat/{x}" for x in (*left, "._a.jpg", "Thumbs.db", "desktop.ini", "a.jpg~", "a.jpg:Zone.Identifier")
    ]
    root = folder_of(tmp_path / ".cache", "cat/a.jpg", "dog/_b.jpg", *left)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        dataset = vision.ImageFolderDataset(root)
    assert dataset.items == [(f"{root}/cat/a.jpg", 0), (f"{root}/dog/_b.jpg", 1)]


def test_no_image_of_a_class_is_left_out(tmp_path):
    names = ["cat/a.BMP", "cat/b.jpg/c.tif", "cat/d.webp", "dog/2020/e.jfif"]
    (folder_of(tmp_path, *names) / "cat/loop").symlink_to(tmp_path)
    (tmp_path / "cow").mkdir()
    assert vision.ImageFolderDataset(tmp_path).items == [(f"{tmp_path}/{x}", 2 * (x > "d")) for x in names]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.jpg"], "found none"),
        (["train/cat/a.jpg", "train/dog/a.jpg", "val/cat/a.jpg"], "only further folders"),
        (["cat/a.jpg", "cat/b.HEIC"], "b.HEIC"),
    ],
)
def test_a_folder_that_would_be_misread_is_refused(tmp_path, names, message):
    with pytest.raises(mx.MXNetError, match=message):
        vision.ImageFolderDataset(folder_of(tmp_path, *names))


def test_image_records_can_be_pickled_and_name_a_bad_one(tmp_path):
    with mx.recordio.MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", "w") as writer:
        writer.write_idx(9, mx.recordio.pack_img((0, 4, 9, 0), pixels()[..., ::-1], img_fmt=".png"))
        writer.write_idx(3, mx.recordio.pack((0, 4, 3, 0), b"text"))
    dataset = pickle.loads(pickle.dumps(vision.ImageRecordDataset(tmp_path / "a.rec")))
    np.testing.assert_array_equal(dataset[0][0].asnumpy(), pixels())
    assert dataset[0][1] == 4
    with pytest.raises(mx.MXNetError, match="record 1 of .*a.rec"):
        dataset[1]


def test_a_class_may_be_named_after_the_sign_that_marks_a_backup(tmp_path):
    root = folder_of(tmp_path, "#/a.jpg", "##/a.jpg", "a/a.jpg", "~/a.jpg")
    assert vision.ImageFolderDataset(root).synsets == ["#", "##", "a", "~"]
