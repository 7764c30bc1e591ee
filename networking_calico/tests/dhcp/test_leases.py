"""What a guest is told, and by whom."""

import psutil
import pytest

from networking_calico.tests.rig.dhcp_guest import annotate, key_of
from networking_calico.tests.rig.namespaces import ip
from networking_calico.tests.rig.process import Daemon, run
from networking_calico.tests.rig.waiting import eventually

PROMISED_SECONDS = 5
ROUTES = [{"destination": "198.51.100.0/24", "nexthop": "10.65.0.2"}]


def test_a_guest_gets_its_address_and_all_that_goes_with_it(site):
    site.subnet(
        "10.65.0.0/24", "10.65.0.1", host_routes=ROUTES, dns_servers=["192.0.2.53", "192.0.2.2"]
    )
    guest = site.boot("10.65.0.7", pairs=["10.65.0.5"], mtu=1440, fqdn="web.cloud.example.")

    by_udhcpc, by_dhclient = guest.lease(), guest.dhclient()

    assert by_udhcpc.items() >= {
        ("ip", "10.65.0.7"),
        ("subnet", "255.255.255.0"),
        ("router", "10.65.0.1"),
        ("dns", "192.0.2.53 192.0.2.2"),
        ("staticroutes", "198.51.100.0/24 10.65.0.2 0.0.0.0/0 10.65.0.1"),
        ("hostname", "web"),
        ("domain", "cloud.example"),
        ("mtu", "1440"),
        ("lease", "86400"),
    }
    assert by_dhclient.items() >= {
        ("new_ip_address", "10.65.0.7"),
        ("new_routers", "10.65.0.1"),
        ("new_host_name", "web"),
        ("new_interface_mtu", "1440"),
    }


@pytest.mark.parametrize(
    "gateway", ["10.65.0.1", None, "10.99.0.1"], ids=["usual", "none", "outside the subnet"]
)
def test_a_renewal_by_unicast_is_answered_beside_other_networks(site, gateway):
    site.subnet("10.65.0.0/24", gateway)
    site.subnet("10.66.0.0/24", "10.66.0.1", network="other")
    guests = [
        site.boot("10.65.0.7"),
        site.boot("10.66.0.7", network="other"),
        site.boot("10.65.0.8"),
    ]
    for guest in guests:
        guest.take_lease()

    clients = [site.stack.enter_context(guest.renewing_client()) for guest in guests]

    for client in clients:
        eventually(lambda client=client: "event=RENEW" in client.log())
        assert "255.255.255.255" not in client.log().partition("event=BOUND")[2]
    assert guests[0].lease().get("router") == gateway


def test_with_no_gateway_a_guest_gets_no_default_route_but_can_reach_its_server(site):
    site.subnet("10.65.0.0/24", None)
    guest = site.boot("10.65.0.7", fqdn="db.cloud.example.")

    told = guest.take_lease()

    assert "router" not in told
    assert told["serverid"].startswith("169.254.")
    assert told["staticroutes"] == f"{told['serverid']}/32 0.0.0.0"
    eventually(lambda: guest.resolve("db", told["dns"]) == ["10.65.0.7"])


def test_the_hosts_own_address_or_router_is_never_put_on_a_tap(site):
    site.subnet("192.0.2.0/25", "192.0.2.1")
    guest = site.boot("192.0.2.77")

    told = guest.lease()

    assert told["router"] == "192.0.2.1"
    assert "192.0.2.1/" not in run("ip", "address", "show", guest.tap)
    assert "this host uses 192.0.2.0/24 itself" in site.agent.log()


@pytest.mark.parametrize(
    ("cidr", "gateway"),
    [
        ("fd65::/64", "fd65::1"),
        ("fd65::/64", None),
        ("fd65::/48", "fd65:0:0:9::1"),
        ("fd65::/112", "fd65::1"),
    ],
)
def test_stateful_dhcpv6(site, cidr, gateway):
    site.subnet(cidr, gateway, dns_servers=["2001:db8::53"])
    guest = site.boot("fd65::7", mtu=1440, fqdn="web.cloud.example.")

    advertised, told = guest.advertisement(), guest.dhclient("-6")

    assert "Stateful address conf. : Yes" in advertised
    assert f"Router preference : {'medium' if gateway else 'low'}" in advertised
    assert "MTU : 1440" in advertised
    assert "On-link : Yes" not in advertised
    assert "Autonomous address conf.: Yes" not in advertised
    assert told["new_ip6_address"] == "fd65::7"
    assert told["new_dhcp6_name_servers"] == "2001:db8::53"
    assert told["new_dhcp6_domain_search"] == "cloud.example."


