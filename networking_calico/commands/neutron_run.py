"""Answer one question as the command line asks."""

import argparse
import contextlib
import json
import logging
import sys
import threading

from oslo_config import cfg

from networking_calico import wiring
from networking_calico.commands import configuration, console
from networking_calico.commands.console import ConfigSources
from networking_calico.commands.neutron import EXIT_CANT_TELL
from networking_calico.config.settings import bad_options, check_region
from networking_calico.etcd.transport import tls_context
from networking_calico.health import output
from networking_calico.health.config import review_files
from networking_calico.health.run import DEADLINE_SECONDS, examine
from networking_calico.inspect import explain, forget, listings, trace_output
from networking_calico.inspect.explain import Explainer
from networking_calico.inspect.listings import review, select
from networking_calico.inspect.lookup import NoSingleEndError, find_ports
from networking_calico.inspect.trace import Question, Tracer
from networking_calico.mirror.object_type import Backends
from networking_calico.model.keys import Keyspace
from networking_calico.pairing.commands import CommandGate
from networking_calico.policy.evaluate import PacketVerdict
from networking_calico.policy.rules import WITH_PORTS
from networking_calico.policy.selectors import Selector
from networking_calico.util.errors import Error, InputError
from networking_calico.util.text import printable
from networking_calico.wiring import Wiring

_EXIT_WELL, _EXIT_BROKEN, _EXIT_NO_MATCH = range(3)
_EXITS_OF_TRACE = {
    PacketVerdict.PASSES: 0,
    PacketVerdict.DROPPED: 1,
    PacketVerdict.UNKNOWN: EXIT_CANT_TELL,
}


def run(parsed: argparse.Namespace, sources: ConfigSources) -> int:
    if parsed.output:
        console.check_writable(parsed.output)
    # The answer says all that a log would, and a check each minute must not fill Neutron's.
    logging.getLogger().addHandler(logging.NullHandler())
    with contextlib.redirect_stdout(sys.stderr):
        conf = configuration.load_conf(sources)
        answers = {
            "explain": _explain,
            "trace": _trace,
            "select": _select,
            "review": _review,
            "forget": _forget,
        }
        if parsed.question == "status":
            text, code = _status(conf, parsed)
        else:
            text, code = answers[parsed.question](Wiring(conf, inside_neutron=False), parsed)
    console.deliver(text, parsed.output, sys.stdout)
    return code


def _status(conf: cfg.ConfigOpts, parsed: argparse.Namespace) -> tuple[str, int]:
    files = review_files(conf)
    try:
        wired = Wiring(conf, inside_neutron=False)
        tls_context(wired.settings.etcd)  # A bad file is bad usage, not a member that is down.
        database = wired.database(DEADLINE_SECONDS)
    except InputError as error:
        # No check can run, so name all that is wrong in the files, and not only the first.
        faults = [str(error), *bad_options(conf), *(each.text for each in files.problems)]
        raise InputError(". Also: ".join(dict.fromkeys(faults))) from None
    health = examine(wired.settings, database, files)
    if parsed.format == "json":
        return _as_json(output.as_json(health)), health.level
    as_text = output.as_text if parsed.format == "text" else output.as_prometheus
    return as_text(health), health.level


def _explain(wired: Wiring, parsed: argparse.Namespace) -> tuple[str, int]:
    what, (backends, gate) = parsed.what, _gated(wired, only_reads=True)
    port_ids = find_ports(what, backends.database, backends.store, backends.keyspace)
    if len(port_ids) > explain.MOST_PORTS:
        raise Error(f"{len(port_ids)} ports match {what!r}; give an ID, such as {port_ids[0]}")
    chains = Explainer(backends, gate.warning).explain(port_ids)
    if parsed.format == "json":
        text = _as_json(explain.as_json(what, chains))
    else:
        text = explain.as_text(what, chains)
    if not chains:
        return text, _EXIT_NO_MATCH
    return text, _EXIT_BROKEN if any(chain.first_broken for chain in chains) else _EXIT_WELL


def _trace(wired: Wiring, parsed: argparse.Namespace) -> tuple[str, int]:
    if parsed.port and parsed.protocol not in WITH_PORTS:
        raise InputError("--port needs the protocol tcp, udp or sctp")
    backends, gate = _gated(wired, only_reads=True)
    question = Question(parsed.source, parsed.destination, parsed.protocol, parsed.port)
    try:
        trace = Tracer(backends, gate.warning).trace(question)
    except NoSingleEndError as error:
        if parsed.format == "json":
            return _as_json(trace_output.refusal_as_json(error)), _EXIT_NO_MATCH
        return trace_output.refusal_as_text(error), _EXIT_NO_MATCH
    if parsed.format == "json":
        return _as_json(trace_output.as_json(trace)), _EXITS_OF_TRACE[trace.verdict]
    return trace_output.as_text(trace), _EXITS_OF_TRACE[trace.verdict]


def _select(wired: Wiring, parsed: argparse.Namespace) -> tuple[str, int]:
    selector = Selector(parsed.selector)
    backends, _ = _gated(wired, only_reads=True)
    found = select(selector, backends.store, backends.keyspace)
    code = _EXIT_WELL if found else _EXIT_NO_MATCH
    if parsed.format == "json":
        return _as_json(listings.selection_as_json(selector.text, found)), code
    return listings.selection_as_text(found), code


def _review(wired: Wiring, parsed: argparse.Namespace) -> tuple[str, int]:
    found = review(wired.database(wiring.FOR_RESYNC.database), wired.settings)
    code = _EXIT_BROKEN if found else _EXIT_WELL
    if parsed.format == "json":
        return _as_json(listings.review_as_json(found)), code
    return listings.review_as_text(found), code


def _forget(wired: Wiring, parsed: argparse.Namespace) -> tuple[str, int]:
    if parsed.region:
        check_region(parsed.region, "--region")
    backends, gate = _gated(wired, only_reads=not parsed.delete)
    if parsed.host:
        keys = forget.keys_of_host(backends, parsed.host)
    else:
        keys = forget.keys_of_region(backends, Keyspace(parsed.region))
    # A database that is older, or not this etcd's, can't tell what is still in use.
    if gate.warning:
        raise Error(f"{gate.warning}. Mend that first: see 'calico-neutron status'")
    if parsed.delete:
        forget.delete(backends.store, keys)

    code = _EXIT_WELL if keys else _EXIT_NO_MATCH
    if parsed.format == "json":
        return _as_json({"deleted": parsed.delete, "keys": list(keys)}), code
    if not keys:
        return "etcd holds nothing of it. Letter case and a host's domain count.\n", code
    verb = "deleted" if parsed.delete else "would delete"
    lines = [f"{verb} {printable(key)}" for key in keys]
    ending = "are gone" if parsed.delete else "would go, and nothing was written: add --delete"
    return "\n".join([*lines, "", f"These {len(keys)} keys {ending}.\n"]), code


def _gated(wired: Wiring, *, only_reads: bool) -> tuple[Backends, CommandGate]:
    """Asks for the permit at once, so a refusal comes before anything else is read."""
    backends, _, gate = wired.command_work(threading.Event(), only_reads=only_reads)
    gate.permit()
    return backends, gate


def _as_json(document: object) -> str:
    return json.dumps(document, indent=2) + "\n"
