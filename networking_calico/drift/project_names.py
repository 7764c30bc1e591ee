"""Follow projects that are renamed or deleted in Keystone, which tells Neutron of neither.

The leader keeps the project labels that it has seen on endpoints: from one scan, and then from its
watch. Each step compares those with Keystone's answers. A project that differs gets a pending row,
again at each step until its endpoints agree, since a worker may still have cached the old name.
"""

import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

from oslo_log import log

from networking_calico.db.database import in_lists
from networking_calico.etcd.store import Event
from networking_calico.mirror.object_type import Backends
from networking_calico.mirror.ports import OF_PROJECT, PORTS, scan_endpoints
from networking_calico.model import felix, labels, resources
from networking_calico.model.endpoints import StoredEndpoint
from networking_calico.model.plan import Target
from networking_calico.model.resources import Json
from networking_calico.pending.table import PendingTable, new_row
from networking_calico.sources import relations
from networking_calico.util.text import printable
from networking_calico.util.threads import Throttle

LOG = log.getLogger(__name__)

# Longer than a name is cached, so a rename takes two steps at most.
NAMES_STEP_SECONDS = 100

# Deleted and forbidden projects cost a request each, so they are asked for only once an hour.
_STEPS_PER_HOUR = 3600 // NAMES_STEP_SECONDS

_Naming = tuple[str, ...]  # the values of an endpoint's labels that come from Keystone


class Renames:
    """Finds endpoints with an old project name, for one term. Any thread may call ``note``."""

    def __init__(self, backends: Backends, is_over: Callable[[], bool]) -> None:
        self._backends = backends
        self._prefix = backends.keyspace.endpoints.prefix
        self._is_over = is_over
        self._reminders = Throttle(3600)
        self._lock = threading.Lock()
        self._seen: dict[str, set[_Naming]] = defaultdict(set)  # by project
        self._absent: Collection[str] = ()  # the projects that are deleted or forbidden
        self._steps = 0
        self.needs_scan = True

    def note(self, events: Iterable[Event]) -> None:
        self._see(
            StoredEndpoint(key, resources.decode(value))
            for key, _, value in events
            if value and key.startswith(self._prefix)
        )

    def step(self) -> None:
        """Compare once. A fault may leave ``_seen`` incomplete, so the next step scans again."""
        needs_scan, self.needs_scan = self.needs_scan, False
        try:
            if needs_scan:
                self._see(scan_endpoints(self._backends.store, self._prefix))
            self._compare()
        except Exception:
            self.needs_scan = True
            raise

    def _compare(self) -> None:
        with self._lock:
            project_ids = set(self._seen)
        skipped = self._absent if self._steps % _STEPS_PER_HOUR else ()
        lookup = self._backends.projects.survey(project_ids, only_if_listed=skipped)
        if project_ids and lookup.reason and self._reminders.is_due():
            LOG.warning("Calico may miss a project's rename, because %s", printable(lookup.reason))
        wanted = {
            each: {_naming(labels.project_labels(each, lookup.found.get(each), []))}
            for each in project_ids - lookup.unanswered
        }
        # What was seen may have been overwritten since, so read those projects' endpoints afresh.
        with self._lock:
            suspects = [each for each in wanted if self._seen[each] != wanted[each]]
            for each in suspects:
                del self._seen[each]
        self._see(self._endpoints_of(suspects))
        with self._lock:
            stale = [each for each in suspects if self._seen.get(each, set()) - wanted[each]]

        PendingTable(self._backends.database).add([new_row(Target(OF_PROJECT, e)) for e in stale])
        for each in stale:
            project = lookup.found.get(each)
            news = printable(f"names '{project.name}'" if project else "no longer has")
            if self._reminders.is_due(each, news):
                LOG.info("Calico relabels project %s, which Keystone %s", printable(each), news)
        self._absent = project_ids.difference(lookup.found, lookup.waiting, stale)
        self._steps += 1

    def _endpoints_of(self, project_ids: Collection[str]) -> Iterator[StoredEndpoint]:
        if not project_ids:
            return
        database, keyspace = self._backends.database, self._backends.keyspace
        with database.snapshot() as snapshot:
            port_ids = relations.follow(snapshot, relations.PORTS_OF_PROJECT, project_ids)
        for some in in_lists(port_ids):
            with database.snapshot() as snapshot:
                ports = PORTS.read_each(snapshot, set(some)).records
            keys = (key for each in ports for key in PORTS.keys_of(keyspace, each, ports[each]))
            found = self._backends.store.get([key for key in keys if key.startswith(self._prefix)])
            yield from (StoredEndpoint(key, resources.decode(found[key].value)) for key in found)

    def _see(self, endpoints: Iterable[StoredEndpoint]) -> None:
        for each in itertools.takewhile(lambda _: not self._is_over(), endpoints):
            # Anyone may have written it, and a huge ID would fail our requests to Keystone.
            if felix.is_storable(project_id := str(each.labels.get(labels.PROJECT_ID) or "")):
                with self._lock:
                    self._seen[project_id].add(_naming(each.labels))


def _naming(all_labels: Json) -> _Naming:
    return tuple(repr(all_labels.get(label)) for label in labels.FROM_KEYSTONE)
