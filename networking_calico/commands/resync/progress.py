"""A line on the terminal that shows how far a long run is."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import TextIO

_TICK_SECONDS = 0.5
# Narrower than any log line, so that one written meanwhile covers it.
_WIDTH = 48


class ProgressLine:
    """``note`` may be called from any thread."""

    def __init__(self) -> None:
        self._latest: tuple[str, int, int | None] = ("Reading", 0, None)

    def note(self, activity: str, done: int, total: int | None) -> None:
        self._latest = activity, done, total

    @contextlib.contextmanager
    def shown_on(self, stream: TextIO) -> Iterator[None]:
        """Does nothing unless the stream is a terminal."""
        if not stream.isatty():
            yield
            return
        ended = threading.Event()
        ticker = threading.Thread(target=self._tick, args=(stream, ended), daemon=True)
        ticker.start()
        try:
            yield
        finally:
            ended.set()
            ticker.join()

    def _tick(self, stream: TextIO, ended: threading.Event) -> None:
        start = time.monotonic()
        line = ""
        while not ended.wait(_TICK_SECONDS):
            activity, done, total = self._latest
            count = f"{done:,} of {total:,}" if total else f"{done:,}"
            line = f"{activity}: {count} keys, {time.monotonic() - start:.0f} s"
            _overwrite(stream, line)
        if line:
            _overwrite(stream, "")


def _overwrite(stream: TextIO, line: str) -> None:
    stream.write(f"\r{line:{_WIDTH}}\r")
    stream.flush()
