"""``single`` uses the C library and ``parse_prefix`` uses ``ipaddress``. They have to agree."""

import ipaddress
import itertools
import random

import pytest

from networking_calico.model.addresses import parse_prefix, single

LENGTHS = (
    *("", "/", "/0", "/31", "/32", "/032", "/32/32", "/127", "/128", "/0128", "/129"),
    *("/255.255.255.255", "/0.0.0.0", "/ 32", "/32\n", "/+32", "/\u0663\u0662"),
)
ODD = (
    *("", " ", "::", ":::", "1.2.3", "01.2.3.4", "1.2.3.256", "0x1.2.3.4", "1.2.3.4\n", "16909060"),
    *("1.2.3.4\0", "\ud800", "\u0661.2.3.4", "fe80::1%eth0", "::00001", "1::2::3", "[::1]"),
    *("1:2:3:4:5:6:7::", "::2:3:4:5:6:7:8", "1:2:3:4::5:6:7:8", "::ffff:1.2.3.4", "::01.2.3.4"),
)


def assert_agree(addresses):
    for text in map("".join, itertools.product(addresses, LENGTHS)):
        prefix = parse_prefix(text)
        alone = prefix and prefix.num_addresses == 1
        assert single(text) == (str(prefix.network_address) if alone else None), text


def test_they_agree_on_odd_text():
    assert_agree(ODD)


@pytest.mark.parametrize("seed", range(3))
def test_they_agree_on_each_spelling_of_an_address_wherever_its_zeros_are(seed):
    dice = random.Random(seed)
    for is_set in itertools.product((0, 1), repeat=8):
        groups = [each * dice.choice([1, 0xFFFF, dice.randrange(1, 2**16)]) for each in is_set]
        plain = ":".join(f"{each:x}" for each in groups)
        address = ipaddress.IPv6Address(plain)
        last_four = str(ipaddress.IPv4Address(address.packed[-4:]))
        dotted = f"{plain.rsplit(':', 2)[0]}:{last_four}"

        assert_agree([plain, str(address), address.exploded.upper(), dotted, last_four])
