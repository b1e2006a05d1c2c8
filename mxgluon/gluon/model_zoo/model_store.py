"""The weights that MXNet published, and their cache, which is shared with MXNet."""

from __future__ import annotations

import os
import shutil
import tempfile
import warnings
import zipfile
import zlib

from ..._core.errors import MXNetError
from ..._core.formats.files.atomic import Path
from .._download import _get_repo_file_url, cache_folder, check_sha1, chunks_of, download, save_checked

__all__ = ["get_model_file", "purge", "short_hash"]

_model_sha1 = {
    "alexnet": "44335d1f0046b328243b32a26a4fbd62d9057b45",
    "densenet121": "f27dbf2dbd5ce9a80b102d89c7483342cd33cb31",
    "densenet161": "b6c8a95717e3e761bd88d145f4d0a214aaa515dc",
    "densenet169": "2603f878403c6aa5a71a124c4a3307143d6820e9",
    "densenet201": "1cdbc116bc3a1b65832b18cf53e1cb8e7da017eb",
    "inceptionv3": "ed47ec45a937b656fcc94dabde85495bbef5ba1f",
    "mobilenet0.25": "9f83e440996887baf91a6aff1cccc1c903a64274",
    "mobilenet0.5": "8e9d539cc66aa5efa71c4b6af983b936ab8701c3",
    "mobilenet0.75": "529b2c7f4934e6cb851155b22c96c9ab0a7c4dc2",
    "mobilenet1.0": "6b8c5106c730e8750bcd82ceb75220a3351157cd",
    "mobilenetv2_1.0": "36da4ff1867abccd32b29592d79fc753bca5a215",
    "mobilenetv2_0.75": "e2be7b72a79fe4a750d1dd415afedf01c3ea818d",
    "mobilenetv2_0.5": "aabd26cd335379fcb72ae6c8fac45a70eab11785",
    "mobilenetv2_0.25": "ae8f9392789b04822cbb1d98c27283fc5f8aa0a7",
    "resnet18_v1": "a0666292f0a30ff61f857b0b66efc0228eb6a54b",
    "resnet34_v1": "48216ba99a8b1005d75c0f3a0c422301a0473233",
    "resnet50_v1": "0aee57f96768c0a2d5b23a6ec91eb08dfb0a45ce",
    "resnet101_v1": "d988c13d6159779e907140a638c56f229634cb02",
    "resnet152_v1": "671c637a14387ab9e2654eafd0d493d86b1c8579",
    "resnet18_v2": "a81db45fd7b7a2d12ab97cd88ef0a5ac48b8f657",
    "resnet34_v2": "9d6b80bbc35169de6b6edecffdd6047c56fdd322",
    "resnet50_v2": "ecdde35339c1aadbec4f547857078e734a76fb49",
    "resnet101_v2": "18e93e4f48947e002547f50eabbcc9c83e516aa6",
    "resnet152_v2": "f2695542de38cf7e71ed58f02893d82bb409415e",
    "squeezenet1.0": "264ba4970a0cc87a4f15c96e25246a1307caf523",
    "squeezenet1.1": "33ba0f93753c83d86e1eb397f38a667eaf2e9376",
    "vgg11": "dd221b160977f36a53f464cb54648d227c707a05",
    "vgg11_bn": "ee79a8098a91fbe05b7a973fed2017a6117723a8",
    "vgg13": "6bc5de58a05a5e2e7f493e2d75a580d83efde38c",
    "vgg13_bn": "7d97a06c3c7a1aecc88b6e7385c2b373a249e95e",
    "vgg16": "e660d4569ccb679ec68f1fd3cce07a387252a90a",
    "vgg16_bn": "7f01cf050d357127a73826045c245041b0df7363",
    "vgg19": "ad2f660d101905472b83590b59708b71ea22b2e5",
    "vgg19_bn": "f360b758e856f1074a85abd5fd873ed1d98297c3",
}


def short_hash(name: str) -> str:
    """The digits of the hash that are part of the name of a model's file."""
    if name not in _model_sha1:
        raise ValueError(f"MXNet published no weights for {name!r}, only for {', '.join(_model_sha1)}")
    return _model_sha1[name][:8]


def get_model_file(name: str, root: Path | None = None) -> str:
    """The path of a model's weights in `root`, by default ~/.mxnet/models.

    If they are missing or have another hash, they are downloaded from `$MXNET_GLUON_REPO` or MXNet's address.
    A file with another hash is kept, under a name that ends in ".replaced".
    """
    root, stem = cache_folder(root, "models"), f"{name}-{short_hash(name)}"
    path = os.path.join(root, f"{stem}.params")
    kept = None
    if os.path.exists(path):
        if check_sha1(path, _model_sha1[name]):
            return path
        kept = f"{path}.{os.urandom(4).hex()}.replaced"  # Someone may have saved their own weights over it.
        warnings.warn(f"{path} is not the published file; once that is here, it becomes {kept}", stacklevel=2)
    os.makedirs(root, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".mxgluon-", dir=root) as scratch:
        draft = os.path.join(scratch, f"{stem}.params")
        try:
            packed = download(_get_repo_file_url("gluon/models", f"{stem}.zip"), scratch)
            with zipfile.ZipFile(packed) as archive, archive.open(f"{stem}.params") as source:
                save_checked(chunks_of(source), draft, _model_sha1[name])
        except (MXNetError, KeyError, zipfile.BadZipFile, zlib.error) as error:
            raise MXNetError(
                f"cannot get the weights of {name}: {error}. "
                f"Put them at {path}, or set MXNET_GLUON_REPO to a mirror."
            ) from error
        if kept:
            shutil.copyfile(path, kept)  # Not a rename, since another process may be doing the same.
        os.replace(draft, path)
    return path


def purge(root: Path | None = None) -> None:
    """Deletes the .params files in `root`, by default ~/.mxnet/models."""
    root = cache_folder(root, "models")
    for name in os.listdir(root) if os.path.isdir(root) else ():
        if name.endswith(".params"):
            os.remove(os.path.join(root, name))
