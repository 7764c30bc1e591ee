"""Guests are served whatever becomes of the agent, of a dnsmasq, or of etcd."""

import itertools
import json
import os
import re
import signal
import subprocess
import textwrap
from pathlib import Path

import pytest
import requests

from networking_calico.etcd.errors import EtcdError
from networking_calico.tests import CHECKOUT
from networking_calico.tests.rig.certificates import make_certificates
from networking_calico.tests.rig.dhcp_guest import HOST_NAME, annotate, endpoint_document, key_of
from networking_calico.tests.rig.etcd import Etcd
from networking_calico.tests.rig.keys import CLUSTER_INFORMATION, ENDPOINTS, SUBNETS, V3
from networking_calico.tests.rig.namespaces import ip
from networking_calico.tests.rig.process import Daemon, run
from networking_calico.tests.rig.waiting import eventually

WATCHES = 'grpc_server_started_total{grpc_method="Watch",grpc_service="etcdserverpb.Watch"'
HEARTBEAT = f"/calico/felix/v2/no-region/host/{HOST_NAME}/dhcp_agent"


@pytest.fixture
def guest(site):
    site.subnet("10.65.0.0/24", "10.65.0.1")
    booted = site.boot("10.65.0.7")
    booted.lease()
    eventually(lambda: len(site.agent.dnsmasqs()) == 2)
    return booted


def rename(site, guest, name):
    """A barrier: once the guest has this name, the agent has seen all that came before."""
    annotate(guest.document, fqdn=name)
    site.write(guest)
    guest.lease(hostname=name)


def test_tap_endpoint_and_subnet_may_come_in_any_order(site):
    for number, order in enumerate(itertools.permutations(range(3))):
        guest = site.guest(endpoint_document(f"network-{number}", f"10.{number}.0.7"))
        subnet = (f"10.{number}.0.0/24", f"10.{number}.0.1", f"network-{number}")
        steps = [(guest.plug,), (site.write, guest), (site.subnet, *subnet)]
        for call, *arguments in (steps[each] for each in order):
            call(*arguments)

        guest.lease(ip=f"10.{number}.0.7")


def test_a_tap_that_is_made_again_is_served_again(site, guest):
    guest.unplug()
    guest.plug()
    guest.lease()

    site.agent.stop()
    guest.unplug()
    guest.plug()
    site.agent.start()
    guest.lease()

    guest.unplug()
    eventually(lambda: not site.agent.dnsmasqs())


def test_a_deleted_port_is_no_longer_served_though_its_tap_stays(site, guest):
    site.etcd.delete(key_of(guest.document))

    eventually(lambda: not site.agent.dnsmasqs())
    assert guest.try_lease() == {}


def test_dnsmasq_goes_on_while_the_agent_is_stopped_or_killed_and_is_not_restarted(site, guest):
    pid = site.agent.dnsmasqs()[guest.tap]

    for number, end in enumerate((site.agent.stop, site.agent.kill)):
        end()
        guest.lease()
        newcomer = site.boot(f"10.65.0.{20 + number}")
        site.agent.start()
        newcomer.lease()

        assert site.agent.dnsmasqs()[guest.tap] == pid


def test_a_dnsmasq_that_dies_is_started_again_even_by_a_new_agent_without_etcd(site, guest):
    for pid in site.agent.dnsmasqs().values():
        os.kill(pid, signal.SIGKILL)
    guest.lease()

    site.etcd.kill()
    guest.lease()
    site.agent.kill()
    os.kill(site.agent.dnsmasqs()[guest.tap], signal.SIGKILL)
    site.agent.start()
    guest.lease()

    site.etcd.start()
    rename(site, guest, "later")


def test_a_pid_that_has_become_anothers_is_left_alone(site, guest):
    site.agent.stop()
    os.kill(site.agent.dnsmasqs()[guest.tap], signal.SIGKILL)
    with Daemon(["sleep", "infinity"], site.folder / "sleep.log") as innocent:
        (site.agent.state_path / f"calico-dhcp/{guest.tap}.pid").write_text(str(innocent.pid))
        annotate(guest.document, fqdn="changed")
        site.write(guest)

        site.agent.start()

        guest.lease(hostname="changed")
        assert innocent.running


@pytest.mark.parametrize("how", ["wipe", "wipe_data"])
def test_an_emptied_etcd_takes_no_lease_away_and_is_followed_as_it_fills(site, guest, how):
    deleted_meanwhile, first_back = site.boot("10.65.0.8"), site.boot("10.65.0.9")
    first_back.lease()
    pid, subnets = site.agent.dnsmasqs()[guest.tap], site.etcd.dump(SUBNETS)

    getattr(site.etcd, how)()
    eventually(lambda: site.agent.log().count("seems to have lost its data") == 2)
    site.etcd.put_many(subnets)
    site.agent.stop()
    site.agent.start()
    rename(site, first_back, "back")

    guest.lease()
    assert site.agent.dnsmasqs()[guest.tap] == pid

    site.write(guest)
    site.etcd.put(CLUSTER_INFORMATION, {})
    site.etcd.stop()  # Otherwise the next read would come only after 30 s of silence.
    site.etcd.start()
    eventually(lambda: deleted_meanwhile.tap not in site.agent.dnsmasqs())
    assert site.agent.dnsmasqs()[guest.tap] == pid


