"""Every place that states the version agrees with setup.cfg."""

import re

import pytest

from networking_calico.commands import neutron, resync
from networking_calico.tests import CHECKOUT
from networking_calico.tests.packaging.contents import VERSION


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("debian/changelog", r"\(\d+:(.+?)\)"),
        ("debian/calico-dhcp-agent.8", r'^\.TH .*calico (\S+)"'),
        ("debian/calico-neutron.1", r'^\.TH .*calico (\S+)"'),
        ("debian/calico-resync.1", r'^\.TH .*calico (\S+)"'),
        ("rpm/networking-calico.spec", r"(?m)^Version: +(\S+)"),
    ],
)
def test_a_file_has_the_version(name, pattern):
    assert re.search(pattern, (CHECKOUT / name).read_text())[1] == VERSION


@pytest.mark.parametrize("main", [neutron.main, resync.main], ids=["neutron", "resync"])
def test_a_command_prints_the_version(main, capsys):
    with pytest.raises(SystemExit):
        main(["--version"])

    assert capsys.readouterr().out.strip() == VERSION
