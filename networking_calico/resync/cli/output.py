"""The result file, which is written whole or not at all, and the one line of a failure."""

import contextlib
import errno
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path

from networking_calico.errors import Error, InputError
from networking_calico.model.text import printable
from networking_calico.resync.cli.arguments import PROGRAM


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


def write_error(error: Error) -> None:
    sys.stderr.write(f"{PROGRAM}: error: {printable(str(error))}\n")


@contextlib.contextmanager
def _draft_for(path: str) -> Iterator[tuple[Path, Path | None]]:
    """The file to write, and a name to write it under first. A device or a pipe has no draft."""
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
