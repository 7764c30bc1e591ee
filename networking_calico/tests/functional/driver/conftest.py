"""One Neutron that most tests share. Each makes its own objects in it."""

import contextlib
import json

import pytest

from networking_calico.tests.functional.driver.cloud import LONG_LIVED_AGENTS, Cloud
from networking_calico.tests.functional.driver.trap import Trap
from networking_calico.tests.rig.api import PROJECT_ID
from networking_calico.tests.rig.conf import merge_sections
from networking_calico.tests.rig.etcd import Etcd
from networking_calico.tests.rig.keystone import Keystone
from networking_calico.tests.rig.neutron import Neutron
from networking_calico.tests.rig.nova import Nova
from networking_calico.tests.rig.waiting import eventually

GRANTED_V4, GRANTED_V6 = "100.64.0.0/10", "fd64::/32"
# Plain ML2, with every service plugin that loads, and the other value of each option.
OTHER_SETTINGS = {
    "DEFAULT": {"core_plugin": "ml2", "service_plugins": "router,qos,segments,port_forwarding"},
    "ml2": {
        "mechanism_drivers": "calico",
        "type_drivers": "local,flat,vlan",
        "extension_drivers": "port_security,qos,dns_domain_ports",
    },
    "ml2_type_vlan": {"network_vlan_ranges": "physical"},
    "calico": {"address_groups": "networksets", "tenant_ranges": f"{GRANTED_V4}, {GRANTED_V6}"},
}
# By default, each release of Neutron from 25 on gives the manager role some of these.
MANAGERS_RIGHTS = {
    rule: f"rule:context_is_admin or role:service or role:manager{others}"
    for rule, others in (
        ("create_floatingip:floating_ip_address", ""),
        ("create_port:fixed_ips:ip_address", " or rule:network_owner"),
        ("create_port:allowed_address_pairs", " or rule:network_owner"),
        ("create_port:allowed_address_pairs:ip_address", " or rule:network_owner"),
    )
}


@pytest.fixture(scope="package")
def shared_cloud(session_folder, mariadb_databases):
    folder, database = session_folder / "cloud", mariadb_databases.create()
    with Etcd(folder / "etcd") as etcd, Keystone() as keystone, Nova() as nova:
        keystone.projects[PROJECT_ID] = {"name": "Web Shop", "parent_id": "default"}
        sections = merge_sections(LONG_LIVED_AGENTS, Trap.SECTIONS)
        with Neutron(folder, database, etcd, keystone, nova, sections) as neutron:
            cloud = Cloud(neutron, etcd, database)
            cloud.keystone, cloud.nova = keystone, nova
            cloud.bring_up_hosts()
            eventually(lambda: "Startup resync result" in neutron.log(), 60)
            yield cloud


@pytest.fixture
def cloud(shared_cloud):
    yield shared_cloud
    shared_cloud.etcd.start()
    shared_cloud.keystone.recover()


@pytest.fixture(scope="package")
def other_cloud(session_folder, mariadb_databases):
    folder, database = session_folder / "features", mariadb_databases.create()
    folder.mkdir()
    (policy_file := folder / "policy.json").write_text(json.dumps(MANAGERS_RIGHTS))
    policy = {"oslo_policy": {"policy_file": policy_file}}
    sections = merge_sections(LONG_LIVED_AGENTS, OTHER_SETTINGS, policy)
    with (
        Etcd(folder / "etcd") as etcd,
        Neutron(folder, database, etcd, overrides=sections, api_workers=1) as neutron,
    ):
        cloud = Cloud(neutron, etcd, database)
        cloud.bring_up_hosts()
        yield cloud


@pytest.fixture(params=["cloud", "other_cloud"])
def either_cloud(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="package")
def network(shared_cloud):
    """For tests that need a network and don't change it."""
    return shared_cloud.network(name="shared")


@pytest.fixture
def own_neutron(folder, database, etcd):
    """Makes Neutron servers of the test's own, not yet started, on one database and one etcd."""
    with contextlib.ExitStack() as stack:

        def make(name="neutron", overrides=None, **options):
            sections = merge_sections(LONG_LIVED_AGENTS, overrides or {})
            neutron = Neutron(
                folder / name, database, etcd, overrides=sections, api_workers=1, **options
            )
            stack.callback(neutron.close)
            return neutron

        yield make


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A failure's report ends with Neutron's last errors, because a reply of 500 names no cause."""
    report = yield
    clouds = (each for each in getattr(item, "funcargs", {}).values() if isinstance(each, Cloud))
    if report.failed and (cloud := next(clouds, None)):
        errors = [line for line in cloud.neutron.log().splitlines() if " ERROR " in line]
        report.sections.append(("Neutron's last errors", "\n".join(errors[-15:])))
    return report
