"""The ``calico-dhcp-agent`` command."""

import argparse
import os
import signal
import threading
from collections.abc import Sequence

from networking_calico.commands import console
from networking_calico.util.errors import Error, InputError

PROGRAM = "calico-dhcp-agent"
EXIT_OK, EXIT_FAILED, EXIT_BAD_INPUT = range(3)

_DESCRIPTION = """\
Serve DHCP, router advertisements and DNS to this host's VMs, from what Calico's
etcd says of them. It runs as root, and its dnsmasqs go on serving when it stops.
"""
_EPILOG = """\
exit codes:
  0  stopped by a signal, or cleaned up
  1  failed
  2  bad arguments or configuration
"""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    parsed, for_oslo = console.parse_with_logging(_parser(), argv)
    console.keep_unused_libraries_out()
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    try:
        if os.geteuid():
            raise InputError("it must run as root, to start dnsmasq and to put addresses on taps")
        _run(console.ConfigSources(PROGRAM, parsed.config_sources, for_oslo), parsed.clean_up, stop)
    except Error as error:
        console.write_error(PROGRAM, error)
        return EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILED
    return EXIT_OK


def _run(sources: console.ConfigSources, only_clean_up: bool, stop: threading.Event) -> None:
    # Imported late so that --help is quick, and eventlet stays out.
    from networking_calico.commands import configuration
    from networking_calico.config.settings import load_settings
    from networking_calico.dhcp.agent import Agent, clean_up, own_folder
    from networking_calico.dhcp.settings import load_agent_settings

    conf = configuration.load_conf(sources)
    configuration.set_up_logging(conf, sources)
    own = load_agent_settings(conf)
    with own_folder(own) as folder:
        if only_clean_up:
            clean_up(folder)
        else:
            Agent(load_settings(conf), own, folder).run(stop)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=PROGRAM,
        description=_DESCRIPTION,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    console.add_version(parser)
    parser.add_argument(
        "--clean-up",
        action="store_true",
        help="end the dnsmasqs of a stopped agent, take its addresses off the taps, and exit",
    )
    console.add_logging(parser, debug="log in detail")
    console.add_config(parser)
    return parser
