"""Answer one question as the command line asks."""

import argparse
import contextlib
import json
import logging
import sys

from oslo_config import cfg

from networking_calico.commands import configuration, output
from networking_calico.commands.flags import ConfigSources
from networking_calico.config import load_settings
from networking_calico.errors import Error
from networking_calico.etcd.client import Client
from networking_calico.etcd.store import Store
from networking_calico.etcd.tls import tls_context
from networking_calico.explain import views as explain_views
from networking_calico.explain.chain import Explainer
from networking_calico.explain.search import find_ports
from networking_calico.health import probe
from networking_calico.health import views as health_views
from networking_calico.resync import assembly
from networking_calico.review import views as review_views
from networking_calico.review.findings import review
from networking_calico.sources.database import Database
from networking_calico.sources.engine import engine_from
from networking_calico.sources.keystone import keystone_from
from networking_calico.sources.projects import ProjectDirectory

_EXIT_WELL, _EXIT_BROKEN, _EXIT_NO_MATCH = range(3)


def run(parsed: argparse.Namespace, sources: ConfigSources) -> int:
    if parsed.output:
        output.check_writable(parsed.output)
    # The answer says all that a log would, and a check each minute must not fill Neutron's.
    logging.getLogger().addHandler(logging.NullHandler())
    with contextlib.redirect_stdout(sys.stderr):
        conf = configuration.load_conf(sources)
        if parsed.question == "status":
            text, code = _status(conf, parsed.format)
        elif parsed.question == "review":
            text, code = _review(conf, parsed.format)
        else:
            text, code = _explain(conf, parsed.what, parsed.format)
    output.deliver(text, parsed.output, sys.stdout)
    return code


def _status(conf: cfg.ConfigOpts, form: str) -> tuple[str, int]:
    settings = load_settings(conf)
    tls_context(settings.etcd)
    engine = engine_from(conf, timeout=probe.DEADLINE_SECONDS)
    health = probe.examine(settings, Database(lambda: engine))
    if form == "prometheus":
        return health_views.as_prometheus(health), health.level
    text = (
        health_views.as_text(health) if form == "text" else _as_json(health_views.as_json(health))
    )
    return text, health.level


def _explain(conf: cfg.ConfigOpts, what: str, form: str) -> tuple[str, int]:
    settings, engine = load_settings(conf), engine_from(conf)
    database, store = Database(lambda: engine), Store(Client(settings.etcd))
    projects = ProjectDirectory(keystone_from(conf), assembly.KEYSTONE_WAIT_SECONDS)
    reconciler = assembly.assemble(settings, database, store, projects, inside_neutron=False)

    port_ids = find_ports(what, database, store, settings.keyspace)
    if len(port_ids) > explain_views.MOST_PORTS:
        raise Error(f"{len(port_ids)} ports match {what!r}; give an ID, such as {port_ids[0]}")
    chains = Explainer(reconciler, database).explain(port_ids)
    if form == "text":
        text = explain_views.as_text(what, chains)
    else:
        text = _as_json(explain_views.as_json(what, chains))
    if not chains:
        return text, _EXIT_NO_MATCH
    return text, _EXIT_BROKEN if any(chain.first_broken for chain in chains) else _EXIT_WELL


def _review(conf: cfg.ConfigOpts, form: str) -> tuple[str, int]:
    settings, engine = load_settings(conf), engine_from(conf)
    found = review(Database(lambda: engine), settings)
    text = review_views.as_text(found) if form == "text" else _as_json(review_views.as_json(found))
    return text, _EXIT_BROKEN if found else _EXIT_WELL


def _as_json(document: object) -> str:
    return json.dumps(document, indent=2) + "\n"
