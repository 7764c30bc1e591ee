"""The RPMs, as tools/build-rpms makes them. They are unpacked, but never installed."""

import functools
import re
from pathlib import Path

import pytest

from networking_calico.tests import CHECKOUT
from networking_calico.tests.packaging.contents import (
    COMPUTE,
    NAMES,
    VERSION,
    assert_has_the_manual,
)
from networking_calico.tests.rig.process import run

LIBRARY = "usr/lib/python3.12/site-packages"


@pytest.fixture(scope="module")
def rpms(tmp_path_factory):
    paths = run(CHECKOUT / "tools/build-rpms", tmp_path_factory.mktemp("rpms")).splitlines()
    return {Path(path).name.rsplit("-", 2)[0]: path for path in paths}


@pytest.fixture(scope="module")
def query(rpms, tmp_path_factory):
    # Debian's rpm would make a database in the home folder.
    rpm = ["rpm", "--dbpath", tmp_path_factory.mktemp("database"), "--query", "--package"]
    return lambda name, *flags: run(*rpm, *flags, rpms[name]).splitlines()


@pytest.fixture(scope="module")
def root(rpms, tmp_path_factory):
    """The packages, unpacked into one tree."""
    path = tmp_path_factory.mktemp("root")
    for rpm in rpms.values():
        run("sh", "-c", 'rpm2cpio "$0" | cpio --extract --make-directories', rpm, cwd=path)
    return path


def test_there_are_five_packages_with_the_projects_version_and_debians_epoch(rpms, query):
    changelog = CHECKOUT / "debian/changelog"
    epoch = re.search(r"\((\d+):", changelog.read_text())[1]

    versions = {name: query(name, "--queryformat", "%{epoch}:%{version}") for name in rpms}

    assert versions == {name: [f"{epoch}:{VERSION}"] for name in NAMES}


def test_the_library_requires_every_requirement_at_its_floor(query):
    floors = re.findall(
        r"(?m)^([\w.-]+)>=(.+?)(?:\.0)*$", (CHECKOUT / "requirements.txt").read_text()
    )

    required = query("networking-calico", "--requires")

    assert {each for each in required if each.startswith("python3dist")} == {
        f"python3dist({name.lower().replace('.', '-')}) >= {floor}" for name, floor in floors
    }
    assert "python(abi) = 3.12" in required


def test_the_metapackage_brings_in_the_other_two_and_neutron(query):
    assert set(query("calico-control", "--requires")) >= {
        f"networking-calico = 10:{VERSION}-1",
        f"calico-resync = 10:{VERSION}-1",
        "openstack-neutron >= 1:24",
    }


def test_they_dont_mix_with_calicos_packages(query):
    assert set(query("networking-calico", "--conflicts")) == {
        "calico-compute < 10:0",
        "calico-dhcp-agent < 10:0",
        "calico-control < 10:0",
        "calico-resync < 10:0",
    }


def test_a_compute_node_gets_the_agent_its_unit_and_any_felix_but_no_neutron(query):
    required = {each for name in COMPUTE for each in query(name, "--requires")}

    assert {"calico-felix", "dnsmasq >= 2.81", f"calico-dhcp-agent = 10:{VERSION}-1"} <= required
    assert [each for each in required if "openstack-neutron" in each] == []
    assert query("calico-compute", "--list") == ["/usr/lib/sysctl.d/60-calico-compute.conf"]
    assert query("calico-dhcp-agent", "--list") == [
        "/usr/bin/calico-dhcp-agent",
        "/usr/lib/systemd/system/calico-dhcp-agent.service",
        "/usr/share/man/man8/calico-dhcp-agent.8.gz",
    ]


@pytest.mark.parametrize("name", sorted(NAMES))
def test_only_the_agents_runs_a_script_and_none_has_anything_under_etc(query, name):
    assert bool(query(name, "--scripts")) is (name == "calico-dhcp-agent")
    assert [path for path in query(name, "--list") if path.startswith("/etc")] == []


def test_the_commands_ship_with_their_man_pages_and_the_systems_python(query, root):
    assert query("calico-resync", "--list") == [
        "/usr/bin/calico-neutron",
        "/usr/bin/calico-resync",
        "/usr/lib/systemd/system/calico-neutron-status.service",
        "/usr/lib/systemd/system/calico-neutron-status.timer",
        "/usr/share/man/man1/calico-neutron.1.gz",
        "/usr/share/man/man1/calico-resync.1.gz",
    ]
    assert (root / "usr/bin/calico-resync").read_text().startswith("#!/usr/bin/python3\n")


def test_the_packaged_command_resyncs(root, system_libraries, assert_resyncs):
    calico_resync = functools.partial(
        system_libraries.run, "python", root / "usr/bin/calico-resync", PYTHONPATH=root / LIBRARY
    )

    assert calico_resync("--version").strip() == VERSION
    assert_resyncs(calico_resync)


def test_they_carry_the_manual_but_no_tests(root):
    assert_has_the_manual(root / "usr/share/doc/networking-calico")
    assert not (root / LIBRARY / "networking_calico/tests").exists()