@pytest.mark.parametrize(("mode", "has_dhcp"), [("slaac", "No"), ("dhcpv6-stateless", "Yes")])
def test_a_guest_makes_its_own_address_from_an_off_link_prefix(site, mode, has_dhcp):
    site.subnet("10.65.0.0/24", "10.65.0.1")
    site.subnet("fd65::/64", "fd65::", mode=mode, dns_servers=["2001:db8::53"])
    guest = site.boot("10.65.0.7", "fd65::f816:3eff:fe00:7")

    advertised = guest.advertisement()

    assert "Stateful address conf. : No" in advertised
    assert f"Stateful other conf. : {has_dhcp}" in advertised
    assert "Prefix : fd65::/64 On-link : No Autonomous address conf.: Yes" in advertised
    assert "Recursive DNS server : 2001:db8::53" in advertised
    eventually(lambda: "inet6 fd65::f816:3eff:fe" in guest.run("ip", "address"))
    assert "fd65::/64" not in guest.run("ip", "-6", "route")
    assert guest.lease()["ip"] == "10.65.0.7"
    if mode == "dhcpv6-stateless":
        assert guest.dhclient("-6", "-S")["new_dhcp6_name_servers"] == "2001:db8::53"


def test_extra_options_are_served_and_bad_ones_are_left_out_and_reported(site):
    site.subnet("10.65.0.0/24", "10.65.0.1", dns_servers=["192.0.2.53"])
    site.subnet("fd65::/64", "fd65::1")
    good = [
        [4, "tag:!ipxe,bootfile-name", 'boot #1 "x'],
        [4, "tag:ipxe,bootfile-name", "only-for-ipxe"],
        [4, "42", "192.0.2.1,192.0.2.2"],
        [4, "mtu", "1300"],
        [4, "router", ""],
        [6, "dns-server", "[2001:db8::54]"],
    ]
    bad = [
        [4, "no-such-option", "1"],
        [4, "ntp-server", "not an address"],
        [4, "tftp-server", "x\ndhcp-option=option:dns-server,192.0.2.66"],
        [4, "66\ndhcp-option=6", "192.0.2.66"],
        [4, "224", "\N{GRINNING FACE}" * 252 + "dhcp-option=6,192.0.2.66"],
    ]
    guest = site.boot("10.65.0.7", "fd65::7", dhcp_options=[*good, *bad])

    told = guest.lease()

    assert told["bootfile"] == 'boot #1 "x'
    assert told["ntpsrv"] == "192.0.2.1 192.0.2.2"
    assert told["mtu"] == "1300"
    assert "router" not in told
    assert told["dns"] == "192.0.2.53"
    assert guest.dhclient("-6")["new_dhcp6_name_servers"] == "2001:db8::54"
    reports = [line for line in site.agent.log().splitlines() if "is left out" in line]
    assert len(reports) == len(bad)
    assert all(guest.port_id in line for line in reports)


@pytest.mark.parametrize("name", ["ignore", "45m", "1234"])
def test_a_name_that_is_a_keyword_to_dnsmasq_stays_a_name(site, name):
    site.subnet("10.65.0.0/24", "10.65.0.1")
    guest = site.boot("10.65.0.7", fqdn=f"{name}.")

    told = guest.take_lease()

    assert (told["hostname"], told["lease"]) == (name, "86400")
    eventually(lambda: guest.resolve(name, "10.65.0.1") == ["10.65.0.7"])


def test_a_guest_that_copies_a_mac_gets_nothing(site):
    site.subnet("10.65.0.0/24", "10.65.0.1")
    victim, thief = site.boot("10.65.0.7"), site.boot("10.65.0.8")
    victim.lease()
    thief.lease(ip="10.65.0.8")

    ip(f"link set eth0 address {victim.mac}", run=thief.run)

    assert thief.try_lease("-r", "10.65.0.7", tries=2) == {}
    assert victim.lease()["ip"] == "10.65.0.7"


def test_a_guest_can_resolve_its_own_networks_names_and_no_others(site):
    site.subnet("10.65.0.0/24", "10.65.0.1")
    site.subnet("fd65::/64", "fd65::1")
    site.subnet("10.66.0.0/24", "10.66.0.1", network="other")
    web = site.boot("10.65.0.7", fqdn="web.cloud.example.")
    site.boot("10.65.0.8", "fd65::8", fqdn="db.cloud.example.")
    stranger = site.boot("10.66.0.7", network="other", fqdn="secret.cloud.example.")
    assert web.take_lease()["dns"] == "10.65.0.1"
    stranger.take_lease()
    ip("route add 10.65.0.1 via 10.66.0.1", run=stranger.run)

    eventually(lambda: web.resolve("db.cloud.example", "10.65.0.1") == ["10.65.0.8"])
    eventually(lambda: stranger.resolve("secret", "10.66.0.1") == ["10.66.0.7"])

    assert web.resolve("db", "10.65.0.1", "AAAA") == ["fd65::8"]
    assert web.resolve("secret.cloud.example", "10.65.0.1") == []
    assert stranger.resolve("db.cloud.example", "10.66.0.1") == []
    assert stranger.resolve("db.cloud.example", "10.65.0.1") is None
    assert stranger.resolve("db.cloud.example", "10.65.0.1", "A", "+tcp") is None


