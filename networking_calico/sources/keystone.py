"""Project names from Keystone, behind a cache, a timeout and a circuit breaker."""

import concurrent.futures
import contextlib
import itertools
import math
import threading
import time
import urllib.parse
from collections.abc import Callable, Collection, Iterator
from http import HTTPStatus
from typing import Any, NamedTuple

import cachetools
from keystoneauth1 import adapter, exceptions, loading
from oslo_config import cfg

from networking_calico.config.settings import read_option
from networking_calico.model.records import Project
from networking_calico.util import threads
from networking_calico.util.errors import Error, InputError, UnavailableError

_GROUP = "keystone_authtoken"
_DEFAULT_TIMEOUT_SECONDS = 5
# Without a limit, Keystone 27 and later stop at 1,000 projects and don't say so.
_PAGE_SIZE = 1000


_CACHE_SECONDS = 60
_CACHE_SIZE = 50_000
# A lookup may read one page of Keystone's list for every this many uncached projects.
_MIN_PROJECTS_PER_PAGE = 10
# A listing this recent counts as fresh, or a resync could list again for each page of ports.
_FRESH_LISTING_SECONDS = 10

_NO_LOGIN = (
    "Keystone can't be asked: [keystone_authtoken] has neither an auth_type, nor an auth_url, a "
    "username and a password"
)
_FORBIDDEN = (
    "Keystone forbids the user of [keystone_authtoken] to see the project (403); give that user "
    "the role admin, or the role reader with system scope"
)


class ForbiddenError(Error):
    """Keystone's policy doesn't let our user see a project."""


class ProjectPage(NamedTuple):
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

    def page(self, marker: str | None) -> ProjectPage:
        """The projects that follow ``marker``.

        The list ends early if our user may not list, or if the marker's project has been deleted.
        """
        with _failures_as_unavailable():
            reply = self._get("projects", limit=_PAGE_SIZE, marker=marker)
            if HTTPStatus.BAD_REQUEST <= reply.status_code < HTTPStatus.INTERNAL_SERVER_ERROR:
                return ProjectPage({})
            reply.raise_for_status()
            listing = reply.json()
            projects = {each["id"]: _project(each) for each in listing["projects"]}
            # Don't follow the link: it names the public endpoint, which we may not reach.
            has_more = projects and "links" in listing and dict(listing["links"]).get("next")
            return ProjectPage(projects, next(reversed(projects)) if has_more else None)

    def _get(self, path: str, **query: object) -> Any:
        """Return the reply whatever its status, so that only a failed login raises HTTP errors."""
        return self._identity.get(f"/{path}", params=query, raise_exc=False, log=False)


