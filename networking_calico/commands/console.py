"""What the commands share at the terminal: flags, output and signals. It is quick to import."""

import argparse
import contextlib
import errno
import gc
import os
import shutil
import signal
import sys
import threading
import uuid
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from networking_calico.util.errors import Error, InputError
from networking_calico.util.text import printable

DEFAULT_CONFIG_FILE = "/etc/neutron/neutron.conf"


_GRACE_SECONDS = 3
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


class ConfigSources(NamedTuple):
    """Where a command's configuration comes from."""

    program: str
    paths: list[tuple[str, str]]  # (--config-file or --config-dir, path), in order
    for_oslo: list[str]  # further flags


class _AddConfigSource(argparse.Action):
    def __call__(self, _: Any, namespace: Any, path: Any, flag: str | None = None) -> None:
        namespace.config_sources = [*namespace.config_sources, (flag, path)]


def keep_unused_libraries_out() -> None:
    """Block what OpenStack's libraries import if they can. It would only cost time and memory."""
    for name in ("eventlet", "osprofiler"):
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]


@contextlib.contextmanager
def seldom_collecting() -> Iterator[None]:
    """For work on the whole cloud, which makes millions of objects but almost no cycles."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def path(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return text


def add_version(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--version", action="version", version=metadata.version("networking-calico")
    )


def add_output(group: Any) -> None:
    group.add_argument(
        "-o", "--output", metavar="PATH", type=path, help="write the result there, not to stdout"
    )


def add_logging(group: Any, debug: str) -> None:
    group.add_argument("-d", "--debug", action="store_true", help=debug)
    group.add_argument("--log-file", metavar="PATH", type=path, help="log there, not to stderr")


def parse_with_logging(
    parser: argparse.ArgumentParser, argv: Sequence[str] | None
) -> tuple[argparse.Namespace, list[str]]:
    """Also returns the flags for oslo.config: those of ``add_logging``, and all unknown ones."""
    parsed, for_oslo = parser.parse_known_args(argv)
    if parsed.debug:
        for_oslo.append("--debug")
    if parsed.log_file:
        for_oslo.append(f"--log-file={parsed.log_file}")
    return parsed, for_oslo


def add_config(parser: argparse.ArgumentParser) -> None:
    config = parser.add_argument_group(
        "configuration",
        "Repeatable; later files override earlier. With neither flag, the files and\n"
        "folders that Neutron's services read on this host are read.",
    )
    for flag, effect in {
        "--config-file": f"a file of Neutron's (default: {DEFAULT_CONFIG_FILE})",
        "--config-dir": "a folder of *.conf files",
    }.items():
        config.add_argument(
            flag,
            metavar="PATH",
            type=path,
            action=_AddConfigSource,
            dest="config_sources",
            default=[],
            help=effect,
        )


def check_writable(path: str) -> None:
    with _draft_for(path) as (target, draft):
        if target.is_dir() or path.endswith("/"):
            raise IsADirectoryError(errno.EISDIR, "it is a folder")
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        if draft:
            draft.touch(exist_ok=False)


def _write_file(path: str, text: str) -> None:
    with _draft_for(path) as (target, draft):
        (draft or target).write_text(text, encoding="utf-8")
        if draft:
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)


def deliver(text: str, path: str | None, stdout: TextIO) -> None:
    if path:
        try:
            _write_file(path, text)
        except InputError as error:
            # The work is already done, so print the result rather than lose it.
            deliver(text, None, stdout)
            raise Error(str(error)) from None
        return
    try:
        stdout.reconfigure(errors="backslashreplace")  # type: ignore[attr-defined]
        stdout.write(text)
        stdout.flush()
    except OSError as error:
        # Point stdout at /dev/null, or Python's own flush at exit would fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stdout.fileno())
        # A broken pipe only means that a reader such as head has had enough.
        if not isinstance(error, BrokenPipeError):
            raise Error(f"can't write the result to stdout: {error.strerror}") from None


def write_error(program: str, error: Error) -> None:
    sys.stderr.write(f"{program}: error: {printable(str(error))}\n")


@contextlib.contextmanager
def _draft_for(path: str) -> Iterator[tuple[Path, Path | None]]:
    """Yield the file, and a temporary path to write first, which is None for a device or a pipe."""
    target, draft = Path(path), None
    try:
        if target.is_file() or not target.exists():
            target = target.resolve()
            draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
        yield target, draft
    except OSError as error:
        raise InputError(f"can't write the result to {path}: {error.strerror}") from None
    finally:
        if draft:
            with contextlib.suppress(OSError):
                draft.unlink()


@contextlib.contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """A signal sets the event, so that no further request is sent to etcd.

    If the work is stuck on a silent server, a second signal or the end of the grace time raises
    ``KeyboardInterrupt`` in the main thread. An ordinary exception could be caught by whatever
    code it lands in, and be taken for a fault of that code.
    """
    stop = threading.Event()

    def handle(_number: int, _frame: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()
        signal.alarm(_GRACE_SECONDS)

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield stop
    finally:
        end_grace_time()
        for number, handler in previous.items():
            signal.signal(number, handler)


def end_grace_time() -> None:
    """Cancel the alarm once the work has stopped, so that it can't interrupt the report."""
    signal.alarm(0)
