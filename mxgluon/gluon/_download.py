"""Fetching files, from MXNet's repository among other places."""

from __future__ import annotations

import os
import sys
import time
import urllib.parse
import warnings
from collections.abc import Iterable, Iterator
from typing import IO, Any

from .._core.errors import MXNetError
from .._core.formats.files.atomic import Path, atomic_write
from ..base import data_dir

_REPOSITORY = "https://apache-mxnet.s3-accelerate.dualstack.amazonaws.com/"
_CHUNK_BYTES, _TIMEOUT_SECONDS, _PAUSE_SECONDS = 1 << 20, 60, 0.1


def cache_folder(root: Path | None, *default: str) -> str:
    """`root`, or by default a folder under `$MXNET_HOME` or ~/.mxnet."""
    return os.path.expanduser(os.path.join(data_dir(), *default) if root is None else root)


def _get_repo_url() -> str:
    return (os.environ.get("MXNET_GLUON_REPO") or _REPOSITORY).rstrip("/") + "/"


def _get_repo_file_url(namespace: str, filename: str) -> str:
    return f"{_get_repo_url()}{namespace}/{filename}"


def chunks_of(source: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: source.read(_CHUNK_BYTES), b"")


def digest(chunks: Iterable[bytes], algorithm: str = "sha1", copy: IO[bytes] | None = None) -> str:
    """The hash of the chunks, which are also written to `copy`."""
    import hashlib  # Only here, since it loads OpenSSL.

    total = hashlib.new(algorithm, usedforsecurity=False)
    for chunk in chunks:
        total.update(chunk)
        if copy is not None:
            copy.write(chunk)
    return total.hexdigest()


def check_sha1(filename: Path, sha1_hash: str) -> bool:
    """Whether the file has this SHA-1, in hexadecimal."""
    with open(filename, "rb") as file:
        return digest(chunks_of(file)) == sha1_hash.lower()


def replace_file(src: Path, dst: Path) -> None:
    """Moves `src` over `dst`, in one step."""
    os.replace(src, dst)


def save_checked(chunks: Iterable[bytes], path: str, sha1_hash: str | None) -> None:
    """Writes the chunks to `path`, which stays as it was unless all of them come and have this hash."""
    with atomic_write(path) as file:
        found = digest(chunks, copy=file)
        if sha1_hash and found != sha1_hash.lower():
            raise MXNetError(
                f"expected {os.path.basename(path)} to have the SHA-1 {sha1_hash}, but got {found}"
            )


def _parsed(url: str) -> urllib.parse.SplitResult:
    try:
        address = urllib.parse.urlsplit(url)
        if address.scheme in ("http", "https") and address.hostname and address.port != 0:
            return address
    except ValueError:
        pass
    # Nothing says which part of a malformed address is secret, so none of it is repeated.
    raise ValueError(
        "expected an address of the form http(s)://[user:password@]host[:port]/path; "
        "a user or password must have any of / ? # [ ] percent-encoded"
    )


def without_secrets(url: str) -> str:
    """An address for messages: with no user and password, and no query, which may hold a token."""
    address = _parsed(url)
    if "@" in address.path + address.query + address.fragment:  # Perhaps a password holds a bare / ? or #.
        return f"{address.scheme}://..."
    return f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path}"


def _reason(error: BaseException) -> str:
    """The first cause of a failure. The errors that `requests` wraps around it repeat the whole address."""
    import requests

    if isinstance(error, ValueError):
        return f"the address, a redirect or a proxy is not valid ({type(error).__name__})"
    cause = error
    while type(cause).__module__.startswith(("requests.", "urllib3.")):
        if (inner := cause.__cause__ or cause.__context__) is None:
            break
        cause = inner
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        missing = getattr(cause, "expected", None)
        return f"the transfer ended {missing} bytes early" if missing else "the transfer ended early"
    return str(cause) or type(cause).__name__


def _attempt(url: str, target: str, sha1_hash: str | None, verify_ssl: bool) -> tuple[str, bool] | None:
    """None if the file came. Otherwise why not, and whether another attempt may succeed."""
    import requests  # Only here, since it is slow to import and most programs download nothing.

    address = _parsed(url)
    # Left in the address, they would be sent as Latin-1, and give way to those of a .netrc file.
    login: Any = address.username is not None and tuple(
        urllib.parse.unquote_to_bytes(part or "") for part in (address.username, address.password)
    )
    try:
        with requests.get(
            address._replace(netloc=address.netloc.rpartition("@")[2]).geturl(),
            auth=login or None,
            headers={"User-Agent": "mxgluon", "Accept-Encoding": "identity"},
            stream=True,
            timeout=_TIMEOUT_SECONDS,
            verify=verify_ssl,
        ) as reply:
            if (status := reply.status_code) != 200:
                passing = status >= 500 or status in (202, 408, 429)
                return f"expected the status 200, but got {status} {reply.reason}", passing
            save_checked(_body(reply), target, sha1_hash)
    except (OSError, ValueError, MXNetError) as error:
        return _reason(error), not isinstance(error, ValueError)
    return None


def _body(reply: Any) -> Iterator[bytes]:
    yield from reply.iter_content(_CHUNK_BYTES)
    # A connection that breaks within the headers looks like an empty reply of no stated length.
    if not (reply.raw.tell() or reply.raw.chunked or "Content-Length" in reply.headers):
        raise MXNetError("the connection closed before any of the file came")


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
    that is given, is kept unless `overwrite`. Only a whole reply with the status 200 replaces it. The address
    may start with `user:password@`, which messages leave out, as they do its query.
    """
    shown = without_secrets(url)
    if retries < 0:
        raise ValueError(f"expected 0 or more retries, but got {retries}")
    target = "" if path is None else os.path.expanduser(path)
    if not os.path.basename(target) or os.path.isdir(target):
        if (name := _parsed(url).path.rpartition("/")[2]) in ("", ".", ".."):
            raise ValueError(f"{shown} does not end in the name of a file, so give one as `path`")
        target = os.path.join(target, name)
    if not overwrite and os.path.exists(target) and (not sha1_hash or check_sha1(target, sha1_hash)):
        return target

    if not verify_ssl:
        warnings.warn("Unverified HTTPS request: with verify_ssl=False anyone may answer", stacklevel=2)
    os.makedirs(os.path.dirname(os.path.abspath(target)), exist_ok=True)
    print(f"Downloading {target} from {shown}", file=sys.stderr)
    attempt = 0
    while failure := _attempt(url, target, sha1_hash, verify_ssl):
        reason, passing = failure
        if attempt == retries or not passing:
            raise MXNetError(f"cannot download {shown}: {reason}")
        time.sleep(_PAUSE_SECONDS * 2 ** min(attempt, 6))
        attempt += 1
    return target
