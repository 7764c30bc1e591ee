"""The ``calico-neutron`` command. It writes nothing, except with ``forget --delete``."""

import argparse
import re
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from networking_calico.commands import console
from networking_calico.model import protocols
from networking_calico.util.errors import Error, InputError, StoppedError

PROGRAM = "calico-neutron"
EXIT_BAD_USAGE = 3
EXIT_CANT_TELL = 4

_WHAT = "a port's ID or name, a server's ID, a fixed or floating IP, or a MAC"

_STATUS_EXITS = """\
exit codes, as for Nagios:
  0  OK
  1  warning, such as a silent Felix or an etcd member that is down
  2  critical: no database, etcd or leader; stuck work; an unrepaired reset; a deaf Felix;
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
  4  can't tell: it depends on something that is not evaluated, or can't be read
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
    console.keep_eventlet_out()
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
    except Exception:
        if parsed.subcommand != "trace":
            raise
        # After a bug Python would exit with 1, which a script would take for a dropped packet.
        traceback.print_exc()
        return EXIT_CANT_TELL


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
        "--port", metavar="N", type=_port, help="the destination's port (default: any)"
    )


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
    "select": Subcommand("which VMs does a selector pick?", _SELECT_EXITS, _add_selector),
    "review": Subcommand("what could a tenant not make today?", _REVIEW_EXITS),
    "forget": Subcommand(
        "remove a retired host's or region's keys", _FORGET_EXITS, _add_forget_flags
    ),
}
