"""Where the published data sets come from, and how their files are recognized."""

from __future__ import annotations

import gzip
import os
import tempfile
import zlib

from ...._core.errors import MXNetError
from ..._download import _get_repo_file_url, check_sha1, chunks_of, digest, download, without_secrets

# The folders to try after MXNet's repository. MNIST's home often refuses, so two mirrors come before it.
PUBLISHERS = {
    "mnist": (
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "http://yann.lecun.com/exdb/mnist/",
    ),
    "fashion-mnist": (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    ),
    "cifar10": ("https://www.cs.toronto.edu/~kriz/",),
    "cifar100": ("https://www.cs.toronto.edu/~kriz/",),
}

# The SHA-1 of each IDX file once it is unpacked, since everyone compresses them differently.
CONTENTS = {
    "mnist": {
        "train-images-idx3-ubyte.gz": "c3557c10f29b266e19b3eeee1553c85e0ef4a8ea",
        "train-labels-idx1-ubyte.gz": "adbf52269f5d842899f287c269e2883e40b4f6e2",
        "t10k-images-idx3-ubyte.gz": "65e11ec1fd220343092a5070b58418b5c2644e26",
        "t10k-labels-idx1-ubyte.gz": "a6d52cc628797e845885543326e9f10abb8a6f89",
    },
    "fashion-mnist": {
        "train-images-idx3-ubyte.gz": "b9bd999c0106c9b8b4b0cefce58c9a6060f27095",
        "train-labels-idx1-ubyte.gz": "4bccf37222e01638381eaa326bf730337a597267",
        "t10k-images-idx3-ubyte.gz": "880056926db704f9f713097915f99da346f5b1d1",
        "t10k-labels-idx1-ubyte.gz": "958122e8b4b97fd4e71eca2d08ef754ed77c3ad9",
    },
}

# The SHA-256 of the publisher's archives. MXNet's hold the same files, packed anew.
ARCHIVES = {
    "cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
    "cifar-100-binary.tar.gz": "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
}


def _is_publishers(path: str, namespace: str, name: str) -> bool:
    with open(path, "rb") as file:
        if name in ARCHIVES:
            return digest(chunks_of(file), "sha256") == ARCHIVES[name]
        try:
            with gzip.open(file) as unpacked:
                return digest(chunks_of(unpacked)) == CONTENTS.get(namespace, {}).get(name)  # type: ignore[arg-type]
        except (gzip.BadGzipFile, EOFError, zlib.error):
            return False


def fetched(root: str, namespace: str, name: str, sha1: str) -> str:
    """The path of a file in `root`, which is downloaded if it is missing. MXNet's copy has `sha1`."""
    if os.path.exists(path := os.path.join(root, name)):
        return path
    urls = [_get_repo_file_url(f"gluon/dataset/{namespace}", name)]
    urls += [folder + name for folder in PUBLISHERS.get(namespace, ())]
    failures = []
    os.makedirs(root, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".mxgluon-", dir=root) as scratch:
        for url in urls:
            try:
                draft = download(url, os.path.join(scratch, name), overwrite=True, retries=2)
            except MXNetError as error:
                failures.append(str(error))
                continue
            if check_sha1(draft, sha1) or _is_publishers(draft, namespace, name):
                os.replace(draft, path)
                return path
            failures.append(f"{without_secrets(url)} does not have the published hash (SHA-1 {sha1})")
    raise MXNetError(
        f"cannot get {name}. Put it in {root}, or set MXNET_GLUON_REPO to a mirror."
        + "".join(f"\n- {failure}" for failure in failures)
    )
