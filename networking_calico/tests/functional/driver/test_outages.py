"""The API works through faults of etcd and Keystone, and etcd catches up by itself."""

import concurrent.futures
import random
import re
import uuid

from networking_calico.tests.functional.driver.cloud import HOSTS
from networking_calico.tests.rig.api import ApiError
from networking_calico.tests.rig.keys import PROJECT_NAME
from networking_calico.tests.rig.waiting import eventually

RECOVERED = "Calico driver has recovered: wrote a backlog of"


def test_changes_made_while_etcd_is_down_land_when_it_returns(cloud, network):
    group = cloud.api.create("security_group", name="web")
    rule = cloud.api.create(
        "security_group_rule", security_group_id=group["id"], direction="ingress"
    )
    doomed = cloud.vm_port(network)
    cloud.await_no_pending_work()
    recoveries = cloud.neutron.log().count(RECOVERED)

    cloud.etcd.stop()
    cloud.api.delete("security_group_rule", rule["id"])
    cloud.api.delete("port", doomed["id"])
    new = cloud.vm_port(network)
    cloud.etcd.start()

    eventually(lambda: cloud.endpoints(new) and not cloud.endpoints(doomed), timeout=15)
    eventually(lambda: cloud.policy(group)["spec"]["ingress"] == [], timeout=15)
    eventually(lambda: cloud.neutron.log().count(RECOVERED) > recoveries)
    assert [row for row in cloud.pending() if row["last_error"]] == []
    for deferred in (f"port {doomed['id']}", f"port {new['id']}", f"group {group['id']}"):
        lines = re.findall(f".*Calico driver deferred {deferred}", cloud.neutron.log())
        assert [" [None req-" in line or " [req-" in line for line in lines] == [True]
    cloud.assert_in_sync()


def test_a_silent_etcd_does_not_hang_the_api(cloud, network):
    cloud.etcd.pause()
    port = cloud.vm_port(network)
    assert f"deferred port {port['id']}: no answer within 2 s" in cloud.neutron.log()
    cloud.etcd.resume()

    eventually(lambda: cloud.endpoints(port), timeout=15)
    cloud.await_no_pending_work()
    cloud.assert_in_sync()


def test_project_labels_are_added_once_keystone_answers(cloud):
    network, project = cloud.network(shared=True), uuid.uuid4().hex
    cloud.keystone.projects[project] = {"name": "late", "parent_id": None}

    cloud.keystone.hang()
    port = cloud.vm_port(network, project_id=project)
    assert (
        PROJECT_NAME
        not in eventually(lambda: cloud.endpoints(port))["host-a"]["metadata"]["labels"]
    )
    cloud.keystone.recover()

    eventually(lambda: cloud.endpoint(port)["metadata"]["labels"].get(PROJECT_NAME) == "late")
    cloud.assert_in_sync()


class Storm:
    """Seeded API calls that contend for the same few objects."""

    def __init__(self, cloud):
        self.cloud = cloud
        self.network = cloud.network()
        self.groups = [cloud.api.create("security_group", name="storm")["id"] for _ in range(3)]
        self.ports = [cloud.vm_port(self.network) for _ in range(4)]

    def blow(self, seed, calls):
        choices = random.Random(seed)
        for _ in range(calls):
            try:
                self._one_call(choices)
            except ApiError as error:
                # Calls may collide with each other, but must never fail for etcd's sake.
                if error.status not in (404, 409):
                    raise

    def _one_call(self, choices):
        cloud, pick = self.cloud, choices.choice
        port, group, name = pick(self.ports), pick(self.groups), pick("abc")
        edits = [
            {"binding__host_id": pick(HOSTS), "binding__profile": {}},
            {"binding__profile": {"migrating_to": pick(HOSTS)}},
            {"admin_state_up": pick([True, True, False])},
            {"security_groups": choices.sample(self.groups, 2)},
            {"device_id": f"vm{name}"},
        ]
        rule = {"security_group_id": group, "direction": "ingress", "protocol": pick(range(60, 99))}
        pick(
            [
                *(lambda edit=edit: cloud.update_port(port, **edit) for edit in edits),
                lambda: cloud.api.delete("port", cloud.vm_port(self.network)["id"]),
                lambda: cloud.api.create("security_group_rule", **rule),
                lambda: cloud.api.update("security_group", group, name=name),
                lambda: cloud.api.update("network", self.network["id"], name=name),
            ]
        )()


def test_a_storm_of_calls_with_a_resync_and_a_restart_of_etcd(cloud):
    storm = Storm(cloud)
    start = cloud.etcd.revision()

    with concurrent.futures.ThreadPoolExecutor(5) as pool:
        gusts = [pool.submit(storm.blow, seed, calls=15) for seed in range(4)]
        resync = pool.submit(cloud.resync)
        eventually(lambda: cloud.etcd.revision() > start + 15, 120)
        cloud.etcd.restart()
        for gust in gusts:
            gust.result()
        assert "Traceback" not in resync.result().stderr

    def has_no_drift():
        assert cloud.resync("--check").result["changes"] == []
        return True

    eventually(has_no_drift)
    cloud.assert_in_sync()
