"""Write a command's result, atomically if it goes to a file, or its one-line error."""

import contextlib
import errno
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from networking_calico.errors import Error, InputError
from networking_calico.model.text import printable


def check_writable(path: str) -> None:
    with _draft_for(path) as (target, draft):
        if target.is_dir() or path.endswith("/"):
            raise IsADirectoryError(errno.EISDIR, "it is a folder")
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        if draft:
            draft.touch(exist_ok=False)


def write(path: str, text: str) -> None:
    with _draft_for(path) as (target, draft):
        (draft or target).write_text(text, encoding="utf-8")
        if draft:
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)


def deliver(text: str, path: str | None, stdout: TextIO) -> None:
    if path:
        try:
            write(path, text)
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
