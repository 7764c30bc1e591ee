"""A healthy cloud with no Neutron: what its workers and Felix would leave is put there directly."""

import json
import time
import uuid

import pytest
from oslo_utils import timeutils

from networking_calico.commands import neutron
from networking_calico.tests.rig.felix import Felix
from networking_calico.tests.rig.keys import ELECTION_KEY, V3

AGENT = "Calico per-host agent (felix)"


class Healthy:
    """Ports 0 and 2 are on compute-0, and 1 and 3 on compute-1."""

    def __init__(self, deployment, capsys):
        self.site, self.etcd, self.database = deployment, deployment.etcd, deployment.database
        self.cloud = deployment.seed(hosts=2)
        self._capsys = capsys
        assert deployment.resync()["ok"]
        self.felix = [Felix(self.etcd, host) for host in self.cloud.hosts]
        self.etcd.put(ELECTION_KEY, "control-1:42")
        for felix in self.felix:
            felix.heartbeat()
            now = timeutils.utcnow().isoformat(" ", "seconds")
            agent = {"id": str(uuid.uuid4()), "agent_type": AGENT, "host": felix.host}
            agent |= {"binary": "", "topic": "", "configurations": "{}"}
            agent |= dict.fromkeys(("created_at", "started_at", "heartbeat_timestamp"), now)
            self.database.insert("agents", [agent])
        for number in range(len(self.cloud.ports)):
            self.felix[number % 2].report(self.port(number), "up")
        self.marker = deployment.prepare().marker
        self.marker.advance(as_worker=True)

    def port(self, number):
        return {"id": self.cloud.ports[number], "device_id": self.cloud.devices[number]}

    def add_pending(self, target, age, **columns):
        now = int(time.time())
        row = {"id": uuid.uuid4().hex, "kind": "port", "target": target, "request_id": ""}
        row |= {"large": False, "attempts": 1, "last_error": "", "due_at": now}
        self.database.insert("calico_pending", [row | {"created_at": now - age} | columns])

    def rewind(self):
        """etcd was rewound, and has been repaired. Each Felix started well before that."""
        self.database.execute(
            "UPDATE calico_markers SET rewound_at = advanced_at + 90, trusted_at = advanced_at"
        )

    def ask(self, *args):
        """Run the command in this process. Returns its exit code and its output."""
        self._capsys.readouterr()
        code = neutron.main([*args, "--config-file", str(self.site.write_conf())])
        return code, self._capsys.readouterr().out

    def ask_json(self, *args):
        code, text = self.ask(*args, "--format", "json")
        return code, json.loads(text)

    def problems(self):
        """The exit code of `status`, and each check that is not OK with its summary and cure."""
        code, document = self.ask_json("status")
        bad = [check for check in document["checks"] if check["status"] != "ok"]
        assert all(check["cure"] for check in bad)
        return code, {check["name"]: f"{check['summary']} {check['cure']}" for check in bad}


@pytest.fixture
def healthy(site, capsys):
    return Healthy(site, capsys)


@pytest.fixture
def cloud(healthy):
    """With all egress allowed."""
    healthy.database.execute(
        "UPDATE securitygrouprules SET protocol = NULL, port_range_min = NULL, "
        "port_range_max = NULL, remote_ip_prefix = NULL WHERE port_range_min = 1003"
    )
    healthy.site.resync()
    return healthy


def put(cloud, path, labels=None, **spec):
    cloud.etcd.put(f"{V3}/{path}", {"metadata": {"labels": labels or {}}, "spec": spec})
