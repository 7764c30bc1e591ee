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

from networking_calico.errors import Error, InputError, StoppedError
from networking_calico.etcd.client import Client
from networking_calico.etcd.store import Store
from networking_calico.model.text import printable
from networking_calico.resync import assembly, report
from networking_calico.resync.cli import configuration, output, signals
from networking_calico.resync.cli.arguments import EXIT_DRIFT, EXIT_FAILED, EXIT_OK, Arguments
from networking_calico.resync.cli.progress import ProgressJournal
from networking_calico.resync.locator import Locator
from networking_calico.resync.result import Result
from networking_calico.sources.database import Database
from networking_calico.sources.engine import engine_from
from networking_calico.sources.keystone import keystone_from
from networking_calico.sources.projects import ProjectDirectory

LOG = logging.getLogger(__name__)


def run(arguments: Arguments, stop: threading.Event) -> int:
    stdout = sys.stdout
    to_terminal = not arguments.output and stdout.isatty()
    if arguments.output:
        output.check_writable(arguments.output)

    # Stdout is for the result alone, whatever a library or a logging config would send there.
    with contextlib.redirect_stdout(sys.stderr):
        conf = configuration.load_conf(arguments)
        configuration.set_up_logging(conf)
        if arguments.as_text and to_terminal and sys.stderr.isatty() and not conf.debug:
            # The report is about to say all that the log would.
            for handler in configuration.stderr_handlers():
                handler.setLevel(logging.ERROR)
        result = _resync(conf, arguments, stop)
        signals.end_grace_time()

    if arguments.as_text:
        text = report.as_text(result, colour=to_terminal and not os.environ.get("NO_COLOR"))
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


def _resync(conf: cfg.ConfigOpts, arguments: Arguments, stop: threading.Event) -> Result:
    settings = configuration.settings_from(conf, arguments)
    engine = engine_from(conf)
    database = Database(lambda: engine)
    store = Store(Client(settings.etcd, assembly.ETCD_PATIENCE_SECONDS, stop))
    projects = ProjectDirectory(keystone_from(conf), assembly.KEYSTONE_PATIENCE_SECONDS)
    journal = ProgressJournal()
    reconciler = assembly.assemble(
        settings, database, store, projects, journal, inside_neutron=False
    )

    # A pass makes millions of objects and no cycles, and the process ends with it.
    gc.disable()
    result = Result(arguments.selection, dry_run=arguments.dry_run)
    try:
        with journal.shown_on(sys.stderr):
            scope = Locator(database, store, settings.keyspace).locate(result)
            for warning in result.warnings:
                journal.warning(warning)
            if arguments.dry_run:
                return reconciler.preview(scope, result, stop.wait)
            return reconciler.run(scope, result)
    except InputError:
        raise
    except Error as error:
        result.error = error
    except KeyboardInterrupt:
        result.error = StoppedError()
    except Exception as error:
        LOG.exception("Resync met a bug")
        result.error = Error(f"a bug in networking-calico: {error!r}; the log has the details")
    result.finish()
    return result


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
