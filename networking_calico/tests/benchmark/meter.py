"""Measures the time and peak memory of one command.

Linux starts a child's peak memory at its parent's. So the command is not our child, but that of a
bare interpreter which runs this file.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class Reading(NamedTuple):
    returncode: int
    ms: float
    peak_mb: float


def measure(command, stdout=subprocess.DEVNULL, stderr=None):
    with tempfile.NamedTemporaryFile("r") as report:
        meter = [sys.executable, "-I", "-S", __file__, report.name]
        subprocess.run([*meter, *command], stdout=stdout, stderr=stderr, check=True)
        returncode, ms, peak_mb = report.read().split()
    return Reading(int(returncode), float(ms), float(peak_mb))


def _run(report, *command):
    started = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    ms = (time.perf_counter() - started) * 1000
    peak_mb = usage.ru_maxrss * 1024 / 1e6
    Path(report).write_text(f"{os.waitstatus_to_exitcode(status)} {ms} {peak_mb}")


if __name__ == "__main__":
    _run(*sys.argv[1:])
