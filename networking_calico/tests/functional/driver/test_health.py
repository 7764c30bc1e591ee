"""`calico-neutron` and /healthcheck, beside a running Neutron."""

import re

from networking_calico.tests.rig.command import calico_neutron
from networking_calico.tests.rig.loopback import http_session
from networking_calico.tests.rig.waiting import eventually


def healthcheck(cloud):
    with http_session() as session:
        reply = session.get(f"{cloud.neutron.url}/healthcheck", timeout=60)
    return reply.status_code, reply.text.splitlines()[-1]


def test_a_vm_that_has_just_booted_is_well_and_so_is_the_cloud(cloud, network):
    port = cloud.vm_port(network)
    cloud.come_up(port)
    cloud.await_status(port, "ACTIVE")
    cloud.await_no_pending_work()

    explained, status = (
        calico_neutron(*question, "--config-file", cloud.neutron.conf_path)
        for question in (["explain", port["device_id"]], ["status"])
    )

    assert (explained.returncode, status.returncode) == (0, 0), explained.stdout + status.stdout


def test_the_log_line_of_a_change_names_its_user_and_project(cloud):
    tenant = cloud.api.as_new_project()

    group = tenant.create("security_group", name="logged")

    line = rf"req-\S+ [0-9a-f]{{32}} {tenant.project_id} .*Calico driver creating .*{group['id']}"
    eventually(lambda: re.search(line, cloud.neutron.log()))


def test_the_healthcheck_fails_while_a_check_is_critical(cloud):
    eventually(lambda: healthcheck(cloud) == (200, "OK: all is well"))

    cloud.etcd.stop()
    eventually(lambda: healthcheck(cloud) == (503, "CRITICAL: etcd"))
    cloud.etcd.start()

    eventually(lambda: healthcheck(cloud)[0] == 200, 60)
