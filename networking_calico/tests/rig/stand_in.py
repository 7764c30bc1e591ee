"""The HTTP server under the stand-ins for Keystone and Nova."""

import abc
import contextlib
import http.server
import json
import threading
from typing import NamedTuple
from urllib.parse import urlsplit

from networking_calico.tests.rig.loopback import HOST
from networking_calico.tests.rig.server import Server


class Request(NamedTuple):
    method: str
    path: str
    headers: object
    body: object
    query: str


class Reply(NamedTuple):
    status: int
    body: dict
    headers: tuple = ()


def error(status):
    return Reply(status, {"error": {"code": status, "message": http.HTTPStatus(status).phrase}})


class StandIn(Server):
    """A JSON service in a thread of this process, which a test can make fail or hang.

    `requests` lists the method and path, without the query, of all that has been asked.
    """

    def __init__(self):
        self.requests = []
        self._failure = None
        self._answering = threading.Event()
        self._answering.set()
        self._server = _HTTPServer((HOST, 0), _Handler)
        self._server.respond = self._respond
        self.url = f"http://{HOST}:{self._server.server_port}"

    @abc.abstractmethod
    def answer(self, request):
        """Return the healthy service's Reply."""

    def start(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.recover()
        self._server.shutdown()
        self._server.server_close()

    def fail_with(self, status):
        self._failure = status
        self._answering.set()

    def hang(self):
        """Accept requests, but answer none until `recover`."""
        self._answering.clear()

    def recover(self):
        self._failure = None
        self._answering.set()

    def reset(self):
        self.recover()
        self.requests.clear()

    def _respond(self, request):
        self.requests.append((request.method, request.path))
        self._answering.wait()
        failure = self._failure
        return error(failure) if failure else self.answer(request)


class _HTTPServer(http.server.ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # A client that has timed out or been killed is no fault of the stand-in.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url, content = urlsplit(self.path), json.loads(sent) if sent else None
        request = Request(self.command, url.path, self.headers, content, url.query)
        reply = self.server.respond(request)
        body = json.dumps(reply.body).encode()
        self.send_response(reply.status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        for name, value in reply.headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *args):
        """Stay quiet: `StandIn.requests` is the log."""
