"""Running the installed commands as an operator does."""

import dataclasses
import json
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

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
    """Run the command to its end.

    Most of a command's time goes on imports, so it is forked from a process that has done those.
    With `env`, which adds to our environment, it is started afresh.
    """
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        if env is None:
            code = _run_forked(command, out, err, timeout)
        else:
            with out.open("w") as stdout, err.open("w") as stderr:
                streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
                code = subprocess.call(command, env=os.environ | env, timeout=timeout, **streams)
        return Outcome(code, out.read_text(), err.read_text())


def _run_forked(command, out, err, timeout):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([f"{__package__}.preloaded"])
    child = context.Process(target=_as_the_script, args=(command, dict(os.environ), out, err))
    child.start()
    child.join(timeout)
    if child.is_alive():
        child.kill()
        raise subprocess.TimeoutExpired(command, timeout)
    return child.exitcode


def _as_the_script(command, env, out, err):
    os.environ.clear()
    os.environ.update(env)
    for number, path in ((1, out), (2, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), number)
    sys.argv = command
    runpy.run_path(command[0], run_name="__main__")