def keystone_from(conf: cfg.ConfigOpts) -> Keystone | None:
    """None when no login is configured. Nothing connects yet.

    ``conf`` must be our own: keystonemiddleware declares the same options in its own way.
    """
    session_options = [
        *loading.get_session_conf_options(),
        cfg.StrOpt("interface", default="internal"),
        cfg.StrOpt("region_name"),
        cfg.IntOpt("http_connect_timeout"),
    ]
    conf.register_opts(session_options, _GROUP)
    values = {each.dest: read_option(conf, _GROUP, each.dest) for each in session_options}
    loading.register_auth_conf_options(conf, _GROUP)
    group = conf[_GROUP].auth_section or _GROUP
    try:
        auth = _login(conf, group)
    except exceptions.ClientException as error:
        raise InputError(f"[{group}] is not usable: {error}") from None
    if auth is None:
        return None

    session = loading.load_session_from_conf_options(
        conf,
        _GROUP,
        auth=auth,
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


class Lookup(NamedTuple):
    """A project in neither ``found`` nor ``unanswered`` is one that Keystone doesn't know."""

    found: dict[str, Project]
    unanswered: frozenset[str] = frozenset()
    reason: str = ""
    used_cache: bool = False
    waiting: frozenset[str] = frozenset()  # the unanswered for which asking again may help


class _CacheEntry(NamedTuple):
    asked_at: float
    project: Project | None = None
    is_forbidden: bool = False


class _Listing(NamedTuple):
    """How far Keystone's list has been read. Lookups share it, and each reads on from there."""

    started_at: float = -math.inf
    last_read_at: float = -math.inf
    marker: str | None = None
    has_ended: bool = False


class ProjectDirectory:
    """Waits for Keystone until it has been silent for ``timeout`` seconds. Threads may share it.

    A failure opens the circuit breaker. Lookups then don't wait at all, and only start one request
    in the background. When that succeeds, the breaker closes.
    """

    def __init__(
        self,
        keystone: Keystone | None,
        timeout: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._keystone = keystone
        self._timeout = timeout
        self._clock = clock
        self._lock = threading.Lock()
        self._cache: cachetools.TTLCache[str, _CacheEntry] = cachetools.TTLCache(
            _CACHE_SIZE, _CACHE_SECONDS, clock
        )
        self._replies = 0
        self._failure: str | None = None
        self._fetches = 0  # under way
        self._listing_lock = threading.Lock()
        self._listing = _Listing()

    def lookup(self, ids: Collection[str], *, fresh: bool = False) -> Lookup:
        """``fresh`` bypasses the cache, except that a very recent listing serves many projects."""
        if self._keystone is None:
            return Lookup({}, frozenset(ids), _NO_LOGIN)

        wanted = frozenset(ids)
        oldest = self._oldest_usable(len(wanted), fresh)
        answers = self._cached(wanted, oldest)
        used_cache = bool(answers)
        if missing := wanted - answers.keys():
            answers |= self._ask(self._keystone, missing, oldest)
        waiting = wanted - answers.keys()
        forbidden = {project_id for project_id, each in answers.items() if each.is_forbidden}
        if waiting:
            reason = self._failure or "Keystone did not answer in time"
        else:
            reason = _FORBIDDEN if forbidden else ""
        return Lookup(
            found={key: each.project for key, each in answers.items() if each.project},
            unanswered=waiting | forbidden,
            reason=reason,
            used_cache=used_cache,
            waiting=waiting,
        )

    def survey(self, ids: Collection[str], *, only_if_listed: Collection[str] = ()) -> Lookup:
        """A fresh lookup that reads Keystone's whole list, and asks by ID for what that lacks.

        It never asks by ID for a project in ``only_if_listed``, which then stays unanswered. It
        waits for the list whatever the timeout, so it is only for background jobs.
        """
        wanted = frozenset(ids)
        if self._keystone is None or not wanted:
            return self.lookup(wanted)
        try:
            with self._listing_lock:
                pages = self._pages(self._keystone, oldest=math.inf)
                answers = {key: page[key] for page in pages for key in wanted.intersection(page)}
        except UnavailableError as error:
            return Lookup({}, wanted, str(error), waiting=wanted)
        with self._lock:
            self._failure = None
        listed = {key: each.project for key, each in answers.items() if each.project}
        unlisted = wanted.difference(listed)
        skipped = unlisted.intersection(only_if_listed)
        rest = self.lookup(unlisted - skipped, fresh=True)
        return rest._replace(found=listed | rest.found, unanswered=rest.unanswered | skipped)

    def _oldest_usable(self, count: int, fresh: bool) -> float:
        now, listing = self._clock(), self._listing
        if not fresh:
            return now - _CACHE_SECONDS
        has_just_listed = now - listing.last_read_at < _FRESH_LISTING_SECONDS
        return listing.started_at if has_just_listed and count >= _MIN_PROJECTS_PER_PAGE else now

    def _cached(self, ids: Collection[str], oldest: float) -> dict[str, _CacheEntry]:
        with self._lock:
            entries = ((project_id, self._cache.get(project_id)) for project_id in ids)
            return {key: each for key, each in entries if each and each.asked_at >= oldest}

    def _ask(
        self, keystone: Keystone, ids: frozenset[str], oldest: float
    ) -> dict[str, _CacheEntry]:
        """Return the answers that arrive before the timeout. Later ones only go into the cache."""
        with self._lock:
            is_down = self._failure is not None
            if is_down and self._fetches:
                return {}
            self._fetches += 1
        answers: dict[str, _CacheEntry] = {}
        fetch = threads.start(self._fetch, keystone, ids, oldest, answers)
        while not is_down:
            replies = self._replies
            if concurrent.futures.wait([fetch], self._timeout).done:
                fetch.result()
                break
            with self._lock:
                if is_down := replies == self._replies:
                    self._failure = f"Keystone did not answer within {self._timeout:g} s"
        return answers.copy()

    def _fetch(
        self,
        keystone: Keystone,
        ids: frozenset[str],
        oldest: float,
        answers: dict[str, _CacheEntry],
    ) -> None:
        """Fills ``answers``. Only a request by ID can show that a project is gone."""
        failure = None
        try:
            if len(ids) >= _MIN_PROJECTS_PER_PAGE:
                with self._listing_lock:
                    answers |= self._cached(ids, oldest)
                    most_pages = len(ids) // _MIN_PROJECTS_PER_PAGE
                    pages = itertools.islice(self._pages(keystone, oldest), most_pages)
                    while len(ids) - len(answers) >= _MIN_PROJECTS_PER_PAGE and (
                        page := next(pages, None)
                    ):
                        answers |= {key: page[key] for key in ids.intersection(page)}
            for project_id in ids - answers.keys():
                answers |= self._cached([project_id], oldest) or self._show(keystone, project_id)
        except UnavailableError as error:
            failure = str(error)
        finally:
            with self._lock:
                self._failure = failure
                self._fetches -= 1

    def _pages(self, keystone: Keystone, oldest: float) -> Iterator[dict[str, _CacheEntry]]:
        """Read Keystone's list into the cache, a page at a time. Hold ``_listing_lock``.

        It goes on from where the last reader stopped, if that one began no earlier than ``oldest``.
        """
        listing = self._listing if self._listing.started_at >= oldest else _Listing(self._clock())
        while not listing.has_ended:
            asked_at = self._clock()
            projects, marker = keystone.page(listing.marker)
            listed = {key: _CacheEntry(asked_at, project) for key, project in projects.items()}
            self._remember(listed)
            # A proxy that drops the marker would give the first page for ever.
            has_ended = marker in (None, listing.marker)
            listing = _Listing(listing.started_at, self._clock(), marker, has_ended)
            self._listing = listing
            yield listed

    def _show(self, keystone: Keystone, project_id: str) -> dict[str, _CacheEntry]:
        asked_at = self._clock()
        try:
            shown = {project_id: _CacheEntry(asked_at, keystone.project(project_id))}
        except ForbiddenError:
            shown = {project_id: _CacheEntry(asked_at, is_forbidden=True)}
        self._remember(shown)
        return shown

    def _remember(self, answers: dict[str, _CacheEntry]) -> None:
        with self._lock:
            self._cache.update(answers)
            self._replies += 1
