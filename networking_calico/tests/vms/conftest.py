"""One site and one running guest for all the tests. Each leaves it running, on either host."""

import os

import pytest

from networking_calico.tests.openstack.cloud import Cloud
from networking_calico.tests.rig.folder import temporary_folder
from networking_calico.tests.rig.openstack.client import Client
from networking_calico.tests.rig.vms.image import ECHO_PORT, upload_image
from networking_calico.tests.rig.vms.router import CLIENT
from networking_calico.tests.rig.vms.site import Site
from networking_calico.tests.vms.guest import Guest


@pytest.fixture(scope="session")
def site():
    with temporary_folder() as folder, Site(folder, os.environ.get("FELIX")) as started:
        yield started


@pytest.fixture(scope="session")
def cloud(site):
    return Cloud(site)


@pytest.fixture(scope="session")
def owner(site):
    """A member of a project whose default group admits the tests' pings and connections."""
    keystone = site.keystone
    keystone.add_user("member", f"projects/{keystone.add_project('web-shop')}", "member")
    member = Client(keystone.login("member", "web-shop"))
    [group] = member.network.get("security-groups", name="default")["security_groups"]
    inward = {"security_group_id": group["id"], "direction": "ingress", "remote_ip_prefix": CLIENT}
    echo = {"protocol": "tcp", "port_range_min": ECHO_PORT, "port_range_max": ECHO_PORT}
    for traffic in (echo, {"protocol": "icmp"}):
        member.network.post("security-group-rules", security_group_rule={**inward, **traffic})
    return member


@pytest.fixture(scope="session")
def image_id(site):
    return upload_image(site.admin.image, site.folder / "image")


@pytest.fixture(scope="session")
def boot(cloud, owner, image_id):
    size = {"name": "small", "ram": 160, "vcpus": 1, "disk": 1}
    flavor = cloud.admin.compute.post("flavors", flavor=size)["flavor"]
    return lambda: Guest(cloud, owner, flavorRef=flavor["id"], imageRef=image_id)


@pytest.fixture(scope="session")
def guest(boot):
    return boot()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A failure's report has what tells a guest that never booted from one that is cut off."""
    report = yield
    if report.failed and (site := getattr(item, "funcargs", {}).get("site")):
        consoles = "tail -n 15 /var/lib/nova/instances/*/console.log"
        for name, host in site.hosts.items():
            state = host.run("sh", "-c", f"ip address; ip route; ip neighbour; {consoles}; true")
            logs = (each[name].log()[-2000:] for each in (site.dhcp, site.felix))
            report.sections.append((f"Host {name}", "\n".join([state, *logs])))
    return report
