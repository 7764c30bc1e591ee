"""The way of a new connection: the sender's egress, any floating IP, the receiver's ingress."""

from collections.abc import Sequence
from typing import NamedTuple

from networking_calico.policy.datastore import Datastore
from networking_calico.policy.holders import Endpoint
from networking_calico.policy.packets import Packet
from networking_calico.policy.rules import EGRESS, INGRESS
from networking_calico.policy.walk import Verdict, Walk, walk


class Journey(NamedTuple):
    """A direction has several walks if its address is on several endpoints."""

    verdict: Verdict
    egress: Sequence[Walk] = ()
    ingress: Sequence[Walk] = ()
    doubts: Sequence[str] = ()  # what leaves the verdict unknown


def follow(datastore: Datastore, packet: Packet, from_port: str = "") -> Journey:
    """``from_port`` says which port sends, in case several have the source address."""
    holders = datastore.endpoints_at(packet.source)
    senders = [each for each in holders if from_port in ("", each.port_id)]
    receivers = datastore.receivers_of(packet.destination)
    if doubts := _why_not_policed(datastore, packet, senders, receivers):
        return Journey(Verdict.UNKNOWN, doubts=doubts)

    # Ingress is walked even if egress drops the packet, so that one run shows all that must change.
    ingress = [walk(datastore, each, INGRESS, _to(packet, fixed)) for each, fixed in receivers]
    egress = [
        walk(datastore, sender, EGRESS, _to(packet, address))
        for sender in senders
        for address in _destinations_seen_by(sender, packet, receivers)
    ]
    found = [{each.verdict for each in walks} for walks in (egress, ingress)]
    if {Verdict.DROPPED} in found:
        return Journey(Verdict.DROPPED, egress, ingress)

    for each in (*egress, *ingress):
        doubts += each.doubts
        doubts += datastore.hosts.filters_on(each.endpoint.host)
    if len(holders) > 1:
        doubts += _shared(packet.source, holders, found[0])
    if len(ingress) > 1:
        doubts += _shared(packet.destination, [each for each, _ in receivers], found[0] | found[1])
    if doubts:
        return Journey(Verdict.UNKNOWN, egress, ingress, list(dict.fromkeys(doubts)))
    return Journey(Verdict.PASSES, egress, ingress)


def _to(packet: Packet, address: str) -> Packet:
    return packet if address == packet.destination else packet._replace(destination=address)


def _destinations_seen_by(
    sender: Endpoint, packet: Packet, receivers: Sequence[tuple[Endpoint, str]]
) -> list[str]:
    """The receiver's host translates a floating IP, before the egress of its own VMs."""
    seen = {fixed if each.host == sender.host else packet.destination for each, fixed in receivers}
    return sorted(seen) or [packet.destination]


def _why_not_policed(
    datastore: Datastore,
    packet: Packet,
    senders: Sequence[Endpoint],
    receivers: Sequence[tuple[Endpoint, str]],
) -> list[str]:
    """Why the endpoints' policies may not be what decides, if there is a reason."""
    if senders and receivers:
        at_destination = datastore.endpoints_at(packet.destination)
        if any(sender in at_destination for sender in senders):
            return [f"{packet.destination} is the sender's own, so Felix may never see the packet"]
        return []
    address = packet.destination if senders else packet.source
    endpoints = senders or [each for each, _ in receivers]
    if not endpoints:
        return ["neither address is an endpoint's, so no policy applies"]
    reasons = {datastore.hosts.why_not_forwarded(address, each.host) for each in endpoints}
    return sorted(reasons - {""})


def _shared(address: str, endpoints: Sequence[Endpoint], verdicts: set[Verdict]) -> list[str]:
    """A port that migrates has two endpoints, which matters only if they disagree."""
    if len({each.port_id for each in endpoints}) == 1 and len(verdicts) == 1:
        return []
    places = ", ".join(f"port {each.port_id} on {each.host}" for each in endpoints)
    return [f"{address} is on {len(endpoints)} endpoints, and routing picks one: {places}"]
