"""Run one resync as the command line asks."""

import contextlib
import dataclasses
import gc
import json
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import TextIO

from oslo_config import cfg
from oslo_log import log

from networking_calico.commands import configuration, console
from networking_calico.commands.resync import EXIT_DRIFT, EXIT_FAILED, EXIT_OK, Arguments
from networking_calico.etcd.store import Store
from networking_calico.model.keys import Keyspace
from networking_calico.resync import guard
from networking_calico.resync.report import Report, Request, as_text
from networking_calico.resync.run import Resync
from networking_calico.resync.scan import DigestPage, read_digests, read_in_process
from networking_calico.resync.triggers import resync_by_hand
from networking_calico.util.errors import Error
from networking_calico.util.text import printable
from networking_calico.wiring import Wiring

LOG = log.getLogger(__name__)


_TICK_SECONDS = 0.5
# Narrower than any log line, so that one written meanwhile covers it.
_WIDTH = 48


def run(arguments: Arguments, stop: threading.Event) -> int:
    stdout = sys.stdout
    to_terminal = not arguments.output and stdout.isatty()
    if arguments.output:
        console.check_writable(arguments.output)

    # Stdout is for the result alone, whatever a library or a logging config would send there.
    with contextlib.redirect_stdout(sys.stderr):
        conf = configuration.load_conf(arguments.sources)
        configuration.set_up_logging(conf, arguments.sources)
        # A preview is for a person, even through a pager. A script may keep a real run's log.
        is_read = (arguments.dry_run and not arguments.output) or (
            to_terminal and sys.stderr.isatty()
        )
        if arguments.as_text and is_read and not conf.debug:
            # The report is about to say all that the log would.
            for handler in configuration.stderr_handlers():
                handler.setLevel(logging.ERROR)
        result = _resync(conf, arguments, stop)
        console.end_grace_time()

    if arguments.as_text:
        text = as_text(result, colour=to_terminal and not os.environ.get("NO_COLOR"))
    else:
        text = json.dumps(result.as_json(), indent=2) + "\n"
    console.deliver(text, arguments.output, stdout)

    if result.error:
        if not configuration.stderr_handlers():
            LOG.error("Resync failed: %s", printable(str(result.error)))
        if not (arguments.as_text and to_terminal):
            console.write_error(arguments.sources.program, result.error)
        return EXIT_FAILED
    return EXIT_DRIFT if arguments.check and result.changes else EXIT_OK


def _resync(conf: cfg.ConfigOpts, arguments: Arguments, stop: threading.Event) -> Report:
    backends, marker, gate = wire(conf, arguments).command_work(
        stop, only_reads=arguments.dry_run, take_over=arguments.take_over
    )
    gc.freeze()  # So that a collection in the forked reader doesn't copy what the imports made.
    request = Request(arguments.selection, arguments.dry_run, arguments.as_text)
    with console.seldom_collecting(), contextlib.closing(ProgressLine(sys.stderr)) as progress:
        resync = Resync(backends, marker, request, stop, progress.note, ForkedReader())
        return resync_by_hand(backends, marker, gate, resync)


def wire(conf: cfg.ConfigOpts, arguments: Arguments) -> Wiring:
    """With the files' settings, and what the flags override."""
    wired = Wiring(conf, inside_neutron=False)
    if arguments.allow_mass_delete:
        wired.settings = dataclasses.replace(wired.settings, max_delete_percent=guard.OFF)
    return wired


class ProgressLine:
    """Shows nothing unless the stream is a terminal.

    Its thread starts with the first ``note``, which comes after ``ForkedReader`` has forked.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._latest: tuple[str, int, int | None] = ("", 0, None)
        self._ended = threading.Event()
        self._ticker: threading.Thread | None = None

    def note(self, activity: str, done: int, total: int | None) -> None:
        self._latest = activity, done, total
        if self._ticker is None and self._stream.isatty():
            self._ticker = threading.Thread(target=self._tick, daemon=True)
            self._ticker.start()

    def close(self) -> None:
        self._ended.set()
        if self._ticker:
            self._ticker.join()

    def _tick(self) -> None:
        start = time.monotonic()
        line = ""
        while not self._ended.wait(_TICK_SECONDS):
            activity, done, total = self._latest
            count = f"{done:,} of {total:,}" if total else f"{done:,}"
            line = f"{activity}: {count} keys, {time.monotonic() - start:.0f} s"
            self._overwrite(line)
        if line:
            self._overwrite("")

    def _overwrite(self, line: str) -> None:
        self._stream.write(f"\r{line:{_WIDTH}}\r")
        self._stream.flush()


class ForkedReader:
    """Reads etcd's side of a scan in a child process. The parent must have started no thread.

    Decoding is CPU-bound, so two threads would only take turns on the GIL. The child has to be a
    fork: digests use Python's hash(), whose seed differs between unrelated processes.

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
