"""Answer one question as the command line asks."""

import argparse
import contextlib
import functools
import json
import logging
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from oslo_config import cfg

from networking_calico import wiring
from networking_calico.commands import configuration, console
from networking_calico.commands.console import ConfigSources
from networking_calico.commands.neutron import EXIT_CANT_TELL
from networking_calico.config.settings import BadOptionsError, check_region
from networking_calico.etcd.transport import tls_context
from networking_calico.health import output
from networking_calico.health.checks import examine
from networking_calico.health.config import review_files
from networking_calico.health.facts import DEADLINE_SECONDS
from networking_calico.inspect import explain, exposed_output, forget, listings, trace_output
from networking_calico.inspect.explain import Explainer
from networking_calico.inspect.exposed import Survey, find_exposures
from networking_calico.inspect.listings import review, select
from networking_calico.inspect.lookup import NoSingleEndError, find_ports
from networking_calico.inspect.trace import Question, Tracer
from networking_calico.mirror.object_type import Backends
from networking_calico.model.keys import Keyspace
from networking_calico.pairing.commands import CommandGate
from networking_calico.policy.applying import MOST_BYTES, Applied, parse_file
from networking_calico.policy.evaluate import PacketVerdict
from networking_calico.policy.rules import WITH_PORTS
from networking_calico.policy.selectors import Selector
from networking_calico.util.errors import Error, InputError
from networking_calico.wiring import Wiring

_FORMATS = ("text", "json", "prometheus")
_EXIT_WELL, _EXIT_BROKEN, _EXIT_NO_MATCH = range(3)
_EXITS_OF_TRACE = {
    PacketVerdict.PASSES: 0,
    PacketVerdict.DROPPED: 1,
    PacketVerdict.UNKNOWN: EXIT_CANT_TELL,
}


class Answer(NamedTuple):
    exit_code: int
    formats: Sequence[Callable[..., Any]]  # in the order of _FORMATS
    found: tuple[object, ...]  # their arguments


def run(parsed: argparse.Namespace, sources: ConfigSources) -> int:
    if parsed.output:
        console.check_writable(parsed.output)
    # The answer says all that a log would, and a check each minute must not fill Neutron's.
    logging.getLogger().addHandler(logging.NullHandler())
    with contextlib.redirect_stdout(sys.stderr):
        answer = _ANSWERERS[parsed.subcommand](configuration.load_conf(sources), parsed)
        made = answer.formats[_FORMATS.index(parsed.format)](*answer.found)
    text = json.dumps(made, indent=2) + "\n" if isinstance(made, dict) else made
    console.deliver(text, parsed.output, sys.stdout)
    return answer.exit_code


def _status(conf: cfg.ConfigOpts, parsed: argparse.Namespace) -> Answer:
    if parsed.problems and parsed.format == "prometheus":
        raise InputError("--problems is for text and JSON: alerts need every check's metric")
    files = review_files(conf)
    try:
        wired = Wiring(conf, inside_neutron=False)
        tls_context(wired.settings.etcd)  # A bad file is bad usage, not a member that is down.
        database = wired.database(DEADLINE_SECONDS)
    except InputError as error:
        # No check can run, so name all that is wrong in the files, and not only the first.
        faults = error.faults if isinstance(error, BadOptionsError) else [str(error)]
        every = dict.fromkeys([*faults, *(each.text for each in files.problems)])
        raise InputError(". Also: ".join(every)) from None
    health = examine(wired.settings, database, files)
    formats = (output.as_text, output.as_json, output.as_prometheus)
    return Answer(health.level, formats, (health.only_problems() if parsed.problems else health,))


def _explain(conf: cfg.ConfigOpts, parsed: argparse.Namespace) -> Answer:
    what, (backends, gate) = parsed.what, _gated(conf, only_reads=True)
    port_ids = find_ports(what, backends.database, backends.store, backends.keyspace)
    if len(port_ids) > explain.MOST_PORTS:
        raise Error(f"{len(port_ids)} ports match {what!r}; give an ID, such as {port_ids[0]}")
    chains = Explainer(backends, gate.warning).explain(port_ids)
    code = _EXIT_BROKEN if any(chain.first_broken for chain in chains) else _EXIT_WELL
    formats = (explain.as_text, explain.as_json)
    return Answer(code if chains else _EXIT_NO_MATCH, formats, (what, chains))


