"""Virtualenvs outside the checkout, in which it cannot be imported by accident."""

import json
import os
import sys
from pathlib import Path

from networking_calico.tests.rig.process import run


def uv(*args, **options):
    return run(os.environ["UV"], *args, **options)


class Virtualenv:
    def __init__(self, path, python=sys.executable):
        self.path = path
        self.python = path / "bin/python"
        uv("venv", "--python", python, path)

    def uv_install(self, *args):
        uv("pip", "install", "--python", self.python, *args)

    def pip_install(self, *args):
        """Install as an operator does. It is several times slower than uv."""
        pip = Path(os.environ["UV"]).with_name("pip")
        run(pip, "--python", self.python, "install", "--no-compile", *args)

    def versions(self):
        listing = json.loads(uv("pip", "list", "--python", self.python, "--format", "json"))
        return {package["name"]: package["version"] for package in listing}

    def run(self, program, *args, **variables):
        env = {**os.environ, "PYTHONPATH": "", **variables}
        return run(self.path / "bin" / program, *args, cwd=self.path, env=env)
