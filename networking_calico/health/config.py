"""What is wrong in the config files, as Neutron would read them at its next start."""

import difflib
import importlib.metadata
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from oslo_config import cfg

from networking_calico.config import files, options
from networking_calico.config.settings import read_option
from networking_calico.health.output import Level, Result
from networking_calico.sources.keystone import Keystone, keystone_from
from networking_calico.util.errors import InputError

# Stricter than difflib's default, at which other projects' sections would pass for ours.
_LIKENESS_OF_SECTIONS = 0.8
# Harmless here, and needed again after a rollback.
_OF_CALICOS_DRIVER = ("project_name_cache_max",)
_CLASS_PATH = r"\w+(\.\w+)+"


class Problem(NamedTuple):
    level: Level
    text: str


class Review(NamedTuple):
    problems: list[Problem]
    keystone: Keystone | None  # whose login is yet to be tried


def review_files(conf: cfg.ConfigOpts) -> Review:
    """``conf`` must be our own, not Neutron's. Nothing connects."""
    problems = [Problem(Level.WARNING, each) for each in _unknown_options(conf)]
    problems += [Problem(Level.WARNING, each) for each in _set_twice(conf)]
    keystone = None
    try:
        problems += _core_plugin(conf)
        problems += _service_plugins(conf)
    except InputError as error:
        problems.append(Problem(Level.CRITICAL, str(error)))
    try:
        keystone = keystone_from(conf)
    except InputError as error:
        problems.append(Problem(Level.CRITICAL, str(error)))
    return Review(problems, keystone)


def check_files(reviewed: Review, login_fault: str | None) -> Result:
    problems = list(reviewed.problems)
    if login_fault:
        text = f"the login of [keystone_authtoken] fails: {login_fault}"
        problems.append(Problem(Level.WARNING, text))
    if not problems:
        login = "the Keystone login works" if reviewed.keystone else "no Keystone login is set"
        return Result(Level.OK, f"every [calico] option is known; {login}")
    summary = "\n".join(each.text for each in problems)
    cure = "mend each of those before Neutron next starts"
    return Result(max(each.level for each in problems), summary, cure)


def _unknown_options(conf: cfg.ConfigOpts) -> Iterator[str]:
    """Only names are shown: the value of a misspelt option may be a password."""
    known = [each.dest for each in options.calico_options()]
    for path in files.loaded_by(conf):
        for section, names in files.sections_of(path).items():
            if section.lower() == "calico":
                for name in (each for each in names if each not in (*known, *_OF_CALICOS_DRIVER)):
                    yield f"[calico] {name} in {path} is no option{_near_match(name, known)}"
            elif difflib.get_close_matches(section.lower(), ["calico"], 1, _LIKENESS_OF_SECTIONS):
                yield f"the driver doesn't read [{section}] in {path}; did you mean [calico]?"


def _set_twice(conf: cfg.ConfigOpts) -> Iterator[str]:
    """Debian's API reads server.conf.d before neutron.conf, and its other services after it."""
    loaded = files.loaded_by(conf)
    for main in (each for each in loaded if each.name == "neutron.conf"):
        in_main = files.values_in(main)
        in_folder = {
            key: (value, path)
            for path in loaded
            if path.parent == main.with_name("server.conf.d")
            for key, value in files.values_in(path).items()
        }
        for (section, name), (value, path) in in_folder.items():
            if in_main.get((section, name), value) != value:
                yield (
                    f"[{section}] {name} differs between {main}, which Debian's API obeys, and "
                    f"{path}, which its other services obey; set it in only one"
                )


def _core_plugin(conf: cfg.ConfigOpts) -> Iterator[Problem]:
    name = read_option(conf, "DEFAULT", "core_plugin")
    if files.is_our_core_plugin(name):
        if losses := files.ml2_conf_losses(conf):
            yield Problem(Level.WARNING, losses)
    elif name and not re.fullmatch(_CLASS_PATH, name):
        # Ours is the only one if this command is installed apart from Neutron.
        known = {"ml2", *importlib.metadata.entry_points(group="neutron.core_plugins").names}
        if name not in known:
            text = f"[DEFAULT] core_plugin is {name!r}, which Neutron can't load"
            yield Problem(Level.CRITICAL, text + _near_match(name, known))


def _service_plugins(conf: cfg.ConfigOpts) -> Iterator[Problem]:
    conf.register_opt(cfg.ListOpt("service_plugins", default=[]))
    conf.register_opt(cfg.ListOpt("mechanism_drivers", default=[]), "ml2")
    has_our_core = files.is_our_core_plugin(read_option(conf, "DEFAULT", "core_plugin"))
    is_alone = has_our_core or read_option(conf, "ml2", "mechanism_drivers") == ["calico"]
    for name in filter(None, read_option(conf, "DEFAULT", "service_plugins")):
        prefix = f"[DEFAULT] service_plugins has {name}"
        if is_alone and (name == "trunk" or name.endswith(".TrunkPlugin")):
            text = f"{prefix}, which stops Neutron from starting: Calico has no trunks"
            yield Problem(Level.CRITICAL, text)
        elif "." not in name:
            # There are none if this command is installed apart from Neutron.
            installed = importlib.metadata.entry_points(group="neutron.service_plugins").names
            if installed and name not in installed:
                text = f"{prefix}, which is not installed here, and Neutron won't start without it"
                yield Problem(Level.CRITICAL, text + _near_match(name, installed))


def _near_match(name: str, known: Collection[str]) -> str:
    matches = difflib.get_close_matches(name.lower(), known, 1)
    return f"; did you mean {matches[0]}?" if matches else ""
