"""A TCP proxy on loopback, which can cut connections or let them die silently."""

import contextlib
import socket
import threading

from networking_calico.tests.rig.loopback import HOST
from networking_calico.tests.rig.server import Server

# The driver sends this on each of its own connections to MariaDB, and Neutron never does.
DRIVERS_MARKER = b"wsrep_sync_wait"

_CHUNK_BYTES = 65536


class Link:
    """One connection. `marked` says whether its client has sent the proxy's `marker`."""

    def __init__(self, client, server, marker, flowing, marked_flowing):
        self._flowing, self._marked_flowing = flowing, marked_flowing
        self.marked = False
        self.silent = False
        self.open = True
        self.client_has_left = False
        self._client, self._server, self._marker = client, server, marker

    def run(self):
        with self._client, self._server:
            replies = threading.Thread(
                target=self._forward, args=(self._server, self._client), daemon=True
            )
            replies.start()
            self._forward(self._client, self._server)
            self.client_has_left = True
            replies.join()
            self.open = False

    def cut(self):
        for end in (self._client, self._server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _forward(self, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(_CHUNK_BYTES):
                if source is self._client and self._marker in data:
                    self.marked = True
                self._flowing.wait()
                if self.marked:
                    self._marked_flowing.wait()
                if not self.silent:
                    sink.sendall(data)
        # On a silent link, neither end learns that the other has closed.
        if not self.silent:
            self.cut()


class Proxy(Server):
    """Forwards each new connection to `target_port`, which may be changed at any time.

    A fault hits the connections that are open. New ones work, as they do after a failover.
    `marker` is bytes by which to tell some clients' connections from the others.
    """

    def __init__(self, target_port, marker=b""):
        self.target_port = target_port
        self._marker = marker
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self._links = []
        self._flowing, self._marked_flowing = threading.Event(), threading.Event()
        self.resume()
        self._lock = threading.Lock()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)

    def start(self):
        self._acceptor.start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        self.resume()
        self.cut()

    def links(self, only_marked=False):
        with self._lock:
            self._links = [link for link in self._links if link.open]
            return [link for link in self._links if link.marked or not only_marked]

    def cut(self, only_marked=False):
        """Close connections at both ends. Returns them."""
        links = self.links(only_marked)
        for link in links:
            link.cut()
        return links

    def point_at(self, port):
        """Do as a load balancer does in a failover."""
        self.target_port = port
        self.cut()

    def stall(self, only_marked=False):
        """Hold up connections, new ones too, until `resume`."""
        (self._marked_flowing if only_marked else self._flowing).clear()

    def resume(self):
        self._flowing.set()
        self._marked_flowing.set()

    def cut_abandoned(self):
        """Let the server know of the silent connections that their clients have given up."""
        for link in self.links():
            if link.client_has_left:
                link.cut()

    def swallow(self, only_marked=False):
        """Drop all that connections carry from now on, and tell neither end. Returns them."""
        links = self.links(only_marked)
        for link in links:
            link.silent = True
        return links

    def _accept(self):
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            try:
                server = socket.create_connection((HOST, self.target_port))
            except OSError:
                client.close()
                continue
            link = Link(client, server, self._marker, self._flowing, self._marked_flowing)
            with self._lock:
                self._links.append(link)
            threading.Thread(target=link.run, daemon=True).start()
