"""Network namespaces, for the tests that add links and routes."""

import os
from pathlib import Path

from networking_calico.tests.rig.process import run


def refuse_the_machines_network(tool):
    """`tool` runs through `in_namespaces` of tools/lib.sh, whose end removes the links."""
    ours = os.fspath(Path("/proc/self/ns/net").readlink())
    if os.environ.get("RIG_MACHINES_NETWORK", ours) == ours:
        raise RuntimeError(f"This needs namespaces of its own. Run it with {tool}")


def ip(*commands, run=run):
    """Run iproute2's commands here, or in the namespace whose `run` is given."""
    run("ip", "-batch", "-", input="\n".join(commands))
