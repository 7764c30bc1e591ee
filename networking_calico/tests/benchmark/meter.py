"""Measures the time and peak memory of one command.

Linux starts a child's peak memory at its parent's. So the command is not our child, but that of a
bare interpreter which runs this file.

While the command has a fork, its memory counts as its own peak so far, plus the most that the fork
has been seen to hold of its own.
"""

import os
import select
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

SAMPLE_SECONDS = 0.05


class Reading(NamedTuple):
    returncode: int
    ms: float
    peak_mb: float
    cpu_ms: float


def measure(command, stdout=subprocess.DEVNULL, stderr=None, env=None):
    with tempfile.NamedTemporaryFile("r") as report:
        meter = [sys.executable, "-I", "-S", __file__, report.name]
        subprocess.run([*meter, *command], stdout=stdout, stderr=stderr, env=env, check=True)
        returncode, *numbers = report.read().split()
    return Reading(int(returncode), *map(float, numbers))


def _run(report, *command):
    older = _processes()
    started = time.perf_counter()
    pid = os.posix_spawn(command[0], command, os.environ)
    ended, forks_kib, together_kib = os.pidfd_open(pid), 0, 0
    while not select.select([ended], [], [], SAMPLE_SECONDS)[0]:
        if held := sum(_private_kib(each, parent=pid) for each in _processes() - older):
            forks_kib = max(forks_kib, held)
            together_kib = max(together_kib, _kib(f"/proc/{pid}/status", "VmHWM") + forks_kib)
    _, status, usage = os.wait4(pid, 0)
    ms = (time.perf_counter() - started) * 1000
    peak_mb = max(usage.ru_maxrss, together_kib) * 1024 / 1e6
    cpu_ms = (usage.ru_utime + usage.ru_stime) * 1000
    Path(report).write_text(f"{os.waitstatus_to_exitcode(status)} {ms} {peak_mb} {cpu_ms}")


def _processes():
    return {each.name for each in Path("/proc").iterdir() if each.name.isdigit()}


def _private_kib(pid, parent):
    """0 for another's child, and for one that has just ended."""
    try:
        if f"\nPPid:\t{parent}\n" not in Path(f"/proc/{pid}/status").read_text():
            return 0
        return _kib(f"/proc/{pid}/smaps_rollup", "Private_")
    except (FileNotFoundError, ProcessLookupError):
        return 0


def _kib(path, field):
    lines = Path(path).read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(field))


if __name__ == "__main__":
    _run(*sys.argv[1:])
