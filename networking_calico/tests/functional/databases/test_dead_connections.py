"""The driver's connections to the database die silently, as they do when an address moves."""

from networking_calico.tests.functional.databases.neutron import OpenRule, running_cloud
from networking_calico.tests.rig.waiting import eventually


def test_the_call_returns_before_the_driver_gives_up_and_the_rule_then_closes(
    folder, database, etcd, proxy
):
    with running_cloud(folder, database, etcd, proxy.port) as cloud:
        rule = OpenRule(cloud)
        eventually(rule.is_open)
        dead = proxy.swallow(only_marked=True)
        assert dead

        rule.revoke()
        assert not all(link.client_has_left for link in dead)

        # The driver gives a connection 10 s, and what is left lands within 20 s.
        eventually(rule.is_closed, timeout=30)
        eventually(lambda: any(link.client_has_left for link in dead))
