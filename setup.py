"""Build with pbr. The metadata is in setup.cfg."""

import configparser
import os

import setuptools

# Otherwise pbr makes a version from git's tags, and each way to install would report another.
config = configparser.ConfigParser()
config.read("setup.cfg")
os.environ.setdefault("PBR_VERSION", config["metadata"]["version"])

setuptools.setup(
    pbr=True,
    packages=setuptools.find_packages(include=["networking_calico", "networking_calico.*"]),
)
