"""Run one resync as the command line asks."""

import contextlib
import gc
import json
import logging
import os
import sys
import threading
from typing import TextIO

from oslo_config import cfg
from oslo_log import log

from networking_calico.errors import Error, InputError
from networking_calico.etcd.client import Client
from networking_calico.etcd.store import Store
from networking_calico.model.text import printable
from networking_calico.resets.marker import Marker
from networking_calico.resync import assembly
from networking_calico.resync.cli import configuration, output, repairs, signals
from networking_calico.resync.cli.arguments import EXIT_DRIFT, EXIT_FAILED, EXIT_OK, Arguments
from networking_calico.resync.cli.progress import ProgressLine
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
        conf = configuration.load_conf(arguments)
        configuration.set_up_logging(conf, arguments)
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
    _deliver(text, arguments.output, stdout)

    if result.error:
        if not configuration.stderr_handlers():
            LOG.error("Resync failed: %s", printable(str(result.error)))
        if not (arguments.as_text and to_terminal):
            output.write_error(result.error)
        return EXIT_FAILED
    return EXIT_DRIFT if arguments.check and result.changes else EXIT_OK


def _resync(conf: cfg.ConfigOpts, arguments: Arguments, stop: threading.Event) -> Report:
    settings = configuration.settings_from(conf, arguments)
    engine = engine_from(conf)
    database = Database(lambda: engine)
    store = Store(Client(settings.etcd, assembly.ETCD_RETRY_SECONDS, stop))
    projects = ProjectDirectory(keystone_from(conf), assembly.KEYSTONE_WAIT_SECONDS)
    reconciler = assembly.assemble(settings, database, store, projects, inside_neutron=False)
    progress = ProgressLine()
    resync = Resync(reconciler, database, settings.max_delete_percent, stop, progress.note)

    # A resync makes millions of short-lived objects and hardly a cycle.
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    request = Request(arguments.selection, arguments.dry_run, arguments.as_text)
    marker = Marker(database, store, settings.keyspace)
    with progress.shown_on(sys.stderr):
        is_full_repair = request.selection.everything and not request.dry_run
        note_repaired = repairs.prepare(engine, marker) if is_full_repair else None
        report = resync.run(request)
    if note_repaired and not report.error:
        note_repaired()
    return report


def _deliver(text: str, path: str | None, stdout: TextIO) -> None:
    if path:
        try:
            output.write(path, text)
        except InputError as error:
            # The work is done, so its result must not be lost.
            _deliver(text, None, stdout)
            raise Error(str(error)) from None
        return
    try:
        stdout.write(text.encode(stdout.encoding, "backslashreplace").decode(stdout.encoding))
        stdout.flush()
    except OSError as error:
        # Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stdout.fileno())
        # A broken pipe only means that a reader such as head has had enough.
        if not isinstance(error, BrokenPipeError):
            raise Error(f"can't write the result to stdout: {error.strerror}") from None
