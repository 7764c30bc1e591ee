"""A line on the terminal that shows how far a long run is."""

import threading
import time
from typing import TextIO

_TICK_SECONDS = 0.5
# Narrower than any log line, so that one written meanwhile covers it.
_WIDTH = 48


class ProgressLine:
    """Shows nothing unless the stream is a terminal.

    Its thread starts with the first ``note``, so the process can safely fork until then.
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
