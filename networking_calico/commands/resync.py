"""The ``calico-resync`` command line.

Our flags are parsed apart from oslo.config's, so that no config file or variable of the
environment can set a scope or switch off the delete guard.
"""

import argparse
from collections.abc import Sequence
from typing import NamedTuple

from networking_calico.commands import console
from networking_calico.commands.console import stop_on_signals
from networking_calico.resync.selection import Selection
from networking_calico.util.errors import Error, InputError, StoppedError

PROGRAM = "calico-resync"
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
  calico-resync --host compute7           repair a rebuilt host
  calico-resync --check -o drift.json     for monitoring

exit codes:
  0  done; with --check, in sync
  1  failed, interrupted, refused by the delete guard, or a wrong etcd or database
  2  bad arguments or configuration
  3  with --check, etcd has drifted
"""


class Arguments(NamedTuple):
    """The parsed command line."""

    selection: Selection
    dry_run: bool
    check: bool
    allow_mass_delete: bool
    take_over: bool
    as_text: bool
    output: str | None
    sources: console.ConfigSources


def parse(argv: Sequence[str] | None) -> Arguments:
    """Exits with code 2 on a bad argument."""
    parser = _parser()
    parsed, for_oslo = console.parse_with_logging(parser, argv)
    arguments = Arguments(
        selection=Selection(
            networks=tuple(dict.fromkeys(parsed.network)),
            subnets=tuple(dict.fromkeys(parsed.subnet)),
            ports=tuple(dict.fromkeys(parsed.port)),
            security_groups=tuple(dict.fromkeys(parsed.security_group)),
            include_sgs_for_ports=parsed.include_sgs_for_ports,
            hosts=tuple(dict.fromkeys(parsed.host)),
            servers=tuple(dict.fromkeys(parsed.server)),
            projects=tuple(dict.fromkeys(parsed.project)),
        ),
        dry_run=parsed.dry_run or parsed.check,
        check=parsed.check,
        allow_mass_delete=parsed.allow_mass_delete,
        take_over=parsed.take_over,
        as_text=parsed.format == "text",
        output=parsed.output,
        sources=console.ConfigSources(PROGRAM, parsed.config_sources, for_oslo),
    )
    if arguments.take_over and not arguments.selection.everything:
        parser.error("--take-over needs a full resync: give no scope flag")
    return arguments


def _values(text: str) -> list[str]:
    """Line breaks separate too, so that ``--port "$(cat ids)"`` works."""
    values = [value.strip() for line in text.strip().splitlines() for value in line.split(",")]
    if not values or not all(values):
        raise argparse.ArgumentTypeError(
            f"an empty value in {text!r}; for a full resync, give no scope flag at all"
        )
    return values


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=PROGRAM,
        usage="%(prog)s [options]",
        description=_DESCRIPTION,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    console.add_version(parser)

    scope = parser.add_argument_group(
        "scope",
        "Without these, everything is resynced. Each flag is repeatable, and takes\n"
        "IDs separated by commas. The first four also take unique names.",
    )
    for flag, effect in {
        "--network": "that network's subnets and ports",
        "--subnet": "that subnet and the ports on it",
        "--port": "that port",
        "--security-group": "that group's NetworkPolicy",
        "--host": "the ports that are on that host or moving there, and its stale keys",
        "--server": "that server's ports",
        "--project": "that project's ports, subnets and groups, with its present name",
    }.items():
        scope.add_argument(
            flag,
            metavar="NAME" if flag == "--host" else "ID",
            type=_values,
            action="extend",
            default=[],
            help=effect,
        )
    scope.add_argument(
        "--include-sgs-for-ports", action="store_true", help="also the groups of the ports in scope"
    )

    safety = parser.add_argument_group("safety")
    for flag, effect in {
        "--dry-run": "write nothing, and report what would change",
        "--check": "like --dry-run, but exit 3 if anything would change",
        "--allow-mass-delete": "go on although the delete guard would refuse",
        "--take-over": "claim an etcd that another database has taken up, unless that is alive",
    }.items():
        safety.add_argument(flag, action="store_true", help=effect)

    output = parser.add_argument_group("output")
    output.add_argument("--format", choices=["json", "text"], default="json", help="default: json")
    console.add_output(output)
    console.add_logging(output, debug="also log what is correct")

    console.add_config(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    parsed = parse(argv)
    console.keep_unused_libraries_out()
    try:
        with stop_on_signals() as stop:
            # Imported late so that --help is quick, and Ctrl-C during start-up is handled.
            from networking_calico.commands.resync_run import run

            return run(parsed, stop)
    except KeyboardInterrupt:
        return _fail(StoppedError())
    except Error as error:
        return _fail(error)


def _fail(error: Error) -> int:
    console.write_error(PROGRAM, error)
    return EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILED
