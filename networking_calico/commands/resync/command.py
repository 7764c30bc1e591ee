"""Run one resync as the command line asks."""

import contextlib
import dataclasses
import gc
import json
import logging
import os
import sys
import threading

from oslo_config import cfg
from oslo_log import log

from networking_calico.commands import configuration, output, signals
from networking_calico.commands.resync import second_core
from networking_calico.commands.resync.arguments import EXIT_DRIFT, EXIT_FAILED, EXIT_OK, Arguments
from networking_calico.commands.resync.progress import ProgressLine
from networking_calico.commands.resync.repairs import Repair
from networking_calico.config import Settings, load_settings
from networking_calico.etcd.client import Client
from networking_calico.etcd.store import Store
from networking_calico.model.text import printable
from networking_calico.resync import assembly, guard
from networking_calico.resync.report import Report, Request
from networking_calico.resync.run import Resync
from networking_calico.resync.text import as_text
from networking_calico.sources.database import Database
from networking_calico.sources.engine import engine_from
from networking_calico.sources.keystone import keystone_from
from networking_calico.sources.projects import ProjectDirectory

LOG = log.getLogger(__name__)

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def run(arguments: Arguments, stop: threading.Event) -> int:
    stdout = sys.stdout
    to_terminal = not arguments.output and stdout.isatty()
    if arguments.output:
        output.check_writable(arguments.output)

    # Stdout is for the result alone, whatever a library or a logging config would send there.
    with contextlib.redirect_stdout(sys.stderr):
        conf = configuration.load_conf(arguments.sources)
        configuration.set_up_logging(conf, arguments.sources)
        if arguments.as_text and to_terminal and sys.stderr.isatty() and not conf.debug:
            # The report is about to say all that the log would.
            for handler in configuration.stderr_handlers():
                handler.setLevel(logging.ERROR)
        result = _resync(conf, arguments, stop)
        signals.end_grace_time()

    if arguments.as_text:
        text = as_text(result, colour=to_terminal and not os.environ.get("NO_COLOR"))
    else:
        text = json.dumps(result.as_json(), indent=2) + "\n"
    output.deliver(text, arguments.output, stdout)

    if result.error:
        if not configuration.stderr_handlers():
            LOG.error("Resync failed: %s", printable(str(result.error)))
        if not (arguments.as_text and to_terminal):
            output.write_error(arguments.sources.program, result.error)
        return EXIT_FAILED
    return EXIT_DRIFT if arguments.check and result.changes else EXIT_OK


def _resync(conf: cfg.ConfigOpts, arguments: Arguments, stop: threading.Event) -> Report:
    settings = settings_from(conf, arguments)
    engine = engine_from(conf)
    database = Database(lambda: engine)
    client = Client(settings.etcd, assembly.ETCD_RETRY_SECONDS, stop)
    store = Store(client)
    projects = ProjectDirectory(keystone_from(conf), assembly.KEYSTONE_WAIT_SECONDS)
    reconciler = assembly.assemble(settings, database, store, projects, inside_neutron=False)
    progress = ProgressLine()
    resync = Resync(reconciler, database, settings.max_delete_percent, stop, progress.note)

    # A resync makes millions of short-lived objects and hardly a cycle.
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    request = Request(arguments.selection, arguments.dry_run, arguments.as_text)
    begun = repair = None
    with contextlib.ExitStack() as child:
        if request.selection.everything:
            begun = child.enter_context(second_core.reading_etcd(client, settings.keyspace))
        with progress.shown_on(sys.stderr):
            if request.selection.everything and not request.dry_run:
                repair = Repair(database, store, settings.keyspace)
            if repair and repair.is_of_a_reset:
                # The reset may have come after that read began.
                child.close()
                begun = None
            report = resync.run(request, begun)
    if repair:
        repair.record(report)
    return report


def settings_from(conf: cfg.ConfigOpts, arguments: Arguments) -> Settings:
    """The files' settings, with what the flags override."""
    settings = load_settings(conf)
    if arguments.allow_mass_delete:
        return dataclasses.replace(settings, max_delete_percent=guard.OFF)
    return settings
