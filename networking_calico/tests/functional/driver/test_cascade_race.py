"""Neutron's "in use" checks take no lock, so what is made just after one is deleted by cascade."""

import concurrent.futures
import contextlib

import sqlalchemy as sa

from networking_calico.tests.rig.waiting import eventually


@contextlib.contextmanager
def deletion_held_after_its_check(cloud, address_group):
    """Neutron deletes the addresses first, so a lock on those leaves the group's own row free."""
    lock = sa.text("SELECT * FROM address_associations WHERE address_group_id = :id FOR UPDATE")
    held = "SELECT 1 FROM information_schema.processlist WHERE info LIKE 'DELETE FROM address_as%'"
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        with cloud.database.engine.begin() as connection:
            connection.execute(lock, {"id": address_group["id"]})
            deletion = pool.submit(cloud.api.delete, "address_group", address_group["id"])
            eventually(lambda: cloud.database.execute(held))
            yield
        deletion.result()


def test_a_rule_that_is_made_while_its_address_group_is_being_deleted_goes_with_it(cloud):
    addresses = cloud.api.create("address_group", addresses=["192.0.2.0/24"])

    with deletion_held_after_its_check(cloud, addresses):
        group = cloud.api.create("security_group", name="db")
        rule = cloud.api.create(
            "security_group_rule",
            security_group_id=group["id"],
            direction="ingress",
            remote_address_group_id=addresses["id"],
        )
        assert eventually(lambda: cloud.policy(group)["spec"]["ingress"])
        cloud.await_no_pending_work()

    assert cloud.api.list("security_group_rule", id=rule["id"]) == []
    assert cloud.policy(group)["spec"]["ingress"] == []
