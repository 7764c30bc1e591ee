"""Seeded clouds in which many ports and subnets want the same few addresses."""

import ipaddress
import itertools
import random

import pytest

from networking_calico.model.ownership import (
    Claim,
    Grants,
    Range,
    Rank,
    losses_by_port,
    overlaps_among,
)
from networking_calico.model.records import Role

SEEDS = range(40)


def random_claims(dice):
    claims = []
    for number in range(12):
        project = dice.choice("abc")
        for _ in range(dice.randint(1, 3)):
            role = dice.choice(list(Role))
            rank = Rank(
                is_pair=role is Role.PAIR,
                is_on_private_network=dice.random() < 0.7,
                subnet_age=("2026", dice.randrange(3)),
                port_age=("2026", number),
            )
            claims.append(Claim(f"10.0.0.{dice.randrange(8)}", f"p{number}", project, role, rank))
    return claims


def random_prefix(dice):
    first = dice.choice(["10.0.0.0", "fd00::"])
    address = ipaddress.ip_address(first) + dice.randrange(256)
    return ipaddress.ip_network((address, address.max_prefixlen - dice.randrange(7)), strict=False)


@pytest.mark.parametrize("seed", SEEDS)
def test_each_address_stays_with_one_project_and_with_its_owner_if_it_has_one(seed):
    dice = random.Random(seed)
    claims = random_claims(dice)

    losses = losses_by_port(claims)

    lost = {(port_id, loss.address) for port_id, own in losses.items() for loss in own}
    for address in {claim.address for claim in claims}:
        asked = [claim for claim in claims if claim.address == address]
        kept = [claim for claim in asked if (claim.port_id, address) not in lost]
        assert len({claim.project_id for claim in kept}) == 1
        owners = {claim.port_id for claim in kept if claim.role is not Role.PAIR}
        assert len(owners) == any(claim.role is not Role.PAIR for claim in asked)
    assert losses_by_port(dice.sample(claims, len(claims))).keys() == losses.keys()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_sweep_finds_the_overlaps_that_comparing_every_pair_does(seed):
    dice = random.Random(seed)
    subnets = [Range(str(n), dice.choice("xyz"), "p", random_prefix(dice)) for n in range(20)]

    found = overlaps_among(subnets)

    assert found.keys() == {
        one.id
        for one, other in itertools.permutations(subnets, 2)
        if one.network_id != other.network_id and one.prefix.overlaps(other.prefix)
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_a_range_is_granted_just_when_each_of_its_addresses_is(seed):
    dice = random.Random(seed)
    granted = [random_prefix(dice) for _ in range(25)]

    for prefix in (random_prefix(dice) for _ in range(20)):
        refusal = Grants(granted, {}).why_ungranted(Range("s", "n", "p", prefix))

        is_covered = all(any(address in each for each in granted) for address in prefix)
        assert (refusal is None) == is_covered
