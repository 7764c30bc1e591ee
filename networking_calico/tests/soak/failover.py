"""Failovers of the database, and what must hold after one that has lost changes."""

import contextlib
import time

from networking_calico.tests.rig.keys import ELECTION_KEY, ENDPOINTS, POLICIES
from networking_calico.tests.rig.waiting import eventually
from networking_calico.tests.soak.check import SoakError

# What the driver promises for a revocation, once the database and etcd answer.
PROMISED_SECONDS = 60
# It sorts first, so it is filled before the triggers fire when a database's rows are copied.
_LEDGER = "_ever_made"


def keep_a_ledger(database):
    """Of every rule and port that the database has held. Those that it lacks were revoked."""
    database.execute(f"CREATE TABLE {_LEDGER} (id CHAR(36) PRIMARY KEY, grp CHAR(36), port INT)")
    for table, values in (
        ("securitygrouprules", "NEW.security_group_id, NEW.port_range_min"),
        ("ports", "NULL, NULL"),
    ):
        database.execute(
            f"CREATE TRIGGER note_{table} AFTER INSERT ON {table} FOR EACH ROW "
            f"INSERT IGNORE INTO {_LEDGER} VALUES (NEW.id, {values})"
        )


def switch_the_database_over(site, dice):
    """The primary is made read-only first, so nothing is lost."""
    site.databases.replicate()
    site.databases.make_read_only()
    site.databases.stop_replicating()
    return _followed(site, dice)


def fail_the_database_over(site, dice):
    """The replica lacks the last seconds. The old primary dies, is made read-only, or goes on."""
    databases = site.databases
    databases.replicate()
    databases.stop_replicating()
    databases.await_loss()
    dice.choice([databases.primary.server.kill, databases.make_read_only, lambda: None])()
    return _followed(site, dice)


@contextlib.contextmanager
def _followed(site, dice):
    first, second = dice.sample(site.nodes, 2)
    port = site.databases.promote()
    first.proxy.point_at(port)
    site.repairers_proxy.point_at(port)
    yield
    time.sleep(dice.choice([0, 6, 20]))
    second.proxy.point_at(port)


def see_revocations_land_and_then_resync(site, ended_at):
    """The resync is the operator's step after a failover that has lost changes."""

    def have_landed():
        assert not (still_open := _revoked_but_in_etcd(site)), still_open
        [row] = site.database.execute("SELECT unrepaired FROM calico_markers")
        return row["unrepaired"] == "database" and site.etcd.get(ELECTION_KEY)

    try:
        eventually(have_landed, ended_at + PROMISED_SECONDS - time.monotonic())
    except AssertionError as error:
        raise SoakError(f"After the failover: {error}") from None
    if (outcome := site.resync()).returncode:
        raise SoakError(f"A plain resync was refused: {outcome.stderr}")
    site.true_alarms = site.log().count("older than etcd")


def _revoked_but_in_etcd(site):
    made, execute = site.database.execute(f"SELECT * FROM {_LEDGER}"), site.database.execute
    rules = execute("SELECT security_group_id, port_range_min FROM securitygrouprules")
    revoked = {(row["grp"], row["port"]) for row in made if row["port"]}
    revoked -= {tuple(row.values()) for row in rules}
    deleted = {row["id"] for row in made} - {row["id"] for row in execute("SELECT id FROM ports")}
    in_policies = {
        (key.removeprefix(POLICIES), port)
        for key, policy in site.etcd.dump(POLICIES).items()
        for rule in (*policy["spec"]["ingress"], *policy["spec"]["egress"])
        for port in rule.get("destination", {}).get("ports", ())
    }
    with_endpoints = {each["spec"]["endpoint"] for each in site.etcd.dump(ENDPOINTS).values()}
    return (revoked & in_policies) | (deleted & with_endpoints)
