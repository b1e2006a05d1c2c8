import base64
import hashlib
import os
import socket
import traceback

import pytest
import requests

import mxgluon as mx
from mxgluon.gluon import utils
from mxgluon.gluon._download import _REPOSITORY
from mxgluon.gluon.data.vision._sources import PUBLISHERS
from tests.support.file_server import repository

BODY = b"contents" * 100
SHA1 = hashlib.sha1(BODY).hexdigest()


def reply(status, *headers, body=b""):
    return (
        "\r\n".join([f"HTTP/1.0 {status}", *headers, f"Content-Length: {len(body)}", "", ""]).encode() + body
    )


@pytest.fixture
def server(tmp_path):
    with repository(tmp_path) as server:
        server.files["/a/b.bin"] = BODY
        yield server


def test_the_file_goes_to_the_current_folder_a_folder_or_a_name(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("old")
    url = utils._get_repo_file_url("a", "b.bin")
    paths = [utils.download(url, path) for path in (None, "old", "new/", "deep/er/c.bin")]
    assert paths == ["b.bin", "old/b.bin", "new/b.bin", "deep/er/c.bin"]
    assert all(utils.check_sha1(path, SHA1) for path in paths)


def test_the_helper_for_tests_takes_a_name_and_a_folder(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    url = utils._get_repo_file_url("a", "b.bin")
    paths = [mx.test_utils.download(url, *names) for names in ((), ("c",), (None, "d"), ("e", "f"))]
    assert paths == ["b.bin", "c", "d/b.bin", "f/e"] and all(utils.check_sha1(x, SHA1) for x in paths)


@pytest.mark.parametrize(
    ("options", "fetched"), [({}, False), ({"overwrite": True}, True), ({"sha1_hash": SHA1}, True)]
)
def test_a_file_that_is_there_is_kept_unless_it_is_wrong(server, tmp_path, options, fetched):
    (tmp_path / "b.bin").write_bytes(b"old")
    assert utils.check_sha1(utils.download(f"{server.url}/a/b.bin", tmp_path, **options), SHA1) == fetched


def test_passing_faults_are_retried(server, tmp_path):
    server.faults += [503, "cut"]
    assert utils.check_sha1(utils.download(f"{server.url}/a/b.bin", tmp_path), SHA1)
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("faults", "sha1", "message", "requests"),
    [
        ([404], None, "404", 1),
        (["cut"] * 2, None, "400 bytes early", 2),
        ([], "0" * 40, SHA1, 2),
        ([reply("202 Accepted")] * 2, None, "202", 2),
        ([reply("204 No Content")], None, "204", 1),
        ([reply("206 Partial Content", body=b"part")], None, "206", 1),
        ([reply("302 Found")], None, "302", 1),
        ([reply("304 Not Modified")], None, "304", 1),
        ([b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n"] * 2, None, "ended early", 2),
        ([b"HTTP/1.1 200 OK\r\nServ"] * 2, None, "closed before", 2),
    ],
)
def test_a_failure_leaves_the_old_file_and_nothing_else(server, tmp_path, faults, sha1, message, requests):
    (tmp_path / "b.bin").write_bytes(b"old")
    server.faults += faults
    with pytest.raises(mx.MXNetError, match=message):
        utils.download(f"{server.url}/a/b.bin", tmp_path, True, sha1, retries=1)
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [b"old"]
    assert len(server.requests) == requests


def test_odd_addresses_are_refused_and_no_verification_warns(server, tmp_path):
    with pytest.raises(ValueError, match="http"):
        utils.download((tmp_path / "a").as_uri())
    with pytest.raises(ValueError, match="name of a file"):
        utils.download(f"{server.url}/a/", tmp_path)
    with pytest.warns(UserWarning, match="Unverified"):
        utils.download(f"{server.url}/a/b.bin", tmp_path, verify_ssl=False)


def test_an_empty_file_is_a_whole_reply(server, tmp_path):
    server.files["/empty"] = b""
    assert os.path.getsize(utils.download(f"{server.url}/empty", tmp_path)) == 0


def test_credentials_follow_a_redirect_only_within_their_host(server, tmp_path, capsys):
    with repository(tmp_path) as other:
        other.files["/c"] = BODY
        server.faults += [
            reply("302 Found", "Location: /moved"),
            reply("302 Found", f"Location: {other.url}/c"),
        ]
        url = server.url.replace("//", "//me:s%C3%A9cret%2F@1@") + "/a/b.bin?token=hidden"
        assert utils.check_sha1(utils.download(url, tmp_path), SHA1)
    assert server.logins == ["Basic " + base64.b64encode("me:sécret/@1".encode()).decode()] * 2
    assert (server.requests[0], other.logins) == ("/a/b.bin?token=hidden", [None])
    assert capsys.readouterr().err == f"Downloading {tmp_path}/b.bin from {server.url}/a/b.bin\n"


@pytest.mark.parametrize(
    ("url", "faults", "cause"),
    [
        ("http://me:hidden@{open}/a?key=hidden", [401], "401"),
        ("http://hidden@{open}/a/b.bin#hidden", ["cut"], "bytes early"),
        ("http://me:hidden@{closed}/a?key=hidden", [], "refused"),
        ("https://me:hidden@{open}/a?key=hidden", [], "SSL"),
        ("http://{open}/a", ["http://me:hidden@{closed}/b?key=hidden"], "refused"),
        ("http://{open}/a", ["ftp://me:hidden@{closed}/b"], "not valid"),
        ("http://{open}/hidden@mirror/a", [], "404"),
        ("http://me:hidden@{open}/", [], "name of a file"),
        ("http://me:hidden/word@{open}/a", [], "percent-encoded"),
        ("ftp://me:hidden@{open}/a", [], "http"),
        ("me:hidden@{open}/a", [], "http"),
    ],
)
def test_no_message_holds_a_secret(server, tmp_path, capsys, url, faults, cause):
    with socket.socket() as closed, pytest.raises((mx.MXNetError, ValueError), match=cause) as caught:
        closed.bind(("127.0.0.1", 0))
        hosts = {"open": server.url.removeprefix("http://"), "closed": "{}:{}".format(*closed.getsockname())}
        server.faults += [
            reply("302 Found", f"Location: {x.format(**hosts)}") if "/" in str(x) else x for x in faults
        ]
        utils.download(url.format(**hosts), tmp_path, retries=0)
    printed = "".join(traceback.format_exception(caught.value)) + capsys.readouterr().err
    assert "hidden" not in printed and caught.value.__context__ is None


def test_no_test_can_reach_the_real_addresses():
    for url in _REPOSITORY, *(url for urls in PUBLISHERS.values() for url in urls):
        proxies = requests.Session().merge_environment_settings(url, {}, None, None, None)["proxies"]
        assert requests.utils.select_proxy(url, proxies).startswith("http://127.0.0.1:")
