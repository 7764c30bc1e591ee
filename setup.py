"""Build with pbr. The metadata is in setup.cfg."""

import configparser
import os
from pathlib import Path

import setuptools

# pbr takes the version from git or from an sdist's PKG-INFO. A plain source archive has neither.
if not (Path(".git").exists() or Path("PKG-INFO").exists()):
    config = configparser.ConfigParser()
    config.read("setup.cfg")
    os.environ.setdefault("PBR_VERSION", config["metadata"]["version"])

setuptools.setup(
    pbr=True,
    packages=setuptools.find_packages(include=["networking_calico", "networking_calico.*"]),
)
