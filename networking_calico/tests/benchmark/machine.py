"""What the figures were measured on."""

import os
import platform
import re
from pathlib import Path

from networking_calico.tests.rig.neutron import installed_release
from networking_calico.tests.rig.process import run, system_program


def describe():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{memory / 2**30:.0f} GiB, {platform.freedesktop_os_release()['PRETTY_NAME']}.\n"
        f"Python {platform.python_version()}, Neutron {installed_release()}, "
        f"etcd {_version('etcd')} and MariaDB {_version('mariadbd')}, all on loopback."
    )


def _version(program):
    return re.search(r"\d+\.\d+\.\d+", run(system_program(program), "--version"))[0]
