"""Follow projects that are renamed or deleted in Keystone, which tells Neutron of neither.

Each step compares Keystone's answers with the last step's. A project's endpoints are read when its
answer changes, and again a step later. By then the old name has left every process's cache: no hook
can still write it, and any worker that takes a row will write the new one.

A project's first answer gets only the later read. To a new leader, every answer is a first one.
"""

import time
from collections.abc import Callable, Collection, Iterator, Mapping

from oslo_log import log

from networking_calico.db.database import in_lists
from networking_calico.mirror.object_type import Backends
from networking_calico.mirror.ports import OF_PROJECT, PORTS
from networking_calico.model import labels, resources
from networking_calico.model.records import Project
from networking_calico.model.resources import Stored
from networking_calico.model.targets import Target
from networking_calico.model.text import printable
from networking_calico.pending.table import PendingTable, new_row
from networking_calico.sources import relations
from networking_calico.sources.projects import Lookup

LOG = log.getLogger(__name__)

# The least pause after a step that succeeds. It must outlast a cached name (60 s), and the write of
# a hook that has just used one.
INTERVAL_SECONDS = 75
# Deleted and forbidden projects cost a request each, so they are asked for only once an hour.
_STEPS_PER_HOUR = 3600 // INTERVAL_SECONDS

_Labels = dict[str, str]


class Renames:
    """One for each term. A step that raises remembers no answer, and may be repeated at once."""

    def __init__(
        self, backends: Backends, table: PendingTable, is_over: Callable[[], bool]
    ) -> None:
        self._backends = backends
        self._table = table
        self._is_over = is_over
        self._steps = 0
        self._has_scanned = False
        self._has_warned = False
        self._answers: dict[str, _Labels] = {}  # by project
        self._to_read: set[str] = set()  # projects that still need the later read
        self._logged: set[str] = set()  # those of them whose rename is in the log
        self._absent: set[str] = set()  # projects that are deleted or forbidden

    def step(self) -> None:
        """Add a pending row for each project whose endpoints disagree with Keystone."""
        with self._backends.database.snapshot() as snapshot:
            project_ids = relations.projects_with_ports(snapshot)
        skipped = self._absent if self._steps % _STEPS_PER_HOUR else set()
        lookup = self._ask_keystone(project_ids, skipped)
        answers = {
            each: _labels_of(lookup.found.get(each)) for each in project_ids - lookup.unanswered
        }
        changed = {each for each in answers if answers[each] != self._answers.get(each)}
        due = changed.intersection(self._answers) | self._to_read.intersection(answers)

        stale = self._stale({each: answers[each] for each in due})
        if self._is_over():
            return
        self._table.add([new_row(Target(OF_PROJECT, each)) for each in stale])
        self._logged -= changed
        for each in sorted(stale - self._logged):
            _log_rename(each, lookup.found.get(each))

        forbidden = lookup.unanswered - lookup.waiting - skipped
        gone = answers.keys() - lookup.found.keys() - changed
        self._absent = (self._absent & lookup.unanswered) | forbidden | gone
        self._to_read = (self._to_read & lookup.unanswered) | changed
        self._logged = (self._logged | stale) & self._to_read
        # Forget a forbidden project's answer: its new endpoints get no labels, so it needs a read.
        kept = (lookup.unanswered - forbidden).intersection(self._answers)
        self._answers = {each: self._answers[each] for each in kept} | answers
        self._has_scanned |= bool(due)
        self._steps += 1

    def _ask_keystone(self, project_ids: set[str], skipped: set[str]) -> Lookup:
        lookup = self._backends.projects.survey(project_ids, only_if_listed=skipped)
        if lookup.reason and not self._has_warned:
            LOG.warning("Calico may miss a project's rename, because %s", printable(lookup.reason))
        self._has_warned = bool(lookup.reason)
        return lookup

    def _stale(self, wanted: Mapping[str, _Labels]) -> set[str]:
        """The projects that have an endpoint with other labels than those wanted."""
        stale: set[str] = set()
        if not wanted:
            return stale
        for page in self._endpoints_of(wanted) if self._has_scanned else self._all_endpoints():
            for stored in page.values():
                found = resources.section(resources.decode(stored.value), "metadata", "labels")
                project_id = str(found.get(labels.PROJECT_ID))
                own = {label: found[label] for label in labels.FROM_KEYSTONE if label in found}
                if project_id in wanted and own != wanted[project_id]:
                    stale.add(project_id)
            if self._is_over():
                break
            time.sleep(0)  # Under eventlet, let the lease be renewed.
        return stale

    def _all_endpoints(self) -> Iterator[dict[str, Stored]]:
        prefix = self._backends.keyspace.endpoints.prefix
        return self._backends.store.scan(prefix, 0, PORTS.values_per_page)

    def _endpoints_of(self, project_ids: Collection[str]) -> Iterator[dict[str, Stored]]:
        database, keyspace = self._backends.database, self._backends.keyspace
        with database.snapshot() as snapshot:
            port_ids = relations.follow(snapshot, relations.PORTS_OF_PROJECT, project_ids)
        for some in in_lists(port_ids):
            with database.snapshot() as snapshot:
                ports = PORTS.read(snapshot, set(some))
            keys = (key for each in ports for key in PORTS.keys_of(keyspace, each, ports[each]))
            prefix = keyspace.endpoints.prefix
            yield self._backends.store.get([key for key in keys if key.startswith(prefix)])


def _labels_of(project: Project | None) -> _Labels:
    """Those of ``labels.endpoint_labels`` that come from Keystone. A deleted project has none."""
    if project is None:
        return {}
    own = {labels.PROJECT_NAME: labels.clean(project.name)}
    if project.parent_id is not None and labels.clean(project.parent_id) == project.parent_id:
        own[labels.PROJECT_PARENT] = project.parent_id
    return own


def _log_rename(project_id: str, project: Project | None) -> None:
    name = f"names '{printable(project.name)}'" if project else "no longer has"
    LOG.info(
        "Calico relabels the endpoints of project %s, which Keystone %s",
        printable(project_id),
        name,
    )