def _trace(conf: cfg.ConfigOpts, parsed: argparse.Namespace) -> Answer:
    question = Question(
        parsed.source, parsed.destination, *_traffic(parsed), _applied(parsed.files)
    )
    backends, gate = _gated(conf, only_reads=True)
    try:
        trace = Tracer(backends, gate.warning).trace(question)
    except NoSingleEndError as error:
        refusals = (trace_output.refusal_as_text, trace_output.refusal_as_json)
        return Answer(_EXIT_NO_MATCH, refusals, (error,))
    formats = (trace_output.as_text, trace_output.as_json)
    return Answer(_EXITS_OF_TRACE[trace.verdict], formats, (trace,))


def _exposed(conf: cfg.ConfigOpts, parsed: argparse.Namespace) -> Answer:
    narrowing = (parsed.what, parsed.sources, *_traffic(parsed), parsed.project)
    survey = Survey(*narrowing, _applied(parsed.files))
    backends, gate = _gated(conf, only_reads=True)
    try:
        with console.seldom_collecting():
            exposures = find_exposures(backends, survey, gate.warning)
    except NoSingleEndError as error:
        refusals = (exposed_output.refusal_as_text, exposed_output.refusal_as_json)
        return Answer(_EXIT_NO_MATCH, refusals, (error,))
    code = _EXIT_BROKEN if exposures.found or exposures.cut_off else _EXIT_WELL
    return Answer(code, (exposed_output.as_text, exposed_output.as_json), (exposures,))


def _traffic(parsed: argparse.Namespace) -> tuple[Any, int | None]:
    if parsed.port and parsed.protocol not in (None, *WITH_PORTS):
        raise InputError("--port needs the protocol tcp, udp or sctp")
    return parsed.protocol, parsed.port


def _applied(paths: Sequence[str]) -> Applied | None:
    every = Applied({}, [])
    for path in paths:
        try:
            with sys.stdin.buffer if path == "-" else Path(path).open("rb") as file:
                documents, notes = parse_file(file.read(MOST_BYTES + 1))
        except OSError as error:
            raise InputError(f"can't read {path}: {error.strerror}") from None
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        for key, document in documents.items():
            every.add(key, document)
        every.notes.extend(notes)
    return every if paths else None


def _select(conf: cfg.ConfigOpts, parsed: argparse.Namespace) -> Answer:
    selector = Selector(parsed.selector)
    backends, _ = _gated(conf, only_reads=True)
    found = select(selector, backends.store, backends.keyspace)
    as_json = functools.partial(listings.selection_as_json, selector.text)
    formats = (listings.selection_as_text, as_json)
    return Answer(_EXIT_WELL if found else _EXIT_NO_MATCH, formats, (found,))


def _review(conf: cfg.ConfigOpts, _parsed: argparse.Namespace) -> Answer:
    wired = Wiring(conf, inside_neutron=False)
    found = review(wired.database(wiring.FOR_RESYNC.database), wired.settings)
    formats = (listings.review_as_text, listings.review_as_json)
    return Answer(_EXIT_BROKEN if found else _EXIT_WELL, formats, (found,))


def _forget(conf: cfg.ConfigOpts, parsed: argparse.Namespace) -> Answer:
    if parsed.region:
        check_region(parsed.region, "--region")
    backends, gate = _gated(conf, only_reads=not parsed.delete)
    if parsed.host:
        keys = forget.keys_of_host(backends, parsed.host)
    else:
        keys = forget.keys_of_region(backends, Keyspace(parsed.region))
    # A database that is older, or not this etcd's, can't tell what is still in use.
    if gate.warning:
        raise Error(f"{gate.warning}. Mend that first: see 'calico-neutron status'")
    if parsed.delete:
        forget.delete(backends.store, keys)
        if not parsed.host:
            forget.delete_rows_of_region(backends.database, Keyspace(parsed.region))
    formats = (forget.as_text, forget.as_json)
    return Answer(_EXIT_WELL if keys else _EXIT_NO_MATCH, formats, (keys, parsed.delete))


_ANSWERERS = {
    "status": _status,
    "explain": _explain,
    "trace": _trace,
    "exposed": _exposed,
    "select": _select,
    "review": _review,
    "forget": _forget,
}


def _gated(conf: cfg.ConfigOpts, *, only_reads: bool) -> tuple[Backends, CommandGate]:
    """Asks for the permit at once, so a refusal comes before anything else is read."""
    wired = Wiring(conf, inside_neutron=False)
    backends, _, gate = wired.command_work(threading.Event(), only_reads=only_reads)
    gate.permit()
    return backends, gate
