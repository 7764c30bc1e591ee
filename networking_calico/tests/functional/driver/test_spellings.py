"""However a reference to an object is spelled, etcd gets what the plain spelling would give."""

import copy
import json
import random
import re

import pytest
from sqlalchemy.sql.expression import TableClause

from networking_calico.sources import schema
from networking_calico.tests.functional.driver.changes import EveryChange
from networking_calico.tests.functional.resync.deployment import Run
from networking_calico.tests.rig.api import Api, ApiError
from networking_calico.tests.rig.keys import ELECTION_KEY
from networking_calico.tests.rig.waiting import eventually

UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# A device ID is any text to Neutron, and refers to none of its rows.
REFERENCE = re.compile(rf'(?<!"device_id": "){UUID.pattern}')
READ = {each.name: each for each in vars(schema).values() if isinstance(each, TableClause)}
FOREIGN_KEYS = """
    SELECT table_name AS child, column_name AS own FROM information_schema.key_column_usage
    WHERE table_schema = DATABASE() AND referenced_column_name = 'id'
        AND referenced_table_name != 'standardattributes' ORDER BY 1, 2
"""
# Some that Neutron alone stores as it got them. It fails on many of the others, if they are odd.
STORED_AS_SPELLED = [
    ("ports", "network_id"),
    ("securitygrouprules", "security_group_id"),
    ("securitygrouprules", "remote_group_id"),
    ("floatingips", "fixed_port_id"),
]
MIRRORED = "/calico/resources/", "/calico/dhcp/"


class Respelling(Api):
    """Respells every reference in a request. If Neutron refuses, it tries each one alone."""

    dice = None  # With none, it leaves requests as they are.
    accepted = 0

    def request(self, method, path, body=None, query=None):
        if not self.dice:
            return super().request(method, path, body, query)
        text = json.dumps([path, body])
        ids = list(dict.fromkeys(REFERENCE.findall(text)))
        self.dice.shuffle(ids)
        for chosen in (ids, *([each] for each in ids if ids[1:])):
            respelled = text
            for each in chosen:
                respelled = respelled.replace(each, self._respell(each))
            try:
                reply = super().request(method, *json.loads(respelled), query)
            except ApiError as error:
                if error.status not in (400, 404):
                    raise
            else:
                self.accepted += bool(chosen)
                return reply
        return super().request(method, path, body, query)

    def _respell(self, plain):
        mixed = "".join(self.dice.choice([each, each.upper()]) for each in plain)
        return plain.upper() if mixed == plain else mixed


@pytest.fixture(scope="module")
def api(shared_cloud):
    return Respelling(shared_cloud.api.url)


@pytest.fixture(scope="module")
def changes(shared_cloud, api):
    cloud = copy.copy(shared_cloud)
    cloud.api = api
    return EveryChange(cloud)


def references(cloud):
    """The database's own list of them, among the columns that we read."""
    keys = cloud.database.execute(FOREIGN_KEYS)
    return [
        (e["child"], e["own"])
        for e in keys
        if e["child"] in READ and e["own"] in READ[e["child"]].c
    ]


def respell(cloud, table, column, spelling):
    """Returns how many rows now have an odd spelling."""
    cloud.database.execute_unchecked(f"UPDATE {table} SET {column} = {spelling.format(column)}")
    odd = f"SELECT 1 FROM {table} WHERE CAST({column} AS BINARY) NOT RLIKE _binary'^[-_0-9a-z]*$'"
    return len(cloud.database.execute(odd))


def make_plain(cloud, table, column):
    assert not respell(cloud, table, column, "REPLACE(LOWER({}), 'é', 'e')")


def assert_in_sync(cloud, context):
    check = Run(["--config-file", str(cloud.neutron.conf_path), "--check"])
    result = check.run(pause=lambda _: cloud.await_no_pending_work())
    assert (result["error"], result["changes"]) == (None, []), context


def make_each_step(cloud, changes):
    for step in changes.next_steps():
        before = [cloud.etcd.revisions(prefix) for prefix in MIRRORED]
        step()
        if before == [cloud.etcd.revisions(prefix) for prefix in MIRRORED]:
            cloud.await_no_pending_work()  # A busy machine may make a hook miss its call.
            assert before != [cloud.etcd.revisions(prefix) for prefix in MIRRORED]


def test_every_foreign_key_that_we_read_is_declared_as_a_reference(cloud):
    types = {key: READ[key[0]].c[key[1]].type for key in references(cloud)}

    assert ("ports", "network_id") in types
    assert [key for key, own in types.items() if not isinstance(own, schema.Reference)] == []


def test_every_change_lands_with_its_references_respelled_in_the_api(cloud, api, changes):
    for key in references(cloud):
        make_plain(cloud, *key)  # Other tests of this cloud leave respelled rows.
    api.dice = random.Random(1)
    try:
        make_each_step(cloud, changes)
    finally:
        api.dice = None

    assert api.accepted > len(changes) / 2
    assert [key for key in references(cloud) if respell(cloud, *key, "{}")] == []
    assert_in_sync(cloud, "afterwards")


@pytest.mark.usefixtures("changes")
def test_a_resync_changes_nothing_with_each_reference_respelled_in_sql(cloud):
    dice, tried = random.Random(2), set()
    for table, column in references(cloud):
        spelling = dice.choice(["UPPER({})", "REPLACE(UPPER({}), 'E', 'é')"])
        if respell(cloud, table, column, spelling):
            tried.add(table)
            assert_in_sync(cloud, (table, column, spelling))
            make_plain(cloud, table, column)

    assert tried >= {"ports", "ipallocations", "securitygroupportbindings", "floatingips"}


def test_every_change_lands_on_rows_that_are_stored_respelled(cloud, changes):
    for key in STORED_AS_SPELLED:
        assert respell(cloud, *key, "UPPER({})")
    try:
        make_each_step(cloud, changes)
    finally:
        for key in STORED_AS_SPELLED:
            make_plain(cloud, *key)

    assert_in_sync(cloud, "afterwards")


def test_an_address_that_is_stored_respelled_can_be_removed_once_there_is_a_new_leader(cloud):
    addresses = cloud.api.create("address_group", addresses=["192.0.2.0/24"])
    group = cloud.api.create("security_group", name="office")
    rule = {"direction": "ingress", "remote_address_group_id": addresses["id"]}
    cloud.api.create("security_group_rule", security_group_id=group["id"], **rule)
    assert respell(cloud, "address_associations", "address_group_id", "UPPER({})")

    cloud.etcd.delete(ELECTION_KEY)

    eventually(lambda: not respell(cloud, "address_associations", "address_group_id", "{}"))
    body = {"addresses": ["192.0.2.0/24"]}
    cloud.api.request("PUT", f"address-groups/{addresses['id']}/remove_addresses", body)
    eventually(lambda: cloud.policy(group)["spec"]["ingress"] == [])
