"""Whether the keys from before regions are ours to delete, or a running cloud's."""

from networking_calico.db.database import Database
from networking_calico.etcd.client import Client
from networking_calico.etcd.refusals import DeniedError
from networking_calico.model.keys import Keyspace
from networking_calico.model.pairs import Relation, relate
from networking_calico.recovery import sightings
from networking_calico.recovery.marker_row import MarkerRow


def reason_to_keep(database: Database, client: Client) -> str:
    """Empty if they may go. A copy of a database has the same IDs, so those prove nothing."""
    no_region = Keyspace()
    try:
        state, [etcd] = sightings.read_both_sides(
            MarkerRow(database, no_region), [client], no_region
        )
    except DeniedError:
        return f"etcd's user may not read {no_region.election_key}"
    if etcd.leader:
        return f"another Neutron, on {etcd.leader}, leads the cloud with no region"
    if relate(state.point, etcd.point) in (Relation.DATABASE_BEHIND, Relation.UNRELATED):
        return "the cloud with no region is paired with another database"
    return ""
