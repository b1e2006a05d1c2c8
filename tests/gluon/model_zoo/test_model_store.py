import hashlib
import io
import zipfile

import numpy as np
import pytest

import mxgluon as mx
from mxgluon.gluon.model_zoo import model_store, vision
from tests.support import recorded_zoo
from tests.support.file_server import repository

NAME = "mobilenet0.25"


@pytest.fixture
def server(tmp_path):
    with repository(tmp_path / "home") as server:
        yield server


def publish(server, monkeypatch, data, served=None):
    monkeypatch.setitem(model_store._model_sha1, NAME, sha1 := hashlib.sha1(data).hexdigest())
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(f"{NAME}-{sha1[:8]}.params", served or data)
        archive.writestr("stray", "text")
    server.files[f"/gluon/models/{NAME}-{sha1[:8]}.zip"] = file.getvalue()
    return f"{NAME}-{sha1[:8]}.params"


@pytest.mark.parametrize("save", ["save_parameters", "save_params"])
def test_pretrained_downloads_once_and_then_uses_the_cache(server, tmp_path, monkeypatch, save):
    recorded_zoo.fill(mx, original := recorded_zoo.build(mx, NAME))
    getattr(original, save)(tmp_path / "weights")
    name = publish(server, monkeypatch, (tmp_path / "weights").read_bytes())
    x = recorded_zoo.image(mx, NAME)
    for _ in range(2):
        net = vision.mobilenet0_25(pretrained=True, classes=6)
        np.testing.assert_array_equal(net(x).asnumpy(), original(x).asnumpy())
    assert len(server.requests) == 1 and [x.name for x in (tmp_path / "home/models").iterdir()] == [name]
    (tmp_path / "home/models/notes").touch()
    model_store.purge()
    assert [x.name for x in (tmp_path / "home/models").iterdir()] == ["notes"]


def test_a_wrong_file_is_replaced_only_by_the_right_one(server, tmp_path, monkeypatch):
    path = tmp_path / publish(server, monkeypatch, b"right", served=b"also wrong")
    path.write_bytes(b"wrong")
    with pytest.warns(UserWarning), pytest.raises(mx.MXNetError, match="SHA-1"):
        model_store.get_model_file(NAME, tmp_path)
    assert path.read_bytes() == b"wrong"
    publish(server, monkeypatch, b"right")
    with pytest.warns(UserWarning, match="not the published file"):
        assert model_store.get_model_file(NAME, tmp_path) == str(path)
    assert path.read_bytes() == b"right"
    assert [x.read_bytes() for x in tmp_path.glob("*.replaced")] == [b"wrong"]


def test_a_failed_download_names_the_weights_that_do_load(server):
    with pytest.raises(mx.MXNetError, match=r"404.*resnet18_v1\(pretrained='timm/resnet18.a1_in1k'\)"):
        vision.mobilenet0_25(pretrained=True)


@pytest.mark.parametrize(
    ("name", "pretrained"),
    [("resnet50_v1", "timm/resnet50.a1_in1k"), ("resnet18_v1", "someone/else"), ("resnet50_v1b", True)],
)
def test_a_pair_that_was_not_verified_is_refused(server, name, pretrained):
    with pytest.raises(ValueError, match=r"resnet50_v1b\(pretrained='timm/resnet50.a1_in1k'\)"):
        vision.get_model(name, pretrained=pretrained)
    assert not server.requests
