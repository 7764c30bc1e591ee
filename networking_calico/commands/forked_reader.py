"""Read etcd's side of a scan in a child process, so that a resync uses two cores.

Decoding is CPU-bound, so two threads would only take turns on the GIL. The child has to be a fork:
digests use Python's hash(), whose seed differs between unrelated processes.
"""

import contextlib
import multiprocessing
import signal
from collections.abc import Iterator
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from networking_calico.etcd.store import Store
from networking_calico.model.keys import Keyspace
from networking_calico.resync.scan import DigestPage, read_digests, read_in_process
from networking_calico.util.errors import Error


class ForkedReader:
    """An ``EtcdReader`` for a process that has started no thread yet.

    Only the first scan forks. If that has to start again, the process has threads by then.
    """

    def __init__(self) -> None:
        self._has_forked = False

    def __call__(
        self, store: Store, keyspace: Keyspace, revision: int
    ) -> contextlib.AbstractContextManager[Iterator[DigestPage]]:
        if self._has_forked:
            return read_in_process(store, keyspace, revision)
        self._has_forked = True
        return _from_child(read_digests(Store(store.client.detached()), keyspace, revision))


@contextlib.contextmanager
def _from_child(pages: Iterator[DigestPage]) -> Iterator[Iterator[DigestPage]]:
    receiver, sender = multiprocessing.Pipe(duplex=False)
    fork = multiprocessing.get_context("fork")
    child = fork.Process(target=_send, args=(pages, sender, receiver), daemon=True)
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


def _send(pages: Iterator[DigestPage], sender: Connection, receiver: Connection) -> None:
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


def _received(receiver: Connection, child: BaseProcess) -> Iterator[DigestPage]:
    try:
        while isinstance(message := receiver.recv(), DigestPage):
            yield message
    except (EOFError, OSError):
        raise Error(
            f"process {child.pid}, which was reading etcd, has died; if stderr has no traceback, "
            "check that the machine has not run out of memory"
        ) from None
    if message is not None:
        raise message
