"""The namespace in which the tests run is the compute host. It also has etcd on its loopback."""

import contextlib
import tempfile
import uuid
from pathlib import Path

import pytest

from networking_calico.tests.rig.dhcp_agent import Agent
from networking_calico.tests.rig.dhcp_guest import HOST_NAME, Guest, endpoint_document, key_of
from networking_calico.tests.rig.etcd import Etcd
from networking_calico.tests.rig.folder import temporary_folder
from networking_calico.tests.rig.keys import CLUSTER_INFORMATION, SUBNETS
from networking_calico.tests.rig.namespaces import ip, refuse_the_machines_network
from networking_calico.tests.rig.process import run


class Site:
    """Writes keys as a driver does, and boots guests."""

    def __init__(self, folder, etcd, stack):
        self.folder, self.etcd, self.stack = folder, etcd, stack
        self.agent = stack.enter_context(contextlib.closing(Agent(folder, HOST_NAME, etcd)))
        self.network = str(uuid.uuid4())
        etcd.put(CLUSTER_INFORMATION, {"spec": {"datastoreReady": True}})

    def subnet(self, cidr, gateway, network=None, key=None, mode=None, **fields):
        """Returns its key."""
        key = key or SUBNETS + str(uuid.uuid4())
        modes = {"ipv6_ra_mode": mode, "ipv6_address_mode": mode} if mode else {}
        basics = {"network_id": network or self.network, "cidr": cidr, "gateway_ip": gateway}
        self.etcd.put(key, {**basics, "host_routes": [], **modes, **fields})
        return key

    def boot(self, *addresses, network=None, mtu=1500, **options):
        guest = self.guest(endpoint_document(network or self.network, *addresses, **options))
        self.write(guest)
        guest.plug(mtu)
        return guest

    def guest(self, document):
        """One with neither a key nor a tap."""
        return self.stack.enter_context(Guest(self.folder, document))

    def write(self, guest):
        self.etcd.put(key_of(guest.document), guest.document)


@pytest.fixture(scope="session")
def session_folder():
    refuse_the_machines_network("tools/test-dhcp")
    run("sysctl", "net.ipv6.conf.default.accept_dad=0", "net.ipv6.conf.all.forwarding=1")
    ip(
        "link add uplink up type veth peer name switch",
        "link set switch up",
        "address add 192.0.2.11/24 dev uplink",
    )
    with temporary_folder() as folder:
        yield folder


@pytest.fixture(scope="session")
def shared_etcd(session_folder):
    with Etcd(session_folder / "etcd") as etcd:
        yield etcd


@pytest.fixture
def folder(session_folder):
    return Path(tempfile.mkdtemp(dir=session_folder))


@pytest.fixture
def site_on(folder):
    """Call it with an etcd. The agent is not yet started."""
    with contextlib.ExitStack() as stack:
        yield lambda etcd: Site(folder, etcd, stack)


@pytest.fixture
def idle_site(site_on, shared_etcd):
    shared_etcd.start()
    shared_etcd.wipe()
    return site_on(shared_etcd)


@pytest.fixture
def site(idle_site):
    idle_site.agent.start()
    yield idle_site
    assert "met a bug" not in idle_site.agent.log()
