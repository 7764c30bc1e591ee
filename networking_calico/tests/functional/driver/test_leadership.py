"""Two Neutron servers on one database and one etcd."""

import concurrent.futures

from networking_calico.tests.functional.driver.cloud import Cloud
from networking_calico.tests.rig.keys import ELECTION_KEY
from networking_calico.tests.rig.process import START_TIMEOUT
from networking_calico.tests.rig.waiting import eventually

# For a new leader, and for the repair of drift.
PROMISED_SECONDS = 30


class Pair:
    def __init__(self, own_neutron, etcd, database):
        self.etcd = etcd
        self.servers = {}
        for name, repairs in (("one", "never"), ("two", "always")):
            options = {"elector_name": name, "startup_resync": "never", "recovery_resync": repairs}
            self.servers[name] = own_neutron(name, {"calico": options})
        with concurrent.futures.ThreadPoolExecutor() as pool:
            list(pool.map(lambda server: server.start(), self.servers.values()))
        for server in self.servers.values():
            eventually(lambda own=server: "stands for election" in own.log(), START_TIMEOUT)
        self.clouds = {name: Cloud(each, etcd, database) for name, each in self.servers.items()}

    def claims_to_lead(self, name):
        log = self.servers[name].workers.log_of_this_run()
        return log.count("is now the leader") > log.count("is no longer the leader")

    def settle(self):
        """Wait until both stand and one leads. Returns the leader's cloud, then the other's."""

        def roles():
            for server in self.servers.values():
                assert "stands for election" in server.workers.log_of_this_run()
            holder = (self.etcd.get(ELECTION_KEY) or "").partition(":")[0]
            assert [name for name in self.servers if self.claims_to_lead(name)] == [holder]
            return sorted(self.clouds, key=lambda name: name != holder)

        return [self.clouds[name] for name in eventually(roles, PROMISED_SECONDS)]

    def if_one_leads_see_that_two_repairs(self, port):
        if self.claims_to_lead("one"):
            self.etcd.delete(self.clouds["one"].endpoint_key(port, "host-a"))
            eventually(lambda: "repaired drift" in self.servers["two"].log(), PROMISED_SECONDS)
            assert self.clouds["one"].endpoints(port)
            assert "repaired drift" not in self.servers["one"].log()
            # Felix's report is older than the new endpoint, so it counts only from a heartbeat.
            self.clouds["one"].felix["host-a"].heartbeat()


def test_one_leader_remains_and_no_status_change_is_lost(own_neutron, etcd, database):
    pair = Pair(own_neutron, etcd, database)
    leader, standby = pair.settle()
    standby.bring_up_hosts()
    felix, network = standby.felix["host-a"], standby.network()
    port, withdrawn = standby.vm_port(network), standby.vm_port(network)
    for each in (port, withdrawn):
        standby.come_up(each)
        standby.await_status(each, "ACTIVE")
    pair.if_one_leads_see_that_two_repairs(port)

    # The leader hears nothing of a rebind on another server, and Felix has nothing new to say.
    leader.neutron.workers.pause()
    assert standby.update_port(port, binding__profile={"edited": "yes"})["status"] == "DOWN"
    standby.await_status(port, "ACTIVE")

    felix.report(port, "down")
    felix.withdraw(withdrawn)
    standby.await_status(port, "DOWN")
    standby.await_status(withdrawn, "ERROR")
    leader.neutron.workers.resume()
    assert pair.settle() == [standby, leader]
    pair.if_one_leads_see_that_two_repairs(port)

    etcd.revoke(etcd.lease_of(ELECTION_KEY))
    felix.report(port, "up")
    standby.await_status(port, "ACTIVE")

    leader, standby = pair.settle()
    leader.neutron.workers.stop()
    assert "no longer the leader: it is stopping" in leader.neutron.workers.log_of_this_run()
    felix.report(port, "error")
    standby.await_status(port, "ERROR")
    leader.neutron.workers.start()
    assert pair.settle() == [standby, leader]

    standby.neutron.workers.kill()
    felix.report(port, "up")
    leader.await_status(port, "ACTIVE")
    assert "0 agents and 1 ports to update" in leader.neutron.workers.log_of_this_run()
