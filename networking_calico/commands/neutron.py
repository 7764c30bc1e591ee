"""The ``calico-neutron`` command. It writes nothing, except with ``forget --delete``."""

import argparse
import re
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from networking_calico.commands import console
from networking_calico.model import addresses, protocols
from networking_calico.util.errors import Error, InputError, StoppedError

PROGRAM = "calico-neutron"
EXIT_BAD_USAGE = 3
EXIT_CANT_TELL = 4

_WHAT = "a port's ID or name, a server's ID, a fixed or floating IP, or a MAC"

_STATUS_EXITS = """\
exit codes, as for Nagios:
  0  OK
  1  warning, such as a silent Felix or an etcd member that is down
  2  critical: no database, etcd, leader or Felix; stuck work; an unrepaired reset; a deaf Felix;
     an etcd that is not this database's; most VM ports failed; a setting that stops Felix
     or Neutron
  3  bad arguments or configuration
"""
_EXPLAIN_EXITS = """\
exit codes:
  0  all is well
  1  a link is broken, or can't be read
  2  nothing matches
  3  bad arguments or configuration
"""
_TRACE_EXITS = """\
exit codes:
  0  the packet passes
  1  it is dropped
  2  an end is unknown or ambiguous
  3  bad arguments or configuration
  4  it depends on the port, or on something that is not evaluated or can't be read
"""
_EXPOSED_EXITS = """\
exit codes:
  0  nothing is listed
  1  something is exposed, or may be; with --with, something would change
  2  the VM or the project is unknown or ambiguous
  3  bad arguments or configuration, or a file that is refused
  4  etcd or the database can't be read
"""
_SELECT_EXITS = """\
exit codes:
  0  it picks some
  1  etcd or the database can't be read
  2  it picks none
  3  bad arguments or configuration, or a selector that doesn't parse
"""
_REVIEW_EXITS = """\
exit codes:
  0  there are none
  1  there are some, or the database can't be read
  3  bad arguments or configuration
"""
_FORGET_EXITS = """\
exit codes:
  0  previewed, or deleted
  1  refused, because it is still in use; or failed
  2  etcd holds nothing of it
  3  bad arguments or configuration
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        self.exit(EXIT_BAD_USAGE, f"{PROGRAM}: error: {message}\n")


class Subcommand(NamedTuple):
    """How one is parsed. ``neutron_run.py``, which is slow to import, has what it does."""

    summary: str
    exit_codes: str
    add_arguments: Callable[[argparse.ArgumentParser], object] = lambda _parser: None
    formats: tuple[str, ...] = ("text", "json")
    exit_after_a_fault: int = 1


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    parsed = _parser().parse_args(argv)
    console.keep_unused_libraries_out()
    try:
        # Imported late so that --help is quick.
        from networking_calico.commands.neutron_run import run

        return run(parsed, console.ConfigSources(PROGRAM, parsed.config_sources, []))
    except (Error, KeyboardInterrupt) as fault:
        error = fault if isinstance(fault, Error) else StoppedError()
        console.write_error(PROGRAM, error)
        if isinstance(error, InputError):
            return EXIT_BAD_USAGE
        return _SUBCOMMANDS[parsed.subcommand].exit_after_a_fault
    except Exception as bug:  # noqa: BLE001 - Python would exit with 1, which may be an answer
        # A monitor shows only one line.
        if parsed.subcommand != "status":
            traceback.print_exc()
        place = traceback.extract_tb(bug.__traceback__)[-1]
        cause = f"{bug!r}, at {Path(place.filename).name}:{place.lineno}"
        console.write_error(PROGRAM, Error(f"a bug in networking-calico: {cause}"))
        return _SUBCOMMANDS[parsed.subcommand].exit_after_a_fault


def _what(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return text.strip()


def _protocol(text: str) -> int:
    if not (number := protocols.number_of(text)):
        raise argparse.ArgumentTypeError(
            f"{text!r} is neither a protocol's name, such as tcp, udp or icmp, nor 1 to 255"
        )
    return number


def _port(text: str) -> int:
    if not (re.fullmatch("[0-9]{1,5}", text) and 1 <= int(text) <= 65535):
        raise argparse.ArgumentTypeError(f"{text!r} is no port from 1 to 65535")
    return int(text)


def _prefix(text: str) -> addresses.Network:
    if not (prefix := addresses.parse_prefix(text.strip())):
        raise argparse.ArgumentTypeError(f"{text!r} is no address or prefix, such as 192.0.2.0/24")
    return prefix


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog=PROGRAM,
        description="Check Calico's Neutron driver, a port or a packet; or clear up in etcd.",
        allow_abbrev=False,
    )
    console.add_version(parser)
    subparsers = parser.add_subparsers(dest="subcommand", required=True)
    for name, each in _SUBCOMMANDS.items():
        own = subparsers.add_parser(
            name,
            help=each.summary,
            description=each.summary.capitalize().replace("vm", "VM"),
            epilog=each.exit_codes,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        own.add_argument("--format", choices=each.formats, default="text", help="default: text")
        console.add_output(own)
        console.add_config(own)
        each.add_arguments(own)
    return parser


def _add_what(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", metavar="WHAT", type=_what, help=_WHAT)


def _add_selector(parser: argparse.ArgumentParser) -> None:
    example = "as in a Calico policy, such as \"has(k) && role == 'db'\""
    parser.add_argument("selector", metavar="SELECTOR", type=_what, help=example)


def _add_trace_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="FROM", type=_what, help=f"{_WHAT}; or an outside address"
    )
    parser.add_argument("destination", metavar="TO", type=_what, help="the same")
    parser.add_argument(
        "--protocol",
        type=_protocol,
        default="tcp",
        help="a name or a number; icmp is a ping (default: tcp)",
    )
    parser.add_argument(
        "--port",
        metavar="N",
        type=_port,
        help="the destination's port (default: list the open ones)",
    )
    _add_with(parser)


def _add_exposed_arguments(parser: argparse.ArgumentParser) -> None:
    one_vm = f"only this VM, with other VMs as sources too: {_WHAT}"
    parser.add_argument("what", metavar="VM", type=_what, nargs="?", help=one_vm)
    parser.add_argument(
        "--from", dest="sources", metavar="CIDR", type=_prefix, help="only from these addresses"
    )
    parser.add_argument("--protocol", type=_protocol, help="only this one, by name or number")
    parser.add_argument("--port", metavar="N", type=_port, help="only this port")
    parser.add_argument("--project", type=_what, help="only this project's VMs, by ID or name")
    _add_with(parser)


def _add_with(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--with",
        dest="files",
        metavar="FILE",
        type=console.path,
        action="append",
        default=[],
        help="answer as if 'calicoctl apply -f FILE' had been run; nothing is written. Repeatable",
    )


def _add_problems(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--problems", action="store_true", help="show only checks that are not ok")


def _add_forget_flags(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("--host", metavar="NAME", type=_what, help="a host of this region")
    which.add_argument("--region", metavar="NAME", type=_what, help="a region's former name")
    which.add_argument("--no-region", action="store_true", help="the cloud before it had a region")
    parser.add_argument("--delete", action="store_true", help="without this, only preview")


_SUBCOMMANDS = {
    "status": Subcommand(
        "is it healthy now?",
        _STATUS_EXITS,
        _add_problems,
        formats=("text", "json", "prometheus"),
        exit_after_a_fault=EXIT_BAD_USAGE,  # To Nagios, that means that the state is unknown.
    ),
    "explain": Subcommand("why is this VM offline?", _EXPLAIN_EXITS, _add_what),
    "trace": Subcommand(
        "can this VM reach that one?",
        _TRACE_EXITS,
        _add_trace_arguments,
        exit_after_a_fault=EXIT_CANT_TELL,
    ),
    "exposed": Subcommand(
        "which VMs can the outside world reach?",
        _EXPOSED_EXITS,
        _add_exposed_arguments,
        exit_after_a_fault=EXIT_CANT_TELL,
    ),
    "select": Subcommand("which VMs does a selector pick?", _SELECT_EXITS, _add_selector),
    "review": Subcommand("what could a tenant not make today?", _REVIEW_EXITS),
    "forget": Subcommand(
        "remove a retired host's or region's keys", _FORGET_EXITS, _add_forget_flags
    ),
}
