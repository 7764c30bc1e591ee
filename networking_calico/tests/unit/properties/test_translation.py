import ipaddress

from hypothesis import example, given, settings
from hypothesis import strategies as st

from networking_calico.model.qos import DirectionOptions, QosOptions
from networking_calico.tests.unit.properties import felix, neutron
from networking_calico.tests.unit.samples import document_of, rule, translate_port, translate_rules

option_values = st.sampled_from([0, -1, 1, 5000, 10**20])
direction_options = st.builds(DirectionOptions, *[option_values] * 4)


@settings(max_examples=400)
@given(neutron.rules())
@example(rule(ethertype="IPv6", remote_addresses=("2001:db8::/32", neutron.MAPPED)))
def test_felix_admits_what_a_rule_admits_and_less_only_with_a_warning(neutron_rule):
    made, problems = translate_rules(neutron_rule)
    policy = document_of(made)

    felix.check(policy)
    packets = set(neutron.packets_around(neutron_rule))
    meant = {packet for packet in packets if neutron.admits(neutron_rule, packet)}
    admitted = {packet for packet in packets if felix.admits(policy, packet)}
    assert meant or neutron_rule.remote_addresses is not None
    assert admitted <= meant
    assert admitted == meant or problems


@given(neutron.ports, neutron.projects, st.builds(QosOptions, direction_options, direction_options))
def test_felix_accepts_the_resources_of_any_port(port, project, options):
    made, problems = translate_port(port, qos=options, dns_domain="x", projects={"shop": project})

    for resource in made:
        felix.check(document_of(resource))
    assert len(made) == (3 if port.migrating_to else 1) or problems


@given(neutron.ports)
def test_an_endpoint_has_its_ports_addresses_and_fewer_only_with_a_warning(port):
    def networks(texts):
        return {ipaddress.ip_network(text, strict=False) for text in texts}

    made, problems = translate_port(port)

    fixed = networks(address for address, _ in port.fixed_ips)
    for endpoint in made[:2]:
        reported = [pair for pair in port.address_pairs if repr(pair) in str(problems)]
        pairs = networks(port.address_pairs) - networks(reported) - fixed
        assert networks(endpoint.spec["allowedIps"]) == pairs
        assert networks(endpoint.spec["ipNetworks"]) == fixed | pairs
        assert ("profiles" not in endpoint.spec) == port.port_security
