"""Requests to Keystone, as the user of ``[keystone_authtoken]``."""

import contextlib
import urllib.parse
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any, NamedTuple

from keystoneauth1 import adapter, exceptions, loading
from oslo_config import cfg

from networking_calico.config import read_option
from networking_calico.errors import Error, InputError, UnavailableError
from networking_calico.model.records import Project

_GROUP = "keystone_authtoken"
_DEFAULT_TIMEOUT_SECONDS = 5
# Without a limit, Keystone 27 and later stop at 1,000 projects and don't say so.
_PAGE_SIZE = 1000


class ForbiddenError(Error):
    """Keystone's policy doesn't let our user see a project."""


class Page(NamedTuple):
    """One page of the project list. The list may be incomplete, so absence proves nothing."""

    projects: dict[str, Project]
    next_marker: str | None = None


class Keystone:
    """Raises UnavailableError when it gets no usable answer. Not to be shared across a fork."""

    def __init__(self, identity: adapter.Adapter) -> None:
        self._identity = identity

    def log_in(self) -> None:
        """Also finds Keystone's own endpoint in the catalog, as every other request must."""
        with _failures_as_unavailable():
            self._identity.get_token()
            if not self._identity.get_endpoint():
                raise UnavailableError("its catalog has no identity endpoint for this region")

    def project(self, project_id: str) -> Project | None:
        """None if Keystone says that there is no such project."""
        # No URL can name these, and Keystone makes no such IDs.
        if "/" in project_id or project_id in ("", ".", ".."):
            return None
        with _failures_as_unavailable():
            reply = self._get("projects/" + urllib.parse.quote(project_id))
            if reply.status_code == HTTPStatus.FORBIDDEN:
                raise ForbiddenError(project_id)
            # A proxy's own 404 is not JSON, and says nothing about the project.
            if reply.status_code == HTTPStatus.NOT_FOUND and "error" in reply.json():
                return None
            reply.raise_for_status()
            return _project(reply.json()["project"])

    def page(self, marker: str | None) -> Page:
        """The projects that follow ``marker``.

        The list ends early if our user may not list, or if the marker's project has been deleted.
        """
        with _failures_as_unavailable():
            reply = self._get("projects", limit=_PAGE_SIZE, marker=marker)
            if HTTPStatus.BAD_REQUEST <= reply.status_code < HTTPStatus.INTERNAL_SERVER_ERROR:
                return Page({})
            reply.raise_for_status()
            listing = reply.json()
            projects = {each["id"]: _project(each) for each in listing["projects"]}
            # Don't follow the link: it names the public endpoint, which we may not reach.
            has_more = projects and "links" in listing and dict(listing["links"]).get("next")
            return Page(projects, next(reversed(projects)) if has_more else None)

    def _get(self, path: str, **query: object) -> Any:
        """Return the reply whatever its status, so that only a failed login raises HTTP errors."""
        return self._identity.get(f"/{path}", params=query, raise_exc=False, log=False)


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
    try:
        auth = _login(conf, group)
    except exceptions.ClientException as error:
        raise InputError(f"[{group}] is not usable: {error}") from None
    if auth is None:
        return None

    session = loading.session.Session().load_from_options(
        auth=auth,
        cacert=values["cafile"],
        cert=values["certfile"],
        key=values["keyfile"],
        insecure=values["insecure"],
        timeout=values["http_connect_timeout"] or _DEFAULT_TIMEOUT_SECONDS,
        user_agent="networking-calico",
    )
    identity = adapter.Adapter(
        session,
        service_type="identity",
        version="3",
        interface=[values["interface"] or "internal", "public", "admin"],
        region_name=values["region_name"],
    )
    return Keystone(identity)


def _login(conf: cfg.ConfigOpts, group: str) -> Any:
    """Load the auth plugin. Like Calico's own driver, try a password if ``auth_type`` is unset."""
    auth_type = read_option(conf, group, "auth_type")
    loader: Any = loading.get_plugin_loader(auth_type or "password")
    conf.register_opts(loading.get_auth_plugin_conf_options(loader), group)

    def value(name: str) -> Any:
        return read_option(conf, group, name)

    if auth_type:
        return loader.load_from_options_getter(lambda each: value(each.dest))
    if not (value("auth_url") and (value("username") or value("user_id")) and value("password")):
        return None
    has_default = value("default_domain_id") or value("default_domain_name")
    defaults = {} if has_default else {"default_domain_id": "default"}
    return loader.load_from_options_getter(lambda each: value(each.dest), **defaults)


@contextlib.contextmanager
def _failures_as_unavailable() -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError) as error:
        raise UnavailableError(f"Keystone's answer is not understood: {error!r}") from None
    except (exceptions.ClientException, OSError) as error:
        raise UnavailableError(f"Keystone can't be asked: {error}") from None


def _project(found: dict[str, Any]) -> Project:
    return Project(str(found["name"]), found.get("parent_id"))
