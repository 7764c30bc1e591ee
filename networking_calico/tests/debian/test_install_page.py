"""After the install page's steps, Debian's own Neutron works with the driver."""

import itertools
import re
import shlex

import pytest

from networking_calico.config import files
from networking_calico.tests.debian import page
from networking_calico.tests.functional.driver.cloud import vm_port_fields
from networking_calico.tests.rig.process import START_TIMEOUT
from networking_calico.tests.rig.waiting import eventually

EXIT_BAD_CONFIG = {"calico-neutron status": 3, "calico-resync --check": 2}


@pytest.fixture(scope="session")
def ranges():
    """The recipes share one database, in which subnets may not overlap."""
    return (f"10.65.{number}.0/24" for number in itertools.count())


@pytest.fixture
def port(cloud, ranges):
    network = cloud.api.create("network")
    cloud.api.create("subnet", network_id=network["id"], ip_version=4, cidr=next(ranges))
    made = cloud.api.create("port", **vm_port_fields(network, cloud.felix.host))
    yield made
    cloud.api.delete("port", made["id"])


def test_a_port_becomes_active_with_port_security_and_nova_hears(cloud, port):
    assert port["binding:vif_type"] == "tap"
    assert port["port_security_enabled"] is True
    eventually(lambda: cloud.etcd.endpoints_of(port["id"]))

    cloud.felix.report(port, "up")

    eventually(lambda: cloud.api.show("port", port["id"])["status"] == "ACTIVE", START_TIMEOUT)
    eventually(lambda: port["id"] in str(cloud.nova.events), START_TIMEOUT)


def test_the_commands_judge_the_etcd_of_server_conf_d_with_no_flags(cloud, port):
    def passes(line):
        outcome = cloud.host.outcome_of(line)
        assert outcome.returncode == 0, outcome.stdout + outcome.stderr
        return outcome.stdout

    status, check = page.block_with("calico-resync --check").splitlines()

    assert f"controller:{cloud.etcd.port}" in eventually(lambda: passes(status), START_TIMEOUT)
    report = eventually(lambda: passes(check), START_TIMEOUT)
    assert re.search(r"(?m)^endpoints +1 +1 +1 ", report)


def test_the_commands_read_the_workers_files_in_the_workers_order(cloud):
    started_with = shlex.split(cloud.host.shell("/etc/init.d/neutron-periodic-workers show-args"))

    read = [
        f"{flag}={path.removeprefix(str(cloud.host.root))}"
        for flag, path in files.read_by_the_services(cloud.host.root)
    ]

    assert read == [word for word in started_with if word.startswith("--config-")]


@pytest.mark.parametrize("name", ["server.conf.d", "server.conf.d/etcd.conf", "plugins/ml2"])
def test_what_a_user_cant_read_is_an_error(cloud, name):
    path = cloud.host.path(f"/etc/neutron/{name}")
    mode = path.stat().st_mode
    path.chmod(0)
    try:
        outcomes = {
            command: cloud.host.outcome_of(f"sudo -u neutron {command}")
            for command in EXIT_BAD_CONFIG
        }
    finally:
        path.chmod(mode)

    for command, outcome in outcomes.items():
        assert outcome.returncode == EXIT_BAD_CONFIG[command], outcome.stderr
        assert re.search(f"can't .*/etc/neutron/{name}", outcome.stderr)


def test_every_service_runs_as_neutron_and_logs_no_error(cloud):
    eventually(
        lambda: "Startup resync result" in cloud.host.logs()["neutron-periodic-workers.log"],
        START_TIMEOUT,
    )

    for service in page.services_to_restart():
        log = f"{service}.log"
        assert cloud.host.shell(f"stat -c %U /var/log/neutron/{log}").strip() == "neutron"
        assert re.findall(r".* (?:ERROR|CRITICAL) .*", cloud.host.logs()[log]) == []


def test_the_api_writes_to_etcd_itself_under_debians_uwsgi_file(cloud, port):
    """That file has ``enable-threads = false``, and the driver writes from threads."""
    eventually(lambda: cloud.etcd.endpoints_of(port["id"]))
    cloud.host.shell("/etc/init.d/neutron-periodic-workers stop")
    try:
        cloud.api.update("port", port["id"], admin_state_up=False)

        eventually(lambda: not cloud.etcd.endpoints_of(port["id"]))
    finally:
        cloud.host.start("neutron-periodic-workers")
