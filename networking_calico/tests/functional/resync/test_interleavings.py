"""A port is edited, each edit has its hook, and a full resync runs beside them, in any order."""

import collections
import itertools
import json
import random

import pytest
import sqlalchemy

from networking_calico.etcd.client import Client
from networking_calico.mirror.ports import PORT
from networking_calico.model.keys import Keyspace
from networking_calico.model.plan import KEY, scope_of
from networking_calico.tests.functional.resync import interleaving
from networking_calico.tests.functional.resync.deployment import Deployment
from networking_calico.tests.rig.seed import seed

State = collections.namedtuple("State", "host migrating_to mac", defaults=["", "fa:16:3e:00:00:0a"])
Outcome = collections.namedtuple("Outcome", "lost_updates wrong_keys")

KEYSPACE = Keyspace()
SEEDS = range(10)
NO_PORT, ON_A, ON_B = None, State("a"), State("b")
STORIES = {
    "a value goes A, B, A": [ON_A, ON_A._replace(mac="fa:16:3e:00:00:0b"), ON_A],
    "a value keeps changing": [ON_A._replace(mac=f"fa:16:3e:00:00:0{n}") for n in range(5)],
    "created and deleted": [NO_PORT, ON_A, NO_PORT],
    "moved, moved back and deleted": [ON_A, ON_B, ON_A, NO_PORT],
    "migrated": [ON_A, State("a", "b"), ON_B],
    "migration retargeted and aborted": [State("a", "b"), State("a", "c"), ON_A],
}


class Cloud:
    """One port in Neutron's database, and etcd."""

    def __init__(self, database, engine, etcd, settings):
        self._database, self._engine, self._etcd = database, engine, etcd
        cloud = seed(database, ports=1, networks=1, groups=1, rules_per_group=1)
        [self._port], [self._device] = cloud.ports, cloud.devices
        tables = ("ports", "ipallocations", "ml2_port_bindings", "securitygroupportbindings")
        self._rows = {table: database.execute(f"SELECT * FROM {table}") for table in tables}
        self._settings = settings
        self._client = Client(self._settings.etcd, gate=None)

    def play(self, story, seed_number, actor_type=interleaving.Actor):
        generator, ledger = random.Random(f"{story} {seed_number}"), interleaving.Ledger()

        def start(scope, actor_type=actor_type):
            return actor_type(self._settings, self._engine, self._client, ledger).start(scope)

        def edits_with_hooks():
            for before, after in itertools.pairwise(story):
                self._edit(after)
                ledger.edits += 1
                keys = self._keys(before) | self._keys(after)
                yield start(scope_of(PORT, [self._port]) | scope_of(KEY, keys))

        self._etcd.wipe()
        self._edit(story[0])
        # Half the time the resync finds etcd right; otherwise it has everything to write.
        if seed_number % 2:
            first = start(interleaving.EVERYTHING, interleaving.Actor)
            while not first.done:
                first.step()
        interleaving.interleave(generator, [start(interleaving.EVERYTHING)], edits_with_hooks())
        wrong = self._in_etcd() ^ self._in_neutron(story[-1])
        return Outcome(ledger.lost_updates, sorted(wrong))

    def _edit(self, state):
        """As good as one transaction, because no actor moves meanwhile."""
        database = self._database
        if state is NO_PORT:
            database.execute("DELETE FROM ports")
            return
        if not database.execute("SELECT id FROM ports"):
            database.load(self._rows)
        database.execute("UPDATE ports SET mac_address = :mac", mac=state.mac)
        database.execute(
            "UPDATE ml2_port_bindings SET host = :host, profile = :profile",
            host=state.host,
            profile=json.dumps({"migrating_to": state.migrating_to or None}),
        )

    def _keys(self, state):
        hosts = (state.host, state.migrating_to) if state else ()
        return KEYSPACE.port_keys(self._port, self._device, *hosts)

    def _in_neutron(self, state):
        if state is NO_PORT:
            return set()
        assert not state.migrating_to
        return {("WorkloadEndpoint", state.host, state.mac)}

    def _in_etcd(self):
        return {
            (value["kind"], value["spec"].get("node", ""), value["spec"].get("mac", ""))
            for area in (KEYSPACE.endpoints, KEYSPACE.migrations)
            for value in self._etcd.dump(area.prefix).values()
        }


@pytest.fixture
def cloud(folder, sqlite_database, etcd, keystone):
    engine = sqlalchemy.create_engine(
        sqlite_database.url,
        poolclass=sqlalchemy.pool.QueuePool,
        connect_args={"check_same_thread": False},
    )
    settings = Deployment(folder, sqlite_database, etcd, keystone).drivers_wiring().settings
    yield Cloud(sqlite_database, engine, etcd, settings)
    engine.dispose()


@pytest.mark.parametrize("story", STORIES)
def test_newer_data_is_never_overwritten_and_etcd_ends_equal_to_neutron(cloud, story):
    for seed_number in SEEDS:
        outcome = cloud.play(STORIES[story], seed_number)

        assert outcome == Outcome(lost_updates=[], wrong_keys=[]), f"seed {seed_number}"


@pytest.mark.parametrize(
    ("careless", "harm"),
    [
        (interleaving.ReadsEtcdLast, "lost_updates"),
        (interleaving.WritesBlindly, "lost_updates"),
        (interleaving.NeverChecksAgain, "wrong_keys"),
    ],
)
def test_the_same_seeds_catch_a_reconciler_that_breaks_a_rule(cloud, careless, harm):
    outcomes = (
        cloud.play(story, seed_number, careless)
        for seed_number in SEEDS
        for story in STORIES.values()
    )

    assert any(getattr(outcome, harm) for outcome in outcomes)
