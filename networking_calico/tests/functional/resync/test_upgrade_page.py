"""The upgrade page's examples are what a preview prints.

Each case sets something in Neutron, and puts into etcd what Calico's own driver makes of it.
"""

import re
import textwrap

from networking_calico.tests import CHECKOUT
from networking_calico.tests.functional.resync.deployment import UNKNOWN_ID
from networking_calico.tests.rig.keys import POLICIES

PEAK_RATE = {"ingressBandwidth": 2000000, "ingressBurst": 4294967296, "ingressPeakrate": 1000000}


def edit_spec(site, key, **fields):
    value = site.etcd.get(key)
    site.etcd.put(key, {**value, "spec": value["spec"] | fields})


def address_group(site):
    group = site.cloud.groups[0]
    site.add_address_group(group, UNKNOWN_ID, ["192.0.2.0/24"])
    rule = {"action": "Allow", "ipVersion": 4, "protocol": 6, "destination": {"ports": [1000]}}
    edit_spec(site, POLICIES + group, ingress=[rule])


def disabled_port(site):
    site.update_port(0, admin_state_up=False)


def stolen_address(site):
    site.give_pair(5, "10.0.0.3")
    own, stolen = site.etcd.get(site.key_of(5))["spec"]["ipNetworks"], ["10.0.0.3/32"]
    edit_spec(site, site.key_of(5), ipNetworks=own + stolen, allowedIps=stolen)


def peak_rate(site):
    limit = {"max_kbps": 2000, "max_burst_kbps": 1000, "direction": "ingress"}
    site.database.load(
        {
            "qos_port_policy_bindings": [{"policy_id": "qos", "port_id": site.cloud.ports[1]}],
            "qos_bandwidth_limit_rules": [{"id": "limit", "qos_policy_id": "qos", **limit}],
        }
    )
    edit_spec(site, site.key_of(1), qosControls=PEAK_RATE)


def port_security_off(site):
    site.update_port(2, "portsecuritybindings", port_security_enabled=False)


def protocol_zero(site):
    group = site.cloud.groups[1]
    site.database.execute(
        "UPDATE securitygrouprules SET protocol = '0', port_range_min = NULL, "
        "port_range_max = NULL, remote_group_id = NULL WHERE security_group_id = :id",
        id=group,
    )
    as_calicos_driver_writes_it = {"action": "Allow", "ipVersion": 4, "protocol": "0"}
    edit_spec(site, POLICIES + group, ingress=[as_calicos_driver_writes_it])


def wide_pair(site):
    site.give_pair(3, "10.250.0.0/24")
    own, invalid = site.etcd.get(site.key_of(3))["spec"]["ipNetworks"], ["10.250.0.0/24/32"]
    edit_spec(site, site.key_of(3), ipNetworks=own + invalid, allowedIps=invalid)


CASES = (
    address_group,
    disabled_port,
    stolen_address,
    peak_rate,
    port_security_off,
    protocol_zero,
    wide_pair,
)


def test_a_preview_prints_every_example_of_the_upgrade_page(site):
    site.seed(ports=6, rules_per_group=1)
    site.heal()
    for case in CASES:
        case(site)

    printed = site.command("--dry-run", "--format", "text").stdout
    printed = re.sub(r"compute--[-\w]+", "<name>", printed)
    printed = re.sub(r"[-0-9a-f]{36}", "<id>", printed)

    page = (CHECKOUT / "docs/upgrading.rst").read_text()
    examples = re.findall(r"^    would .*\n(?:(?:    .*)?\n)*", page, re.MULTILINE)
    assert len(examples) == len(CASES), printed
    for example in examples:
        for paragraph in textwrap.dedent(example).strip().split("\n\n"):
            # The page wraps long warnings.
            unwrapped = (
                paragraph.replace("\n", " ") if paragraph.startswith("warning") else paragraph
            )
            assert f"{unwrapped}\n" in printed, printed
