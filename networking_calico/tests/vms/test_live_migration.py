"""Live migrations that complete, and ones that must not. Each prints the pings that it lost."""

import contextlib

import pytest

from networking_calico.tests.openstack.cloud import patiently
from networking_calico.tests.vms.news import NewsForNova


def test_live_migration(cloud, guest):
    target = guest.other_host

    with guest.connect() as old_connection:
        with NewsForNova(cloud) as news, guest.pinged():
            assert guest.live_migrate() == "completed"
            guest.assert_works_on(target)

        assert old_connection.echoes()
        with guest.connect() as new_connection:
            assert new_connection.gateway_macs == old_connection.gateway_macs

    assert_nova_waited_for_the_target(news, guest.port_id)


@pytest.mark.long
def test_live_migration_with_two_ports(cloud, guest):
    source, target = guest.host, guest.other_host

    with guest.second_port() as second_port:
        guest.assert_works_on(source)
        with guest.connect() as connection, NewsForNova(cloud) as news, guest.pinged():
            assert guest.live_migrate() == "completed"
            guest.assert_works_on(target)
            assert connection.echoes()

    assert_nova_waited_for_the_target(news, guest.port_id)
    assert_nova_waited_for_the_target(news, second_port["id"])


def test_an_aborted_migration_leaves_the_guest_where_it_was(cloud, guest):
    source = guest.host

    with guest.connect() as connection, guest.pinged():
        with guest.stalled_migration(), NewsForNova(cloud) as news:
            guest.abort_migration()
            guest.assert_works_on(source)

        assert connection.echoes()

    assert news.ready_on_target(guest.port_id) == []


@pytest.mark.long
def test_a_migration_to_a_silent_felix_is_rolled_back(site, guest):
    with guest.connect() as connection, dead_felix(site, guest.other_host):
        assert_migration_times_out(site, guest)

        assert connection.echoes()


def test_a_migration_back_to_a_dead_felix_is_rolled_back(site, guest):
    """The "up" that it left behind was about the guest's earlier stay."""
    first_host = guest.host
    patiently(lambda: site.felix[first_host].report_on(guest.port) == "up")

    with guest.connect() as connection, dead_felix(site, first_host):
        assert guest.live_migrate() == "completed"
        guest.await_status("ACTIVE")
        assert site.felix[first_host].report_on(guest.port) == "up"

        assert_migration_times_out(site, guest)

        assert connection.echoes()


@contextlib.contextmanager
def dead_felix(site, host):
    """Neutron takes it for alive throughout, as it does for `agent_down_time` after any death.

    Otherwise, on a slow machine, the port would fail to bind and Nova would never wait.
    """
    site.felix[host].kill()
    try:
        site.database.execute(
            "UPDATE agents SET heartbeat_timestamp = '2100-01-01' WHERE host = :host", host=host
        )
        yield
    finally:
        site.felix[host].start()


def assert_migration_times_out(site, guest):
    source = guest.host
    compute = site.nova.computes[source]
    earlier_timeouts = compute.log().count("Timed out waiting for events")

    with guest.pinged():
        assert guest.live_migrate() != "completed", "the guest moved to a host with no Felix"

    assert compute.log().count("Timed out waiting for events") > earlier_timeouts
    guest.assert_works_on(source)


def assert_nova_waited_for_the_target(news, port_id):
    """Nova starts to move the guest at its first event, so no other cause may send that one."""
    assert news.ready_on_target(port_id), news.timeline(port_id)
    assert news.ready_on_target(port_id)[0] <= news.plugged(port_id)[0], news.timeline(port_id)
