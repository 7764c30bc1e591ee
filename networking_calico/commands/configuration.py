"""Load Neutron's config files and set up logging, without Neutron."""

import contextlib
import importlib.util
import io
import logging
import re
import sys
from pathlib import Path

from oslo_config import cfg
from oslo_log import log
from oslo_log.handlers import ColorHandler

from networking_calico.commands.console import DEFAULT_CONFIG_FILE, ConfigSources
from networking_calico.config import files
from networking_calico.config.options import neutron_options
from networking_calico.config.settings import read_option
from networking_calico.util.errors import InputError

LOG = log.getLogger(__name__)

_LOG_FLAGS = ("--debug", "--log-file")


def load_conf(given: ConfigSources) -> cfg.ConfigOpts:
    """With no file or folder given, load what Neutron's services load."""
    try:
        conf = _parse(given)
        # oslo.config takes a folder that it can't list for an empty one.
        for folder in conf.config_dirs:
            list(Path(folder).expanduser().iterdir())
        if files.is_our_core_plugin(read_option(conf, "DEFAULT", "core_plugin")):
            files.keep_extension_drivers(conf)
    except OSError as error:
        raise InputError(f"can't read {error.filename}: {error.strerror}") from None
    return conf


def _parse(given: ConfigSources) -> cfg.ConfigOpts:
    sources = given.paths or files.read_by_the_services(Path("/"))
    names_a_file = any(flag == files.FILE for flag, _ in sources)
    uses_default = not names_a_file and Path(DEFAULT_CONFIG_FILE).exists()
    # As a default rather than a flag, so that the given folders override it, as in Neutron.
    default_files = [DEFAULT_CONFIG_FILE] if uses_default else []

    conf = cfg.ConfigOpts()
    log.register_options(conf)
    conf.register_opts([*neutron_options(), cfg.StrOpt("core_plugin")])
    conf.register_opt(cfg.ListOpt("extension_drivers", default=[]), "ml2")
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            conf(
                [*(f"{flag}={path}" for flag, path in sources), *given.for_oslo],
                project="neutron",
                prog=given.program,
                default_config_files=default_files,
                # oslo.config would also search the home folder of whoever runs the command.
                default_config_dirs=None if given.paths else [],
            )
    except SystemExit:
        # oslo.config exits, perhaps with code 0, if an option that is also a flag has a bad value.
        last_line = complaint.getvalue().strip().rpartition("\n")[2]
        cause = last_line.removeprefix(f"{given.program}: error: ")
        raise InputError(re.sub(r"^argument --([-\w]+)", r"option \1", cause)) from None
    except cfg.ConfigFileParseError as error:
        raise files.parse_error(error.config_file, error.__context__) from None
    except (cfg.Error, OSError, UnicodeError) as error:
        paths = ", ".join([*default_files, *(path for _, path in sources)])
        is_encoding = isinstance(error, UnicodeError)
        cure = "; save it as UTF-8, and use a UTF-8 locale" if is_encoding else ""
        raise InputError(f"can't load {paths}: {error}{cure}") from None
    return conf


def set_up_logging(conf: cfg.ConfigOpts, given: ConfigSources) -> None:
    """Call this while stdout is redirected: with no other destination, oslo.log picks stdout."""
    # With a logging config file, oslo.log would ignore these flags.
    if any(flag.partition("=")[0] in _LOG_FLAGS for flag in given.for_oslo):
        conf.set_override("log_config_append", None)
    # The command has no message bus, and a virtualenv of its own has no systemd bindings.
    conf.set_override("publish_errors", False)
    if not importlib.util.find_spec("systemd"):
        conf.set_override("use_journal", False)
    try:
        try:
            log.setup(conf, given.program)
        except OSError as error:
            # Whoever runs a dry run often has no permission to write Neutron's log file.
            for option in ("log_file", "log_dir"):
                conf.set_override(option, None)
            log.setup(conf, given.program)
            LOG.warning("Logging to stderr, because the log file can't be opened: %s", error)
    except (cfg.Error, log.LogConfigError, OSError, ValueError) as error:
        raise InputError(f"can't set up logging: {error}") from None
    _remove_colour(logging.getLogger())


def stderr_handlers() -> list[logging.Handler]:
    handlers = logging.getLogger().handlers
    return [handler for handler in handlers if getattr(handler, "stream", None) is sys.stderr]


def _remove_colour(logger: logging.Logger) -> None:
    """An older oslo.log ends every line with an escape sequence, even in a pipe."""
    for handler in list(logger.handlers):
        if isinstance(handler, ColorHandler):
            plain = logging.StreamHandler(handler.stream)
            plain.setFormatter(handler.formatter)
            plain.setLevel(handler.level)
            logger.removeHandler(handler)
            logger.addHandler(plain)