def test_a_wipe_that_spares_the_subnets_takes_no_lease_away(site, guest):
    site.etcd.delete_prefix("/calico/resources/")

    eventually(lambda: "seems to have lost its data" in site.agent.log())
    guest.lease()


def test_an_agent_that_knows_nothing_yet_leaves_the_dnsmasqs_alone(site, guest):
    site.agent.stop()
    next(site.folder.rglob("served.json")).unlink()
    pid = site.agent.dnsmasqs()[guest.tap]
    site.etcd.stop()

    site.agent.start()

    eventually(lambda: "watch on endpoints will try again" in site.agent.log())
    guest.lease()
    assert site.agent.dnsmasqs()[guest.tap] == pid


@pytest.mark.parametrize("has_caught_up", [False, True])
def test_a_restored_etcd_is_followed(site, guest, has_caught_up):
    rename(site, guest, "old")
    backup = site.etcd.snapshot()
    rename(site, guest, "new")

    site.etcd.restore(backup, revision=site.etcd.revision() + 5 if has_caught_up else 0)

    guest.lease(hostname="old")
    rename(site, guest, "newer")


def test_an_idle_agent_reads_nothing_and_follows_a_compacted_etcd(idle_site):
    site = idle_site
    site.agent.configure({"calico": {"etcd_timeout": 1}})  # Its watches reconnect each second.
    site.agent.start()
    site.subnet("10.65.0.0/24", "10.65.0.1")
    guest = site.boot("10.65.0.7")
    guest.lease()
    eventually(lambda: site.etcd.get(HEARTBEAT))

    def await_new_watches(count):
        started = site.etcd.metric(WATCHES)
        eventually(lambda: site.etcd.metric(WATCHES) >= started + count)

    await_new_watches(2)
    revision, reads = site.etcd.revision(), site.etcd.metric("etcd_mvcc_range_total")
    await_new_watches(6)
    assert site.etcd.metric("etcd_mvcc_range_total") == reads
    assert site.etcd.revision() == revision

    site.agent.pause()
    site.etcd.stop()
    site.etcd.start()
    annotate(guest.document, fqdn="compacted")
    site.write(guest)
    site.etcd.put("/other", "")
    site.etcd.compact()
    site.agent.resume()
    guest.lease(hostname="compacted")


def test_the_heartbeat_is_on_a_lease_and_goes_when_the_agent_stops(site):
    assert "version" in eventually(lambda: site.etcd.get(HEARTBEAT))
    assert site.etcd.lease_of(HEARTBEAT)

    site.agent.stop()

    assert site.etcd.get(HEARTBEAT) is None


def test_it_uses_tls_a_password_a_region_and_the_next_member(folder, site_on):
    tls = make_certificates(folder / "tls")
    with Etcd(folder / "etcd", members=3, tls=tls, client_certificates=True) as etcd:
        etcd.enable_auth("compute", "secret$")
        site = site_on(etcd)
        login = {"etcd_username": "compute", "etcd_password": "secret$$"}
        site.agent.configure(
            {"calico": {"etcd_endpoints": etcd.urls, "openstack_region": "east", **login}}
        )
        site.agent.start()
        site.subnet("10.65.0.0/24", "10.65.0.1", key="/calico/dhcp/v2/region-east/subnet/one")
        guest = site.guest(endpoint_document(site.network, "10.65.0.7"))
        key = key_of(guest.document, f"{V3}/workloadendpoints/openstack-region-east/")
        etcd.put(key, guest.document)
        guest.plug()
        guest.lease()
        eventually(lambda: etcd.get(HEARTBEAT.replace("no-region", "region-east")))

        etcd.members[0].kill()
        annotate(guest.document, fqdn="moved")
        eventually(lambda: _can_put(etcd, key, guest.document))

        guest.lease(hostname="moved")
        assert "secret" not in site.agent.log()


def _can_put(etcd, key, value):
    try:
        etcd.put(key, value)
    except (EtcdError, requests.HTTPError):  # The others are still electing a leader.
        return False
    return True


