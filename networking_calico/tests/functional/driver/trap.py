"""Cuts hooks short at a chosen point, so that a test can kill their process there.

Neutron loads `trap_plugin`, which wraps our own steps. While a file names a point, each hook that
gets there goes no further, and no worker takes any row.
"""

import contextlib
import os
import signal
from pathlib import Path

POINT_FILE, CAUGHT_FILE = "trap-point", "trap-caught"
POINTS = BEFORE_READ, BEFORE_WRITE, BEFORE_CHECK, BEFORE_ROWS_GO = (
    "before the read",
    "before the write",
    "before the check",
    "before the rows go",
)


class Trap:
    SECTIONS = {"DEFAULT": {"service_plugins": f"{__package__}.trap_plugin.TrapPlugin"}}  # noqa: RUF012

    def __init__(self, neutron):
        folder = Path(neutron.conf_path).parent
        self._point, self._caught = folder / POINT_FILE, folder / CAUGHT_FILE

    @contextlib.contextmanager
    def set_at(self, point):
        self._caught.write_text("")
        self._point.write_text(point)
        try:
            yield
        finally:
            self._point.unlink()

    def caught(self):
        """The process ID of each hook that was cut short."""
        return list(map(int, self._caught.read_text().split()))

    def kill_the_caught(self):
        for pid in set(self.caught()):
            os.kill(pid, signal.SIGKILL)
