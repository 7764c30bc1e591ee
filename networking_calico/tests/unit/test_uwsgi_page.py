import textwrap

from networking_calico.tests import CHECKOUT


def test_the_manual_shows_the_whole_shipped_file():
    shipped = (CHECKOUT / "etc/neutron/neutron-api-uwsgi.ini").read_text()

    assert textwrap.indent(shipped, "    ") in (CHECKOUT / "docs/openstack.rst").read_text()
