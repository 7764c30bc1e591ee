"""Put a reconciler together."""

from networking_calico.config import Settings
from networking_calico.etcd.store import Store
from networking_calico.resync.journal import Journal
from networking_calico.resync.planner import Planner
from networking_calico.resync.reader import Reader
from networking_calico.resync.reconciler import Reconciler
from networking_calico.resync.writer import Writer
from networking_calico.sources.database import Database
from networking_calico.sources.projects import ProjectDirectory

# How long a resync rides out a fault: an election in etcd, or silence from Keystone.
ETCD_PATIENCE_SECONDS = 10
KEYSTONE_PATIENCE_SECONDS = 8


def assemble(
    settings: Settings,
    database: Database,
    store: Store,
    projects: ProjectDirectory,
    journal: Journal,
    *,
    inside_neutron: bool,
) -> Reconciler:
    return Reconciler(
        Reader(database, store, settings.keyspace, journal),
        Planner(settings, store, projects, sees_all_config=inside_neutron),
        Writer(store, journal),
        journal,
        max_delete_percent=settings.max_delete_percent,
        adds_missing_policies=inside_neutron,
    )
