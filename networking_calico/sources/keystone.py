"""Requests to Keystone, as the user of ``[keystone_authtoken]``."""

import urllib.parse
from collections.abc import Collection, Iterator
from typing import Any

from keystoneauth1 import exceptions, loading, plugin
from oslo_config import cfg

from networking_calico.config import read_option
from networking_calico.errors import InputError, UnavailableError
from networking_calico.model.records import Project

_GROUP = "keystone_authtoken"
_DEFAULT_TIMEOUT_SECONDS = 5
# For more projects than this, one listing is cheaper than a request each.
_FEW_PROJECTS = 3


class Keystone:
    """Not to be shared across a fork."""

    def __init__(self, session: Any, interface: str, region: str | None) -> None:
        self._session = session
        self._interfaces = list(dict.fromkeys([interface, "public", "admin"]))
        self._region = region

    def projects(self, ids: Collection[str]) -> Iterator[tuple[str, Project | None]]:
        """Yield at least these projects; None for one that Keystone doesn't know."""
        try:
            yield from self._projects(set(ids), self._url())
        except (ValueError, KeyError, TypeError) as error:
            raise UnavailableError(f"Keystone's answer is not understood: {error!r}") from None
        except (exceptions.ClientException, OSError) as error:
            raise UnavailableError(f"Keystone can't be asked: {error}") from None

    def _projects(self, missing: set[str], url: str) -> Iterator[tuple[str, Project | None]]:
        if len(missing) > _FEW_PROJECTS:
            listing = self._session.get(f"{url}/projects", log=False).json()
            for found in listing["projects"]:
                missing.discard(found["id"])
                yield found["id"], _project(found)
            if not listing.get("truncated") and not self._sees_one_domain():
                yield from ((project_id, None) for project_id in missing)
                return
        for project_id in missing:
            path = urllib.parse.quote(project_id, safe="")
            try:
                reply = self._session.get(f"{url}/projects/{path}", log=False)
            except exceptions.NotFound:
                yield project_id, None
            else:
                yield project_id, _project(reply.json()["project"])

    def _url(self) -> str:
        query = {"service_type": "identity", "version": (3, 0)}
        try:
            url = self._session.get_endpoint(
                interface=self._interfaces, region_name=self._region, **query
            )
        except exceptions.CatalogException:
            url = None
        url = url or self._session.get_endpoint(interface=plugin.AUTH_INTERFACE, **query)
        if not url:
            raise UnavailableError("Keystone can't be asked: no version 3 endpoint was found")
        return str(url).rstrip("/")

    def _sees_one_domain(self) -> bool:
        access = getattr(self._session.auth, "auth_ref", None)
        return bool(access and access.domain_scoped)


def keystone_from(conf: cfg.ConfigOpts) -> Keystone | None:
    """None when no login is configured. Nothing connects yet.

    ``conf`` must be our own: keystonemiddleware declares the same options in its own way.
    """
    session_options = {
        "cafile": cfg.StrOpt("cafile"),
        "certfile": cfg.StrOpt("certfile"),
        "keyfile": cfg.StrOpt("keyfile"),
        "insecure": cfg.BoolOpt("insecure", default=False),
        "interface": cfg.StrOpt("interface", default="internal"),
        "region_name": cfg.StrOpt("region_name"),
        "http_connect_timeout": cfg.IntOpt("http_connect_timeout"),
    }
    conf.register_opts(session_options.values(), _GROUP)
    values = {name: read_option(conf, _GROUP, name) for name in session_options}
    loading.register_auth_conf_options(conf, _GROUP)
    group = conf[_GROUP].auth_section or _GROUP
    if not (auth_type := read_option(conf, group, "auth_type")):
        return None
    try:
        loader: Any = loading.get_plugin_loader(auth_type)
        conf.register_opts(loading.get_auth_plugin_conf_options(loader), group)
        auth = loader.load_from_options_getter(lambda each: read_option(conf, group, each.dest))
    except exceptions.ClientException as error:
        raise InputError(f"[{group}] is not usable: {error}") from None

    session = loading.session.Session().load_from_options(
        auth=auth,
        cacert=values["cafile"],
        cert=values["certfile"],
        key=values["keyfile"],
        insecure=values["insecure"],
        timeout=values["http_connect_timeout"] or _DEFAULT_TIMEOUT_SECONDS,
        user_agent="networking-calico",
    )
    return Keystone(session, values["interface"] or "internal", values["region_name"])


def _project(found: dict[str, Any]) -> Project:
    return Project(str(found["name"]), found.get("parent_id"))
