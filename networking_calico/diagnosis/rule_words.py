"""A security group's rule in words."""

from collections.abc import Mapping

from networking_calico.model import protocols
from networking_calico.model.records import Rule


def in_words(rule: Rule, group_names: Mapping[str, str]) -> str:
    """Such as "allows IPv4 tcp port 22 from 10.0.0.0/8"."""
    preposition = "from" if rule.direction == "ingress" else "to"
    return f"allows {rule.ethertype} {_traffic(rule)} {preposition} {_remote(rule, group_names)}"


def _traffic(rule: Rule) -> str:
    number, low, high = protocols.number_of(rule.protocol), rule.port_range_min, rule.port_range_max
    if number == protocols.ANY:
        return "traffic"
    name = f"protocol {rule.protocol}" if str(rule.protocol).isdigit() else str(rule.protocol)
    if number in (protocols.ICMP, protocols.ICMPV6):
        parts = {"type": low, "code": high}
        return name + "".join(
            f" {part} {value}" for part, value in parts.items() if value is not None
        )
    if low is None:
        return name
    return f"{name} port {low}" if low == high else f"{name} ports {low} to {high}"


def _remote(rule: Rule, group_names: Mapping[str, str]) -> str:
    if rule.remote_group_id:
        return (
            f"the members of group {group_names.get(rule.remote_group_id) or rule.remote_group_id}"
        )
    if rule.remote_addresses is not None:
        count = len(rule.remote_addresses)
        return f"the {count} addresses of address group {rule.remote_address_group_id}"
    return rule.remote_ip_prefix or "anywhere"
