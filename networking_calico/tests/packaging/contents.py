"""What every form of the project has to hold."""

import configparser
import re

from networking_calico.tests import CHECKOUT

CONTROL = {"calico-control", "calico-resync", "networking-calico"}
COMPUTE = {"calico-compute", "calico-dhcp-agent", "networking-calico"}
NAMES = CONTROL | COMPUTE

_SETUP = configparser.ConfigParser()
_SETUP.read(CHECKOUT / "setup.cfg")
VERSION = _SETUP["metadata"]["version"]

_RELATIVE_LINK = re.compile(r"<([\w./-]+)(?:#[\w-]+)?>`_|(?:image|figure):: ([\w./-]+)$", re.M)


def assert_has_the_manual(folder, source=CHECKOUT):
    pages = [path.relative_to(source) for path in (*source.glob("*.rst"), *source.glob("docs/*"))]
    missing = [page for page in pages if not (folder / page).exists()]
    assert not missing, missing

    targets = {
        (folder / page).parent / (link or image)
        for page in pages
        if page.suffix == ".rst"
        for link, image in _RELATIVE_LINK.findall((folder / page).read_text())
    }
    assert folder / "docs/../etc/neutron/neutron.conf" in targets
    broken = [target for target in targets if not target.exists()]
    assert not broken, broken
