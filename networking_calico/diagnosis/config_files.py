"""What is wrong in the config files, as Neutron would read them at its next start."""

import difflib
import importlib.metadata
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from oslo_config import cfg

from networking_calico import options
from networking_calico.config import read_option
from networking_calico.diagnosis.checks import Check, Level
from networking_calico.errors import InputError
from networking_calico.sources.keystone import Keystone, keystone_from

# Stricter than difflib's default, at which other projects' sections would pass for ours.
_LIKENESS_OF_SECTIONS = 0.8


class Problem(NamedTuple):
    level: Level
    text: str


class Review(NamedTuple):
    problems: list[Problem]
    keystone: Keystone | None  # whose login is yet to be tried


def review(conf: cfg.ConfigOpts) -> Review:
    """``conf`` must be our own, not Neutron's. Nothing connects."""
    problems = [Problem(Level.WARNING, each) for each in _unknown_options(conf)]
    keystone = None
    try:
        problems += _service_plugins(conf)
    except InputError as error:
        problems.append(Problem(Level.CRITICAL, str(error)))
    try:
        keystone = keystone_from(conf)
    except InputError as error:
        problems.append(Problem(Level.CRITICAL, str(error)))
    return Review(problems, keystone)


def check(reviewed: Review, login_fault: str | None) -> Check:
    problems = list(reviewed.problems)
    if login_fault:
        text = f"the login of [keystone_authtoken] fails: {login_fault}"
        problems.append(Problem(Level.WARNING, text))
    if not problems:
        login = "the Keystone login works" if reviewed.keystone else "no Keystone login is set"
        return Check("configuration", Level.OK, f"every [calico] option is known; {login}")
    summary = "\n".join(each.text for each in problems)
    cure = "mend each of those before Neutron next starts"
    return Check("configuration", max(each.level for each in problems), summary, cure)


def _unknown_options(conf: cfg.ConfigOpts) -> Iterator[str]:
    """Only names are shown: the value of a misspelt option may be a password."""
    known = [each.dest for each in options.calico_options()]
    in_folders = (path for each in conf.config_dirs for path in sorted(Path(each).glob("*.conf")))
    for path in dict.fromkeys(map(str, [*conf.config_file, *in_folders])):
        for section, names in _sections_of(path).items():
            if section.lower() == "calico":
                for name in (each for each in names if each not in known):
                    yield f"[calico] {name} in {path} is no option{_near_match(name, known)}"
            elif difflib.get_close_matches(section.lower(), ["calico"], 1, _LIKENESS_OF_SECTIONS):
                yield f"the driver doesn't read [{section}] in {path}; did you mean [calico]?"


def _sections_of(path: str) -> dict[str, dict[str, list[str]]]:
    sections: dict[str, dict[str, list[str]]] = {}
    try:
        cfg.ConfigParser(str(Path(path).expanduser()), sections).parse()
    except (OSError, UnicodeError, cfg.ParseError):
        # It has changed since it was loaded. The parser's message would quote a line.
        raise InputError(f"can't read {path} a second time") from None
    return sections


def _service_plugins(conf: cfg.ConfigOpts) -> Iterator[Problem]:
    conf.register_opts([cfg.StrOpt("core_plugin"), cfg.ListOpt("service_plugins", default=[])])
    conf.register_opt(cfg.ListOpt("mechanism_drivers", default=[]), "ml2")
    core = read_option(conf, "DEFAULT", "core_plugin") or ""
    drivers = read_option(conf, "ml2", "mechanism_drivers")
    is_alone = core == "calico" or core.endswith(".CalicoPlugin") or drivers == ["calico"]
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
