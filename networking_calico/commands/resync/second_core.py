"""Read etcd's side of a scan in a child process.

Decoding the two sides is Python's work, at which threads would take turns. The child is a fork,
because digests agree only between processes that share a hash key.
"""

import contextlib
import multiprocessing
import signal
from collections.abc import Iterator
from concurrent.futures import Future
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from networking_calico.errors import Error
from networking_calico.etcd.client import Client
from networking_calico.etcd.store import Store
from networking_calico.model.keys import Keyspace
from networking_calico.resync import etcd_side
from networking_calico.resync.etcd_side import Page, Reading


@contextlib.contextmanager
def reading_etcd(client: Client, keyspace: Keyspace) -> Iterator[Future[Reading]]:
    """Enter this before any thread is started. A fault is kept for the resync to report."""
    begun: Future[Reading] = Future()
    with contextlib.ExitStack() as stack:
        try:
            revision, pages = etcd_side.begin(Store(client), keyspace)
            client.disconnect()
            begun.set_result(Reading(revision, stack.enter_context(_from_child(pages))))
        except (Exception, KeyboardInterrupt) as fault:  # noqa: BLE001 - the resync reports it
            begun.set_exception(fault)
        yield begun


@contextlib.contextmanager
def _from_child(pages: Iterator[Page]) -> Iterator[Iterator[Page]]:
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(
        target=_send, args=(pages, sender, receiver), daemon=True
    )
    with sender:
        child.start()
    try:
        yield _received(receiver, child)
    finally:
        child.kill()
        child.join()


def _send(pages: Iterator[Page], sender: Connection, receiver: Connection) -> None:
    """Sends each page, and then None or the fault. If the parent has died, that ends the child."""
    # A terminal or a service manager signals both processes, and the parent decides.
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
