"""Project names from Keystone, behind a cache, a timeout and a circuit breaker."""

import concurrent.futures
import math
import threading
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

import cachetools

from networking_calico import background
from networking_calico.errors import UnavailableError
from networking_calico.model.records import Project
from networking_calico.sources.keystone import ForbiddenError, Keystone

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


class Lookup(NamedTuple):
    """A project in neither ``found`` nor ``unanswered`` is one that Keystone doesn't know."""

    found: dict[str, Project]
    unanswered: frozenset[str] = frozenset()
    reason: str = ""
    used_cache: bool = False
    waiting: frozenset[str] = frozenset()  # the unanswered for which asking again may help


class _Answer(NamedTuple):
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
    """Waits for Keystone until it has been silent for ``patience`` seconds. Threads may share it.

    A failure opens the circuit breaker. Lookups then don't wait at all, and only start one request
    in the background. When that succeeds, the breaker closes.
    """

    def __init__(
        self,
        keystone: Keystone | None,
        patience: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._keystone = keystone
        self._patience = patience
        self._clock = clock
        self._lock = threading.Lock()
        self._cache: cachetools.TTLCache[str, _Answer] = cachetools.TTLCache(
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
        waits for the list whatever the patience, so it is only for background jobs.
        """
        wanted = frozenset(ids)
        if self._keystone is None or not wanted:
            return self.lookup(wanted)
        try:
            listed = self._read_whole_list(self._keystone, wanted)
        except UnavailableError as error:
            return Lookup({}, wanted, str(error), waiting=wanted)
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

    def _cached(self, ids: Collection[str], oldest: float) -> dict[str, _Answer]:
        with self._lock:
            entries = ((project_id, self._cache.get(project_id)) for project_id in ids)
            return {key: each for key, each in entries if each and each.asked_at >= oldest}

    def _ask(self, keystone: Keystone, ids: frozenset[str], oldest: float) -> dict[str, _Answer]:
        """Return the answers that arrive before the timeout. Later ones only go into the cache."""
        with self._lock:
            is_down = self._failure is not None
            if is_down and self._fetches:
                return {}
            self._fetches += 1
        answers: dict[str, _Answer] = {}
        fetch = background.start(self._fetch, keystone, ids, oldest, answers)
        while not is_down:
            replies = self._replies
            if concurrent.futures.wait([fetch], self._patience).done:
                fetch.result()
                break
            with self._lock:
                if is_down := replies == self._replies:
                    self._failure = f"Keystone did not answer within {self._patience:g} s"
        return answers.copy()

    def _fetch(
        self, keystone: Keystone, ids: frozenset[str], oldest: float, answers: dict[str, _Answer]
    ) -> None:
        """Fills ``answers``. Only a request by ID can show that a project is gone."""
        failure = None
        try:
            if len(ids) >= _MIN_PROJECTS_PER_PAGE:
                with self._listing_lock:
                    answers |= self._cached(ids, oldest)
                    self._read_list(keystone, ids, oldest, answers)
            for project_id in ids - answers.keys():
                answers |= self._cached([project_id], oldest) or self._show(keystone, project_id)
        except UnavailableError as error:
            failure = str(error)
        finally:
            with self._lock:
                self._failure = failure
                self._fetches -= 1

    def _read_list(
        self, keystone: Keystone, ids: frozenset[str], oldest: float, answers: dict[str, _Answer]
    ) -> None:
        listing = self._listing if self._listing.started_at >= oldest else _Listing(self._clock())
        for _ in range(len(ids) // _MIN_PROJECTS_PER_PAGE):
            if listing.has_ended or len(ids) - len(answers) < _MIN_PROJECTS_PER_PAGE:
                return
            listing = self._read_page(keystone, listing, ids, answers)

    def _read_whole_list(self, keystone: Keystone, ids: frozenset[str]) -> dict[str, Project]:
        answers: dict[str, _Answer] = {}
        with self._listing_lock:
            listing = _Listing(self._clock())
            while not listing.has_ended:
                listing = self._read_page(keystone, listing, ids, answers)
        with self._lock:
            self._failure = None
        return {key: each.project for key, each in answers.items() if each.project}

    def _read_page(
        self, keystone: Keystone, after: _Listing, ids: frozenset[str], answers: dict[str, _Answer]
    ) -> _Listing:
        asked_at = self._clock()
        projects, marker = keystone.page(after.marker)
        listed = {key: _Answer(asked_at, project) for key, project in projects.items()}
        self._remember(listed)
        answers |= {key: each for key, each in listed.items() if key in ids}
        self._listing = _Listing(after.started_at, self._clock(), marker, has_ended=not marker)
        return self._listing

    def _show(self, keystone: Keystone, project_id: str) -> dict[str, _Answer]:
        asked_at = self._clock()
        try:
            shown = {project_id: _Answer(asked_at, keystone.project(project_id))}
        except ForbiddenError:
            shown = {project_id: _Answer(asked_at, is_forbidden=True)}
        self._remember(shown)
        return shown

    def _remember(self, answers: dict[str, _Answer]) -> None:
        with self._lock:
            self._cache.update(answers)
            self._replies += 1
