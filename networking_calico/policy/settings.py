"""Felix's settings for one host, as far as etcd holds them.

Felix's own file and its environment come before all of these, and can't be seen from here.
"""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from networking_calico.model import keys
from networking_calico.model.resources import Json, section
from networking_calico.policy.selectors import Selector
from networking_calico.util.errors import InputError

_ANNOTATION = "config.projectcalico.org/"
_TRUE = ("true", "1", "yes", "y", "t")


class Setting(NamedTuple):
    text: str
    configuration: str  # the name of the FelixConfiguration that has it
    annotation: str = ""  # "" if it is in the spec

    @property
    def is_true(self) -> bool:
        return self.text.lower() in _TRUE

    @property
    def place(self) -> str:
        where = f"FelixConfiguration {self.configuration}"
        return f"the annotation {self.annotation} of {where}" if self.annotation else where


class HostSettings(NamedTuple):
    by_name: Mapping[str, Setting]  # in lower case, because an annotation may be in any
    doubt: str = ""

    def get(self, name: str) -> Setting | None:
        return self.by_name.get(name.lower())

    def text(self, name: str, default: str = "") -> str:
        return setting.text if (setting := self.get(name)) else default


class FelixSettings:
    """``documents`` are by key, and have the FelixConfigurations and the Nodes."""

    def __init__(self, documents: Mapping[str, Json | None]) -> None:
        self._documents = documents
        named = {
            key.removeprefix(keys.FELIX_CONFIGURATIONS): each
            for key, each in documents.items()
            if key.startswith(keys.FELIX_CONFIGURATIONS)
        }
        self._settings = {name: dict(_settings_in(name, each)) for name, each in named.items()}
        self._selectors: dict[str, Selector] = {}  # the oldest first
        for name in sorted(named, key=lambda each: (_age(named[each]), each)):
            if text := section(named[name], "spec").get("nodeSelector"):
                with contextlib.suppress(InputError):  # Such a selector matches no host.
                    self._selectors[name] = Selector(str(text))
        self.of = functools.cache(self._of)

    def _of(self, host: str) -> HostSettings:
        node = self._documents.get(keys.NODES + host)
        labels = {k: str(v) for k, v in section(node, "metadata", "labels").items()}
        matching = next(
            (name for name, each in self._selectors.items() if each.matches(labels)), ""
        )
        found: dict[str, Setting] = {}
        for name in ("default", matching if node else "", f"node.{host}"):
            found |= self._settings.get(name, {})
        if matching and not node:
            return HostSettings(
                found, f"FelixConfiguration {matching} may apply: {host} has no Node"
            )
        return HostSettings(found)


def _age(document: Json | None) -> str:
    """One that has just been made from a file has no time yet, and is the newest."""
    return str(section(document, "metadata").get("creationTimestamp") or "now")


def _settings_in(configuration: str, document: Json | None) -> Iterator[tuple[str, Setting]]:
    """The annotations come last, because they win."""
    for name, value in section(document, "spec").items():
        if value not in (None, ""):
            yield name.lower(), Setting(str(value), configuration)
    for annotation, value in section(document, "metadata", "annotations").items():
        if annotation.startswith(_ANNOTATION):
            # In felix.cfg, whose names these are, a duration's name ends with its unit.
            name = annotation.removeprefix(_ANNOTATION).lower().removesuffix("secs")
            yield name, Setting(str(value), configuration, annotation)
