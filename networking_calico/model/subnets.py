"""A subnet's key, which the DHCP agents read."""

from networking_calico.model.addresses import UNDELEGATED_PREFIX
from networking_calico.model.keys import Keyspace
from networking_calico.model.records import Subnet
from networking_calico.model.resources import Json, Resource


def translate_subnet(keyspace: Keyspace, subnet: Subnet, problems: list[str]) -> list[Resource]:
    if not subnet.enable_dhcp or subnet.cidr == UNDELEGATED_PREFIX:
        return []
    if not subnet.network_id:
        problems.append("it has no network, which would crash the DHCP agents; it is left out")
        return []

    # Calico's own driver compares the text, so the order of the fields is part of the format.
    spec: Json = {
        "network_id": subnet.network_id,
        "cidr": subnet.cidr,
        "host_routes": [
            {"destination": destination, "nexthop": nexthop}
            for destination, nexthop in subnet.host_routes
        ],
        "gateway_ip": subnet.gateway_ip,
    }
    if subnet.dns_servers:
        spec["dns_servers"] = list(subnet.dns_servers)
    if subnet.ipv6_ra_mode and subnet.ipv6_address_mode:
        spec["ipv6_ra_mode"] = subnet.ipv6_ra_mode
        spec["ipv6_address_mode"] = subnet.ipv6_address_mode
    elif subnet.ipv6_address_mode in ("slaac", "dhcpv6-stateless"):
        problems.append(
            f"it is served as stateful DHCPv6, not as {subnet.ipv6_address_mode}, because it has "
            "no ipv6_ra_mode. A VM that only does SLAAC gets no address"
        )
    return [Resource(keyspace.subnet(subnet.id), spec)]
