"""Advance the marker after a process's writes, so that a later restore of etcd is detected."""

import math
import threading
import time
from concurrent.futures import Future

from networking_calico import background
from networking_calico.recovery.marker import Marker

# Every process updates the marker's one row, so writes that come close together share an advance.
_SECONDS_BETWEEN_ADVANCES = 0.25


class DebouncedAdvance:
    """Needs no worker to be up. Safe to share between threads."""

    def __init__(self, marker: Marker) -> None:
        self._marker = marker
        self._lock = threading.Lock()
        self._began_at = -math.inf
        self._advance: Future[None] = Future()

    def wait_for_advance(self) -> None:
        """Wait for an advance that begins after this call, and raise its fault if it has one."""
        called_at = time.monotonic()
        with self._lock:
            if self._began_at <= called_at:
                time.sleep(max(0, self._began_at + _SECONDS_BETWEEN_ADVANCES - time.monotonic()))
                self._began_at = time.monotonic()
                self._advance = background.start(self._marker.advance)
            advance = self._advance
        advance.result()
