"""Free loopback ports, and HTTP requests that stay on this machine."""

import socket

import requests

HOST = "127.0.0.1"


class Port:
    """A free port, reserved until `release`.

    The reservation is a socket that is bound but never listens. Linux then gives the number to
    nobody who asks for a free one, even while our server restarts, yet lets in a server that
    names it and sets SO_REUSEADDR, as all of ours do.
    """

    def __init__(self):
        self._socket = socket.socket()
        self._socket.bind((HOST, 0))
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.number = self._socket.getsockname()[1]

    def release(self):
        self._socket.close()


def http_session():
    """Return a session that ignores the environment's proxies and CA bundles."""
    session = requests.Session()
    session.trust_env = False
    return session
