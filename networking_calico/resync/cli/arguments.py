"""The command line.

Our flags are parsed apart from oslo.config's, so that no config file or variable of the
environment can set a scope or switch off the delete guard.
"""

import argparse
from collections.abc import Sequence
from typing import Any, NamedTuple

from networking_calico.resync.scope import Selection

PROGRAM = "calico-resync"
DEFAULT_CONFIG_FILE = "/etc/neutron/neutron.conf"
EXIT_OK, EXIT_FAILED, EXIT_BAD_INPUT, EXIT_DRIFT = range(4)

_DESCRIPTION = """\
Bring Calico's etcd into line with Neutron's database: create what is missing,
update what has drifted and delete what Neutron no longer has. It is safe to
run beside a busy Neutron.
"""
_EPILOG = """\
examples:
  calico-resync --dry-run --format text   show what a full resync would change
  calico-resync                           repair everything
  calico-resync --network web             repair one network's subnets and ports
  calico-resync --port ID1,ID2 --include-sgs-for-ports
  calico-resync --check -o drift.json     for monitoring

exit codes:
  0  done; with --check, in sync
  1  failed, interrupted, or refused by the delete guard
  2  bad arguments or configuration
  3  with --check, etcd has drifted
"""


class Arguments(NamedTuple):
    """The parsed command line."""

    selection: Selection
    dry_run: bool
    check: bool
    allow_mass_delete: bool
    as_text: bool
    output: str | None
    config_sources: list[tuple[str, str]]  # (--config-file or --config-dir, path), in order
    for_oslo: list[str]


class _AddConfigSource(argparse.Action):
    def __call__(self, _: Any, namespace: Any, path: Any, flag: str | None = None) -> None:
        namespace.config_sources = [*namespace.config_sources, (flag, path)]


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib import metadata  # slow to import, and needed only here

        print(metadata.version("networking-calico"))  # noqa: T201
        parser.exit()


def parse(argv: Sequence[str] | None) -> Arguments:
    """Exits with code 2 on a bad argument."""
    parsed, for_oslo = _parser().parse_known_args(argv)
    for_oslo += ["--debug"] * parsed.debug
    if parsed.log_file:
        for_oslo.append(f"--log-file={parsed.log_file}")
    return Arguments(
        selection=Selection(
            networks=tuple(dict.fromkeys(parsed.network)),
            subnets=tuple(dict.fromkeys(parsed.subnet)),
            ports=tuple(dict.fromkeys(parsed.port)),
            security_groups=tuple(dict.fromkeys(parsed.security_group)),
            include_sgs_for_ports=parsed.include_sgs_for_ports,
        ),
        dry_run=parsed.dry_run or parsed.check,
        check=parsed.check,
        allow_mass_delete=parsed.allow_mass_delete,
        as_text=parsed.format == "text",
        output=parsed.output,
        config_sources=parsed.config_sources,
        for_oslo=for_oslo,
    )


def _values(text: str) -> list[str]:
    """Line breaks separate too, so that ``--port "$(cat ids)"`` works."""
    values = [value.strip() for line in text.strip().splitlines() for value in line.split(",")]
    if not values or not all(values):
        raise argparse.ArgumentTypeError(
            f"an empty value in {text!r}; for a full resync, give no scope flag at all"
        )
    return values


def _path(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=PROGRAM,
        usage="%(prog)s [options]",
        description=_DESCRIPTION,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")

    scope = parser.add_argument_group(
        "scope",
        "Without these, everything is resynced. Each flag is repeatable, and takes\n"
        "IDs or unique names, separated by commas.",
    )
    for flag, effect in {
        "--network": "that network's subnets and ports",
        "--subnet": "that subnet and the ports on it",
        "--port": "that port",
        "--security-group": "that group's NetworkPolicy",
    }.items():
        scope.add_argument(
            flag, metavar="ID", type=_values, action="extend", default=[], help=effect
        )
    scope.add_argument(
        "--include-sgs-for-ports", action="store_true", help="also the groups of the ports in scope"
    )

    safety = parser.add_argument_group("safety")
    for flag, effect in {
        "--dry-run": "write nothing, and report what would change",
        "--check": "like --dry-run, but exit 3 if anything would change",
        "--allow-mass-delete": "go on although the delete guard would refuse",
    }.items():
        safety.add_argument(flag, action="store_true", help=effect)

    output = parser.add_argument_group("output")
    output.add_argument("--format", choices=["json", "text"], default="json", help="default: json")
    output.add_argument(
        "-o", "--output", metavar="PATH", type=_path, help="write the result there, not to stdout"
    )
    output.add_argument("-d", "--debug", action="store_true", help="also log what is correct")
    output.add_argument("--log-file", metavar="PATH", type=_path, help="log there, not to stderr")

    config = parser.add_argument_group("configuration", "Repeatable; later files override earlier.")
    for flag, effect in {
        "--config-file": f"a file of Neutron's (default: {DEFAULT_CONFIG_FILE})",
        "--config-dir": "a folder of *.conf files",
    }.items():
        config.add_argument(
            flag,
            metavar="PATH",
            type=_path,
            action=_AddConfigSource,
            dest="config_sources",
            default=[],
            help=effect,
        )
    return parser
