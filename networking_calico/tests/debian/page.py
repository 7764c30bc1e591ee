"""The commands of the install page, as an operator pastes them."""

import re
import textwrap

from networking_calico.tests import CHECKOUT


def block_with(words):
    """The one literal block that holds these words."""
    page = (CHECKOUT / "docs/installing.rst").read_text()
    [block] = (each for each in re.findall(r"::\n\n((?:    .*\n)+)", page) if words in each)
    return textwrap.dedent(block)


def services_to_restart():
    return block_with("systemctl restart neutron-api").partition("restart")[2].split()
