"""Project names, cached, and never waited for without a limit."""

import concurrent.futures
import threading
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from networking_calico import background
from networking_calico.errors import UnavailableError
from networking_calico.model.records import Project
from networking_calico.sources.keystone import Keystone

_CACHE_SECONDS = 60


class Lookup(NamedTuple):
    """A project in neither ``found`` nor ``unanswered`` is one that Keystone doesn't know."""

    found: dict[str, Project]
    unanswered: frozenset[str] = frozenset()
    reason: str = ""
    is_temporary: bool = False  # asking again may give an answer
    used_cache: bool = False


class ProjectDirectory:
    """Waits for Keystone until it has been silent for ``patience`` seconds.

    After a failure it doesn't wait at all: a lookup only starts a request in the background, whose
    success ends that state.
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
        self._cache: dict[str, tuple[float, Project | None]] = {}
        self._answers = 0
        self._failure: str | None = None
        self._requests = 0  # under way

    def lookup(self, ids: Collection[str], *, fresh: bool = False) -> Lookup:
        if self._keystone is None:
            reason = "Keystone can't be asked: [keystone_authtoken] auth_type is not set"
            return Lookup({}, frozenset(ids), reason)

        oldest = self._clock() - (0 if fresh else _CACHE_SECONDS)
        missing = set(ids) - self._cached(ids, oldest).keys()
        if missing:
            self._ask(self._keystone, missing)
        answers = self._cached(ids, oldest)
        unanswered = frozenset(ids) - answers.keys()
        return Lookup(
            found={project_id: project for project_id, project in answers.items() if project},
            unanswered=unanswered,
            reason=self._failure or "Keystone did not answer in time",
            is_temporary=bool(unanswered),
            used_cache=len(missing) < len(ids),
        )

    def _cached(self, ids: Collection[str], oldest: float) -> dict[str, Project | None]:
        entries = ((project_id, self._cache.get(project_id)) for project_id in ids)
        return {key: entry[1] for key, entry in entries if entry and entry[0] >= oldest}

    def _ask(self, keystone: Keystone, ids: set[str]) -> None:
        with self._lock:
            is_down = self._failure is not None
            if is_down and self._requests:
                return
            self._requests += 1
        request = background.start(self._fetch, keystone, ids)
        while not is_down:
            answers = self._answers
            if concurrent.futures.wait([request], self._patience).done:
                request.result()
                return
            with self._lock:
                if is_down := answers == self._answers:
                    self._failure = f"Keystone did not answer within {self._patience:g} s"

    def _fetch(self, keystone: Keystone, ids: set[str]) -> None:
        failure = None
        try:
            for project_id, project in keystone.projects(ids):
                self._cache[project_id] = self._clock(), project
                self._answers += 1
        except UnavailableError as error:
            failure = str(error)
        finally:
            with self._lock:
                self._failure = failure
                self._requests -= 1
