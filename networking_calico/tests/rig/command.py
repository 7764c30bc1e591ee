"""Running the installed commands as an operator does."""

import dataclasses
import json
import os
import subprocess

from networking_calico.tests.rig.process import script


@dataclasses.dataclass(frozen=True)
class Outcome:
    returncode: int
    stdout: str
    stderr: str

    @property
    def result(self):
        """The JSON, which must be all that is on stdout."""
        try:
            return json.loads(self.stdout)
        except ValueError:
            raise AssertionError(
                f"Exit {self.returncode} with no JSON on stdout:\n{self.stdout}\n{self.stderr}"
            ) from None


def resync_command(*args):
    """Return the command line, for a caller that runs the process itself."""
    return [str(word) for word in (script("calico-resync"), *args)]


def neutron_command(*args):
    return [str(word) for word in (script("calico-neutron"), *args)]


def calico_resync(*args, **options):
    return _run(resync_command(*args), **options)


def calico_neutron(*args, **options):
    return _run(neutron_command(*args), **options)


def _run(command, env=None, timeout=300):
    """Run the command to its end. `env` adds to our environment."""
    done = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        env={**os.environ, **(env or {})},
        timeout=timeout,
        check=False,
    )
    return Outcome(done.returncode, done.stdout, done.stderr)
