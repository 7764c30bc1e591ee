"""Which port gets an address that several ports have. Calico can route it to only one project."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from networking_calico.model.records import Loss, Role

# (created_at, serial number). The serial number orders objects made in the same second.
Age = tuple[str, int]


class Rank(NamedTuple):
    """The lowest rank wins. The fields are compared in order."""

    is_on_unbindable_network: bool = False
    is_pair: bool = False
    is_outside_subnets: bool = False  # a pair in none of its network's subnets
    is_on_private_network: bool = False  # neither shared with every project, nor external to all
    subnet_age: Age = ("", 0)
    port_age: Age = ("", 0)


# Why the winner comes first, for each field of Rank.
_REASONS = (
    "Calico binds that port's network, and not this one's",
    "a fixed or floating IP comes before an address pair",
    "it lies in a subnet of that port's network",
    "that network is open to every project",
    "that subnet is older",
    "that port is older",
)


class Claim(NamedTuple):
    """One port's claim to an address. Only ports that should have an endpoint make claims."""

    address: str
    port_id: str
    project_id: str
    role: Role
    rank: Rank


def losses_by_port(claims: Iterable[Claim]) -> dict[str, tuple[Loss, ...]]:
    """The addresses that each port loses. ``claims`` must hold every claim to each address.

    An address pair in the winner's own project is not lost, so that VMs can share a virtual IP.
    """
    by_address: dict[str, dict[str, Claim]] = defaultdict(dict)
    for claim in sorted(claims, key=lambda claim: (claim.rank, claim.port_id)):
        by_address[claim.address].setdefault(claim.port_id, claim)

    losses = defaultdict(list)
    for address, by_port in sorted(by_address.items()):
        winner, *others = by_port.values()
        for claim in others:
            if claim.project_id != winner.project_id or claim.role is not Role.PAIR:
                reason = _reason(winner.rank, claim.rank)
                loss = Loss(address, claim.role, winner.port_id, winner.role, reason)
                losses[claim.port_id].append(loss)
    return {port_id: tuple(own) for port_id, own in losses.items()}


def taken_away(before: Collection[Claim], after: Iterable[Claim]) -> list[Loss]:
    """The addresses that ports have by the claims ``before``, and lose by those ``after``.

    Two losses are in order, and are left out: a pair's to a fixed or floating IP, and any on a
    network that Calico can't bind.
    """
    lost = {(port, each.address) for port, own in losses_by_port(before).items() for each in own}
    held = {(c.port_id, c.address) for c in before if not c.rank.is_on_unbindable_network} - lost
    return [
        loss
        for port_id, own in losses_by_port(after).items()
        for loss in own
        if (port_id, loss.address) in held
        and (loss.role is not Role.PAIR or loss.winners_role is Role.PAIR)
    ]


def _reason(winner: Rank, loser: Rank) -> str:
    compared = zip(_REASONS, winner, loser, strict=True)
    return next((reason for reason, won, lost in compared if won != lost), _REASONS[-1])