def test_it_serves_the_keys_that_calicos_own_driver_wrote(idle_site):
    recording = CHECKOUT / "networking_calico/tests/functional/recorded-cloud.json"
    site, keys = idle_site, json.loads(recording.read_text(encoding="utf-8"))["etcd"]
    site.etcd.put_many(keys)
    site.agent.configure({"DEFAULT": {"host": "host-1"}})
    site.agent.start()
    guests = [
        site.guest(each) for key, each in keys.items() if key.startswith(f"{ENDPOINTS}host--1-")
    ]
    for guest in guests:
        guest.plug()

    with_dhcp = [each for each in guests if not each.addresses[0].startswith("10.66.")]
    leases = {guest.addresses[0]: guest.lease() for guest in with_dhcp}

    assert [told["ip"] for told in leases.values()] == list(leases)
    assert {each.tap for each in guests} & site.agent.dnsmasqs().keys() == {
        e.tap for e in with_dhcp
    }
    assert leases["10.65.0.140"]["hostname"] == "shop"
    [stateful] = (each for each in guests if "10.67.0.137" in each.addresses)
    assert stateful.dhclient("-6")["new_ip6_address"] == "2001:db8:67::391"


def test_a_host_changes_from_calicos_agent_and_back_with_a_guest_running(idle_site):
    site = idle_site
    site.subnet("10.65.0.0/24", "10.65.0.1")
    guest = site.boot("10.65.0.7", fqdn="ours")
    leftovers, link = site.agent.state_path / "dhcp" / site.network, f"ns-{site.network[:11]}"
    leftovers.mkdir(parents=True)

    def start_as_calicos_agent_does():
        ip(f"link add {link} up type veth", f"address add 10.65.0.1/24 dev {link} noprefixroute")
        flags = [f"--pid-file={leftovers}/pid", f"--dhcp-host={guest.mac},10.65.0.7,theirs"]
        flags += [f"--interface={link},tap*", f"--bridge-interface={link},tap*", "--bind-dynamic"]
        flags += ["--dhcp-range=10.65.0.0,static", "--leasefile-ro", "--dhcp-authoritative"]
        run("dnsmasq", "--conf-file=/dev/null", "--no-resolv", "--except-interface=lo", *flags)
        return Path(f"/proc/{(leftovers / 'pid').read_text().strip()}")

    for _ in range(2):
        theirs = start_as_calicos_agent_does()
        assert guest.take_lease()["hostname"] == "theirs"
        with guest.renewing_client() as client:
            eventually(lambda: "new_host_name=theirs" in client.log_of_this_run())

            site.agent.start()

            eventually(lambda: "new_host_name=ours" in client.log_of_this_run())
            assert client.log_of_this_run().count("event=BOUND") == 1

        eventually(lambda theirs=theirs: not theirs.exists())
        assert link not in run("ip", "link")
        assert "not put on any tap" not in site.agent.log()

        site.agent.stop()
        site.agent.clean_up()
        assert not site.agent.dnsmasqs()
        assert "10.65.0.1" not in run("ip", "address")


def test_with_the_manuals_configuration_bird_learns_no_route_from_the_agent(site):
    site.subnet("10.65.0.0/24", "10.65.0.1")
    site.subnet("fd65::/64", "fd65::1")
    site.subnet("10.66.0.0/24", None, network="other")
    for guest in (site.boot("10.65.0.7", "fd65::7"), site.boot("10.66.0.7", network="other")):
        guest.lease()
    example = re.search(r"(?ms)^    router id.*?(?=^\S)", (CHECKOUT / "docs/bgp.rst").read_text())
    (conf := site.folder / "bird.conf").write_text(textwrap.dedent(example[0]))
    control = site.folder / "bird.socket"

    with Daemon(
        ["bird", "-f", "-c", conf, "-s", control], site.folder / "bird.log", control.exists
    ):

        def learnt():
            return re.findall(r"(?m)^[\d.]+/\d+", run("birdc", "-s", control, "show", "route"))

        assert sorted(eventually(learnt)) == ["10.65.0.7/32", "10.66.0.7/32"]
    assert re.findall(r"(?m)^fd65\S+", run("ip", "-6", "route")) == ["fd65::7"]


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ({}, 1, "another calico-dhcp-agent is using"),
        ({"dhcp_lease_duration": "a day"}, 2, "[DEFAULT] dhcp_lease_duration is not valid"),
        ({"state_path": "/proc/none"}, 2, "can't write to /proc/none"),
        ({"dnsmasq_config_file": "/missing", "state_path": "{}/other"}, 2, "/missing"),
        ({"dnsmasq_dns_servers": "1.2.3.4#x", "state_path": "{}/other"}, 2, "dnsmasq_dns_servers"),
    ],
)
def test_an_agent_that_cant_start_says_why(site, options, code, message):
    site.agent.configure({"DEFAULT": {k: v.format(site.folder) for k, v in options.items()}})

    ended = subprocess.run(
        site.agent.command, capture_output=True, text=True, timeout=60, check=False
    )

    assert ended.returncode == code
    assert message in ended.stderr
    assert "Traceback" not in ended.stderr
