"""Put a reconciler together."""

from networking_calico.config import Settings
from networking_calico.etcd.store import Store
from networking_calico.resync.audit import Audit
from networking_calico.resync.reader import Reader
from networking_calico.resync.reconciler import Reconciler
from networking_calico.resync.translation import Translation
from networking_calico.sources.database import Database
from networking_calico.sources.projects import ProjectDirectory

# How long a resync rides out a fault: an election in etcd, or silence from Keystone.
ETCD_RETRY_SECONDS = 10
KEYSTONE_WAIT_SECONDS = 8


def assemble(
    settings: Settings,
    database: Database,
    store: Store,
    projects: ProjectDirectory,
    *,
    inside_neutron: bool,
) -> Reconciler:
    return Reconciler(
        settings.keyspace,
        Reader(database, store, settings.keyspace, uses_network_sets=settings.uses_network_sets),
        Translation(settings, store, projects, sees_all_config=inside_neutron),
        store,
        Audit(database, has_security_groups=settings.has_security_groups),
        adds_missing_policies=inside_neutron,
    )
