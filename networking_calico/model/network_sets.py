"""An address group's NetworkSet, with ``[calico] address_groups = networksets``.

Felix puts a NetworkSet in one IP set, whereas each address listed in a rule is an iptables rule.
"""

from networking_calico.model import addresses, keys, labels
from networking_calico.model.records import AddressGroup
from networking_calico.model.resources import ENVELOPE_BYTES, Resource


def size_of(group: AddressGroup) -> int:
    """An upper bound on the NetworkSet's size in bytes."""
    return ENVELOPE_BYTES + sum(map(len, group.addresses)) + len('"/128",') * len(group.addresses)


def translate_address_group(
    keyspace: keys.Keyspace, max_bytes: int | None, group: AddressGroup, problems: list[str]
) -> list[Resource]:
    parsed = {text: addresses.parse_prefix(text) for text in group.addresses}
    if unusable := [text for text, prefix in parsed.items() if not prefix]:
        problems.append(
            f"{len(unusable)} of its addresses are left out, which Calico can't match, among them "
            f"{unusable[0]!r}"
        )
    nets = sorted({str(prefix) for prefix in parsed.values() if prefix})
    if max_bytes is not None and len(kept := _those_that_fit(nets, max_bytes)) < len(nets):
        problems.append(
            f"its NetworkSet is too large for etcd, so {len(nets) - len(kept)} of {len(nets)} "
            "addresses are left out; split the group or raise etcd's --max-request-bytes"
        )
        nets = kept
    own_label = {labels.address_group_label(group.id): ""}
    return [
        Resource(keyspace.network_set(group.id), {"nets": nets}, keys.SETS_NAMESPACE, own_label)
    ]


def _those_that_fit(nets: list[str], max_bytes: int) -> list[str]:
    room = max_bytes - ENVELOPE_BYTES
    return [net for net in nets if (room := room - len(net) - len('"",')) >= 0]
