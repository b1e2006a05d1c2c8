"""A web server on this machine, which stands in for MXNet's repository."""

import contextlib
import http.server
import threading

import pytest

from mxgluon.gluon.data.vision._sources import PUBLISHERS


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.logins.append(self.headers["Authorization"])
        fault = self.server.faults.pop(0) if self.server.faults else None
        body = self.server.files.get(self.path)
        if isinstance(fault, bytes):
            return self.wfile.write(fault)
        if body is None or isinstance(fault, int):
            return self.send_error(fault or 404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def repository(home):
    """Serves `files` by path, and lists `requests` and their `logins`.

    Each of `faults` spoils one reply: it is a status, "cut", or the bytes to send. The folder
    `/publisher/NAME/` stands in for the publishers of a data set.
    """
    with http.server.HTTPServer(("127.0.0.1", 0), _Handler) as server, pytest.MonkeyPatch.context() as patch:
        server.files, server.faults, server.requests, server.logins = {}, [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        patch.setenv("MXNET_GLUON_REPO", server.url)
        patch.setenv("MXNET_HOME", str(home))
        patch.setenv("no_proxy", "127.0.0.1")
        for name in PUBLISHERS:
            patch.setitem(PUBLISHERS, name, (f"{server.url}/publisher/{name}/",))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
