"""Neutron announces each change of status on RabbitMQ, and waits while it is away."""

from networking_calico.tests.rig.waiting import eventually

HOST = "compute-a"


def test_an_outage_is_warned_of_while_it_lasts_and_loses_no_status(cloud):
    servers = cloud.servers
    port_id = cloud.vm_port(servers.keystone.add_project("outage"), HOST)["id"]
    tap, taps = f"tap{port_id[:11]}", servers.nova.taps[HOST]
    taps.attach(tap)
    eventually(lambda: f"Port {port_id} went from DOWN to ACTIVE" in servers.neutron.log())

    servers.rabbitmq.broker.kill()
    try:
        taps.remove(tap)
        stuck = f"Writing the port status of {port_id} has been stuck"
        [warning] = eventually(
            lambda: [line for line in servers.neutron.log().splitlines() if stuck in line], 60
        )
        assert cloud.port(port_id)["status"] == "DOWN"
        taps.attach(tap)
    finally:
        servers.rabbitmq.broker.start()

    assert "the message bus" in warning
    cloud.await_port(port_id, "ACTIVE", HOST, [HOST])
    cloud.admin.network.delete(f"ports/{port_id}")
