"""The flags that both commands have."""

import argparse
from importlib import metadata
from typing import Any, NamedTuple

DEFAULT_CONFIG_FILE = "/etc/neutron/neutron.conf"


class ConfigSources(NamedTuple):
    """Where a command's configuration comes from."""

    program: str
    paths: list[tuple[str, str]]  # (--config-file or --config-dir, path), in order
    for_oslo: list[str]  # further flags


class _AddConfigSource(argparse.Action):
    def __call__(self, _: Any, namespace: Any, path: Any, flag: str | None = None) -> None:
        namespace.config_sources = [*namespace.config_sources, (flag, path)]


def path(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return text


def add_version(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--version", action="version", version=metadata.version("networking-calico")
    )


def add_output(group: Any) -> None:
    group.add_argument(
        "-o", "--output", metavar="PATH", type=path, help="write the result there, not to stdout"
    )


def add_config(parser: argparse.ArgumentParser) -> None:
    config = parser.add_argument_group(
        "configuration",
        "Repeatable; later files override earlier. With neither flag, the files and\n"
        "folders that Neutron's services read on this host are read.",
    )
    for flag, effect in {
        "--config-file": f"a file of Neutron's (default: {DEFAULT_CONFIG_FILE})",
        "--config-dir": "a folder of *.conf files",
    }.items():
        config.add_argument(
            flag,
            metavar="PATH",
            type=path,
            action=_AddConfigSource,
            dest="config_sources",
            default=[],
            help=effect,
        )
