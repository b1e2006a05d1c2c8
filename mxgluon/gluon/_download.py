"""Fetching files, from MXNet's repository among other places."""

from __future__ import annotations

import os
import sys
import time
import warnings
from typing import BinaryIO

from .._core.errors import MXNetError
from .._core.formats.atomic import Path, atomic_write

_REPOSITORY = "https://apache-mxnet.s3-accelerate.dualstack.amazonaws.com/"
_CHUNK_BYTES, _TIMEOUT_SECONDS, _PAUSE_SECONDS = 1 << 20, 60, 0.1


def cache_folder(root: Path | None, *default: str) -> str:
    """`root`, or by default a folder under `$MXNET_HOME` or ~/.mxnet."""
    home = os.environ.get("MXNET_HOME") or os.path.join("~", ".mxnet")
    return os.path.expanduser(os.path.join(home, *default) if root is None else root)


def _get_repo_url() -> str:
    return (os.environ.get("MXNET_GLUON_REPO") or _REPOSITORY).rstrip("/") + "/"


def _get_repo_file_url(namespace: str, filename: str) -> str:
    return f"{_get_repo_url()}{namespace}/{filename}"


def _digest(source: BinaryIO, copy: BinaryIO | None = None) -> str:
    import hashlib  # Only here, since it loads OpenSSL.

    digest = hashlib.sha1(usedforsecurity=False)
    while chunk := source.read(_CHUNK_BYTES):
        digest.update(chunk)
        if copy is not None:
            copy.write(chunk)
    return digest.hexdigest()


def check_sha1(filename: Path, sha1_hash: str) -> bool:
    """Whether the file has this SHA-1, in hexadecimal."""
    with open(filename, "rb") as file:
        return _digest(file) == sha1_hash.lower()


def replace_file(src: Path, dst: Path) -> None:
    """Moves `src` over `dst`, in one step."""
    os.replace(src, dst)


def save_checked(source: BinaryIO, path: str, sha1_hash: str | None) -> None:
    """Copies a stream to `path`, which stays as it was unless all of it comes and has this hash."""
    with atomic_write(path) as file:
        found = _digest(source, file)
        if missing := getattr(source, "length", None):  # What an HTTP response promised and did not send.
            raise MXNetError(f"the transfer ended {missing} bytes early")
        if sha1_hash and found != sha1_hash.lower():
            raise MXNetError(
                f"expected {os.path.basename(path)} to have the SHA-1 {sha1_hash}, but got {found}"
            )


def download(
    url: str,
    path: Path | None = None,
    overwrite: bool = False,
    sha1_hash: str | None = None,
    retries: int = 5,
    verify_ssl: bool = True,
) -> str:
    """Fetches an HTTP or HTTPS address, and returns the name of the file.

    `path` is that name, or a folder; by default the current one. A file that is there, and has `sha1_hash` if
    that is given, is kept unless `overwrite`. A failed download leaves it as it was.
    """
    # Imported here, since they are slow to import and most programs download nothing.
    import http.client
    import ssl
    import urllib.error
    import urllib.parse
    import urllib.request

    address = urllib.parse.urlsplit(url)
    if address.scheme not in ("http", "https") or retries < 0:
        raise ValueError(f"expected an http(s) address and 0 or more retries, but got {url!r} and {retries}")
    target = "" if path is None else os.path.expanduser(path)
    if not os.path.basename(target) or os.path.isdir(target):
        if (name := address.path.rpartition("/")[2]) in ("", ".", ".."):
            raise ValueError(f"{url} does not end in the name of a file, so give one as `path`")
        target = os.path.join(target, name)
    if not overwrite and os.path.exists(target) and (not sha1_hash or check_sha1(target, sha1_hash)):
        return target

    context = ssl.create_default_context() if address.scheme == "https" or not verify_ssl else None
    if context is not None and not verify_ssl:
        warnings.warn("Unverified HTTPS request: with verify_ssl=False anyone may answer", stacklevel=2)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    os.makedirs(os.path.dirname(os.path.abspath(target)), exist_ok=True)
    quoted = urllib.parse.quote(url, safe="%/:?#[]@!$&'()*+,;=")
    request = urllib.request.Request(quoted, headers={"User-Agent": "mxgluon"})
    print(f"Downloading {target} from {url}", file=sys.stderr)
    attempt = 0
    while True:
        try:
            with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS, context=context) as response:
                save_checked(response, target, sha1_hash)
            return target
        except (OSError, http.client.HTTPException, MXNetError) as error:
            refused = isinstance(error, urllib.error.HTTPError) and error.code < 500
            if attempt == retries or (refused and getattr(error, "code", 0) not in (408, 429)):
                raise MXNetError(f"cannot download {url} to {target}: {error}") from error
        time.sleep(_PAUSE_SECONDS * 2 ** min(attempt, 6))
        attempt += 1
