"""`calico-neutron exposed` and `--with`, from the command line to etcd.

Port n is in groups n and n + 1, of three. Each group admits tcp port 1000 from its members, and
tcp port 1002 from 172.16.2.0/24.
"""

import re
import textwrap

import pytest

from networking_calico.commands import neutron
from networking_calico.tests import CHECKOUT
from networking_calico.tests.functional.diagnosis.conftest import put

NOTHING, SOME, NO_VM, BAD_USAGE = range(4)
FLOATING = "203.0.113.5"


def rows(cloud, *flags):
    """By port's name and address: the state, the traffic and the sources of each finding."""
    code, document = cloud.ask_json("exposed", *flags)
    assert code == (SOME if document["exposures"] or document["cut_off"] else NOTHING)
    return {
        (each["name"], each["address"]): [
            (e["state"], e["traffic"], e["sources"] or e["source_vm_ports"])
            for e in each["findings"]
        ]
        for each in document["exposures"]
    }


@pytest.fixture
def manuals_file(cloud):
    page, path = (CHECKOUT / "docs/policies.rst").read_text(), cloud.site.folder / "no-smtp.yaml"
    path.write_text(textwrap.dedent(re.search(r"(?s)\n    apiVersion.*?\n\n", page)[0]))
    return path


def test_each_exposed_address_is_listed_with_what_opens_it(cloud):
    cloud.site.give_floating_ip(0, FLOATING)
    cloud.site.update_port(1, "portsecuritybindings", port_security_enabled=False)
    cloud.site.update_port(1, name="x\nforged")
    cloud.database.execute(
        "DELETE FROM securitygroupportbindings WHERE port_id != :id", id=cloud.cloud.ports[0]
    )
    cloud.site.resync()

    found, (_, text) = rows(cloud), cloud.ask("exposed")

    assert found.keys() == {("port-0", "10.0.0.2"), ("port-0", FLOATING), ("x\nforged", "10.0.4.2")}
    assert ("open", "tcp 1002", ["172.16.2.0/24"]) in found["port-0", FLOATING]
    assert re.search(
        rf"project-0 +port-0 .* {FLOATING} \(floating\) +open +tcp 1002 +172.16.2.0/24 +group gr",
        text,
    )
    assert re.search(r"x\\nforged .* open +everything +anywhere +port security off\n", text)
    assert text.endswith("2 of 4 ports can be reached from outside the cloud, or may be.\n")


def test_the_flags_narrow_the_list(cloud):
    project_id = next(iter(cloud.cloud.projects))

    assert rows(cloud, "--from=198.51.100.0/24") == {}
    assert rows(cloud, "--protocol=icmp") == {}
    assert rows(cloud, "--port=1000") == {}
    narrow = rows(cloud, "--from=172.16.2.9", "--port=1002", "--project=project-0")
    assert narrow == {
        ("port-0", "10.0.0.2"): [("open", "tcp 1002", ["172.16.2.9/32"])],
        ("port-2", "10.0.0.3"): [("open", "tcp 1002", ["172.16.2.9/32"])],
    }
    assert rows(cloud, f"--project={project_id.upper()}").keys() == narrow.keys()
    assert cloud.ask("exposed", "--project=nobody")[0] == NO_VM
    assert cloud.ask("exposed", "no-such-vm")[0] == NO_VM
    assert cloud.ask("exposed", "--protocol=icmp", "--port=1") == (BAD_USAGE, "")


def test_for_one_vm_other_vms_are_listed_by_group(cloud):
    [findings] = rows(cloud, "port-1", "--protocol=tcp").values()
    _, text = cloud.ask("exposed", "port-1", "--port=1000")

    assert ("open", "tcp 1002", ["172.16.2.0/24"]) in findings
    assert sum(count for _, traffic, count in findings if traffic == "tcp 1000") == 3
    assert re.search(r"tcp 1000 +VM ports: \d in group group-\d", text)


def test_an_operators_policy_counts_and_what_cant_be_told_is_listed(cloud):
    rule = {"action": "Allow", "protocol": "UDP", "source": {"ports": [53]}}
    put(cloud, "globalnetworkpolicies/dns", order=1, ingress=[rule], types=["Ingress"])

    _, text = cloud.ask("exposed", "--protocol=udp", "--from=8.8.8.8")

    assert text.count("can't tell  udp") == 4
    assert "GlobalNetworkPolicy dns: its source.ports is not evaluated" in text


def test_the_manuals_file_is_tried_and_nothing_is_written(cloud, manuals_file):
    smtp, revision = ("trace", "port-0", "198.51.100.9", "--port=25"), cloud.etcd.revision()

    assert cloud.ask(*smtp)[0] == 0
    code, text = cloud.ask(*smtp, "--with", str(manuals_file))
    assert code == 1
    assert "security.no-smtp: egress rule 1 denies TCP port 25" in text
    assert rows(cloud, "--with", str(manuals_file)) == {}
    assert cloud.etcd.revision() == revision


def test_a_tier_that_forgets_to_pass_is_seen_before_it_is_applied(cloud, manuals_file):
    manuals_file.write_text(manuals_file.read_text().replace(", defaultAction: Pass", ""))

    code, text = cloud.ask("exposed", "--with", str(manuals_file))

    assert code == SOME
    assert "WOULD CUT OFF all egress of 4 ports: tier security, whose defaultAction" in text


def test_only_what_would_change_is_listed(cloud):
    path = cloud.site.folder / "site.yaml"
    path.write_text(
        """
        apiVersion: projectcalico.org/v3
        kind: GlobalNetworkPolicy
        metadata: {name: site}
        spec:
          order: 1
          ingress:
          - {action: Deny, protocol: TCP, source: {nets: [172.16.2.0/25]}}
          - {action: Allow, protocol: TCP, destination: {ports: ["20:25"]},
             source: {nets: [192.0.2.0/24]}}
        """
    )

    assert rows(cloud, "--with", str(path))["port-0", "10.0.0.2"] == [
        ("opens", "tcp 20-25", ["192.0.2.0/24"]),
        ("closes", "tcp 1002", ["172.16.2.0/25"]),
    ]


@pytest.mark.parametrize("words", [["exposed"], ["trace", "port-0", "port-1"]])
def test_a_bad_file_is_named_with_its_resource_and_field(cloud, manuals_file, capsys, words):
    manuals_file.write_text(manuals_file.read_text().replace("notSelector", "notSelecter"))
    conf = f"--config-file={cloud.site.write_conf()}"

    assert neutron.main([*words, conf, f"--with={manuals_file}"]) == BAD_USAGE
    assert neutron.main([*words, conf, "--with=/missing"]) == BAD_USAGE

    assert capsys.readouterr().err.splitlines() == [
        (
            f"calico-neutron: error: {manuals_file}: GlobalNetworkPolicy security.no-smtp: "
            "spec.egress[0].destination.notSelecter is no field; did you mean notSelector?"
        ),
        "calico-neutron: error: can't read /missing: No such file or directory",
    ]