def test_a_guests_open_dns_connection_does_not_keep_a_new_name_from_being_served(site):
    site.subnet("10.65.0.0/24", "10.65.0.1")
    web = site.boot("10.65.0.7", fqdn="web.cloud.example.")
    web.take_lease()
    eventually(lambda: web.resolve("web", "10.65.0.1"))
    server = psutil.Process(site.agent.dnsmasqs()[f"dns-{site.network}"])
    hold = web.command("bash", "-c", "exec 3<>/dev/tcp/10.65.0.1/53; sleep infinity")

    with Daemon(hold, site.folder / "holder.log", server.children):
        site.boot("10.65.0.8", fqdn="db.cloud.example.")

        eventually(lambda: web.resolve("db", "10.65.0.1") == ["10.65.0.8"])


def test_networks_with_one_gateway_learn_no_names_until_one_has_gone(site):
    site.subnet("10.65.0.0/24", "10.65.0.1")
    site.subnet("10.65.0.0/24", "10.65.0.1", network="other")
    web = site.boot("10.65.0.7", fqdn="web.cloud.example.")
    other = site.boot("10.65.0.200", network="other", fqdn="secret.cloud.example.")
    web.take_lease()
    other.take_lease()
    eventually(lambda: set(site.agent.dnsmasqs()) == {web.tap, other.tap, "dns-shared"})

    eventually(lambda: web.resolve("secret.cloud.example", "10.65.0.1") == [])
    assert other.resolve("web.cloud.example", "10.65.0.1") == []

    site.etcd.delete(key_of(other.document))
    eventually(lambda: web.resolve("web", "10.65.0.1") == ["10.65.0.7"])


def test_each_change_reaches_a_running_guest_in_time(site):
    subnet = site.subnet("10.65.0.0/24", "10.65.0.1")
    guest, bystander = site.boot("10.65.0.7"), site.boot("10.65.0.8")
    guest.take_lease()
    assert bystander.lease()["hostname"] == "host-10-65-0-8"
    bystanders_dnsmasq = site.agent.dnsmasqs()[bystander.tap]

    annotate(guest.document, fqdn="new.cloud.example.", dhcp_options=[[4, "67", "pxe"]])
    site.write(guest)
    guest.lease(PROMISED_SECONDS, hostname="new", bootfile="pxe")
    eventually(lambda: guest.resolve("new", "10.65.0.1") == ["10.65.0.7"], PROMISED_SECONDS)

    ip(f"link set {guest.tap} mtu 1400")
    guest.lease(PROMISED_SECONDS, mtu="1400")

    guest.document["spec"]["ipNetworks"] = ["10.65.0.9/32"]
    site.write(guest)
    guest.lease(PROMISED_SECONDS, ip="10.65.0.9")
    assert site.agent.dnsmasqs()[bystander.tap] == bystanders_dnsmasq

    site.subnet("10.65.0.0/24", "10.65.0.254", key=subnet, dns_servers=["192.0.2.53"])
    guest.lease(PROMISED_SECONDS, router="10.65.0.254", dns="192.0.2.53")
    assert "10.65.0.1/" not in run("ip", "address")

    site.etcd.delete(subnet)  # DHCP is turned off.
    eventually(lambda: not site.agent.dnsmasqs(), PROMISED_SECONDS)
    eventually(lambda: "10.65.0.254" not in run("ip", "address"), PROMISED_SECONDS)


def test_the_options_of_neutrons_own_agent_keep_their_meaning(idle_site):
    site, extra = idle_site, idle_site.folder / "extra #1.conf"
    extra.write_text("dhcp-option=option:ntp-server,192.0.2.123\n")
    options = {
        "dns_domain": "cloud.example.",
        "dhcp_lease_duration": 600,
        "dhcp_renewal_time": 100,
        "dhcp_rebinding_time": 200,
        "dhcp_broadcast_reply": True,
        "dnsmasq_config_file": extra,
        "dnsmasq_dns_servers": "127.0.0.1#5353",
        "dnsmasq_base_log_dir": site.folder / "logs",
    }
    site.agent.configure({"DEFAULT": options})
    site.agent.start()
    site.subnet("10.65.0.0/24", "10.65.0.1")
    guest = site.boot("10.65.0.7")
    upstream = [
        *("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--port=5353"),
        *("--bind-interfaces", "--listen-address=127.0.0.1", "--address=/far.example/192.0.2.9"),
    ]
    site.stack.enter_context(Daemon(upstream, site.folder / "upstream.log"))

    told = guest.take_lease()

    assert (told["lease"], told["opt58"], told["opt59"]) == ("600", f"{100:08x}", f"{200:08x}")
    assert told["domain"] == "cloud.example"
    assert told["ntpsrv"] == "192.0.2.123"
    eventually(lambda: guest.resolve("far.example", "10.65.0.1") == ["192.0.2.9"])
    eventually(
        lambda: "broadcast response" in (site.folder / f"logs/{site.network}.log").read_text()
    )

    site.agent.stop()
    site.agent.configure({"DEFAULT": {"dhcp_lease_duration": -1}})
    site.agent.start()
    guest.lease(lease=str(2**32 - 1), ntpsrv=None)
