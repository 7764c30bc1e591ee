"""Read etcd's side of a scan in a child process.

Decoding is CPU-bound, so two threads would only take turns on the GIL. The child has to be a fork:
digests use Python's hash(), whose seed differs between unrelated processes.
"""

import contextlib
import multiprocessing
import signal
from collections.abc import Iterator
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from networking_calico.errors import Error
from networking_calico.etcd.client import Client
from networking_calico.resync.etcd_side import Page


@contextlib.contextmanager
def from_child(pages: Iterator[Page], client: Client) -> Iterator[Iterator[Page]]:
    """Iterate ``pages``, which uses ``client``, in a child. Enter before any thread is started."""
    frozen = client.gate and client.gate.frozen()
    client.disconnect()  # The two processes must not share a socket.
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def in_child() -> None:
        client.gate = frozen
        _send(pages, sender, receiver)

    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    try:
        with sender:
            child.start()
    except OSError as error:
        raise Error(f"can't start a process to read etcd: {error.strerror}") from None
    try:
        yield _received(receiver, child)
    finally:
        child.kill()
        child.join()


def _send(pages: Iterator[Page], sender: Connection, receiver: Connection) -> None:
    """In the child: send each page, then None or the error. Exit quietly if the parent has died."""
    # Ctrl-C and service managers signal both processes. Leave the response to the parent.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    receiver.close()
    with contextlib.suppress(BrokenPipeError):
        try:
            for page in pages:
                sender.send(page)
        except Error as error:
            sender.send(error)
        else:
            sender.send(None)


def _received(receiver: Connection, child: BaseProcess) -> Iterator[Page]:
    try:
        while isinstance(message := receiver.recv(), Page):
            yield message
    except (EOFError, OSError):
        raise Error(
            f"process {child.pid}, which was reading etcd, has died; if stderr has no traceback, "
            "check that the machine has not run out of memory"
        ) from None
    if message is not None:
        raise message
