"""The Debian packages, as tools/build-debs makes them. The tests do not install them."""

import functools
import gzip
import re
from pathlib import Path

import pytest

from networking_calico.tests import CHECKOUT
from networking_calico.tests.packaging.contents import (
    COMPUTE,
    CONTROL,
    NAMES,
    VERSION,
    assert_has_the_manual,
)
from networking_calico.tests.rig.process import run

CALICOS_VERSION = "3:3.32.0"
_ITS_LIBRARY = f"networking-calico (= {CALICOS_VERSION})"
# Each needs Calico's own library, so none can stay beside ours.
CALICOS_DEPENDS = {
    "networking-calico": "",
    "calico-control": _ITS_LIBRARY,
    "calico-resync": _ITS_LIBRARY,
    "calico-dhcp-agent": _ITS_LIBRARY,
    "calico-compute": f"{_ITS_LIBRARY}, calico-dhcp-agent, calico-felix",
}


@pytest.fixture(scope="module")
def debs(tmp_path_factory):
    paths = run(CHECKOUT / "tools/build-debs", tmp_path_factory.mktemp("debs")).splitlines()
    return [Path(path) for path in paths]


@pytest.fixture(scope="module")
def root(debs, tmp_path_factory):
    """The packages, unpacked into one tree."""
    path = tmp_path_factory.mktemp("root")
    for deb in debs:
        run("dpkg-deb", "--extract", deb, path)
    return path


@pytest.fixture(scope="module")
def calico_resync(root, system_libraries):
    """Runs the packaged command."""
    library = root / "usr/lib/python3/dist-packages"
    return functools.partial(
        system_libraries.run, "python", root / "usr/bin/calico-resync", PYTHONPATH=library
    )


@pytest.fixture
def apt(debs, tmp_path):
    """Simulates an apt-get command, with one repository that has our packages and Calico's.

    The host has `installed`, and all else that ours depend on. A version of None is not installed.
    """
    depends = ",".join(field(deb, name) for deb in debs for name in ("Depends", "Recommends"))
    dependencies = set(re.findall(r"(?:^|,) *([\w.+-]+)", depends)) - NAMES
    repository, lists = tmp_path / "repository", tmp_path / "var/lib/apt/lists"
    for folder in (repository, lists, tmp_path / "etc/apt", tmp_path / "var/cache/apt"):
        folder.mkdir(parents=True)
    offered = [run("dpkg-deb", "--field", deb) for deb in debs]
    offered += (stanza(name, CALICOS_VERSION) for name in (*CALICOS_DEPENDS, "calico-felix"))
    (repository / "Packages").write_text(
        "".join(f"{e}Filename: x.deb\nSize: 1\n\n" for e in offered)
    )
    (tmp_path / "etc/apt/sources.list").write_text(f"deb [trusted=yes] file:{repository} ./\n")
    status = tmp_path / "status"
    status.touch()
    host = [f"-oDir={tmp_path}", f"-oDir::State::status={status}", "-oAPT::Sandbox::User=root"]
    run("apt-get", *host, "update")

    def simulate(installed, *command):
        versions = dict.fromkeys(dependencies, "99:1") | installed
        own = (stanza(name, version) for name, version in versions.items() if version)
        status.write_text("".join(f"{each}Status: install ok installed\n\n" for each in own))
        return run("apt-get", *host, "--simulate", "--yes", "--no-remove", *command)

    return simulate


def stanza(name, version):
    is_calicos = version == CALICOS_VERSION and CALICOS_DEPENDS.get(name)
    depends = f"Depends: {CALICOS_DEPENDS[name]}\n" if is_calicos else ""
    return f"Package: {name}\nVersion: {version}\nArchitecture: all\nMulti-Arch: allowed\n{depends}"


def ours_in(plan):
    return set(re.findall(r"(?m)^Inst (\S+) .*\(10:", plan))


def field(deb, name):
    return run("dpkg-deb", "--field", deb, name).strip()


def long_options(text):
    return set(re.findall(r"(?<![\w-])--[a-z][\w-]+", text))


def test_there_are_five_packages_at_the_projects_version(debs):
    versions = {field(deb, "Package"): field(deb, "Version").partition(":")[2] for deb in debs}

    assert versions == dict.fromkeys(NAMES, VERSION)


def test_the_packaged_command_reports_that_version(calico_resync):
    assert calico_resync("--version").strip() == VERSION


def test_they_carry_the_manual(root):
    # base-files has this on every Debian system.
    (root / "usr/share/common-licenses").symlink_to("/usr/share/common-licenses")

    assert_has_the_manual(root / "usr/share/doc/networking-calico")


def test_the_library_depends_on_every_requirement(debs):
    (library,) = (deb for deb in debs if field(deb, "Package") == "networking-calico")
    required = re.findall(r"(?m)^([\w.-]+)>=", (CHECKOUT / "requirements.txt").read_text())

    depends = field(library, "Depends")

    named = {f"python3-{name.lower()}".replace("pyyaml", "yaml") for name in required}
    assert named <= set(re.findall(r"[\w.-]+", depends))
    assert "python3-etcd3gw (>= 2.4.0)" in depends


def test_lintian_has_no_complaint(debs):
    run("lintian", "--allow-root", "--fail-on", "error,warning", *debs)


def test_the_packaged_command_resyncs(calico_resync, assert_resyncs):
    assert_resyncs(calico_resync)


def test_calico_neutron_ships_beside_it_with_its_man_page_and_the_alert_rules(debs):
    listed = {field(deb, "Package"): run("dpkg-deb", "--contents", deb) for deb in debs}

    for path in ("usr/bin/calico-neutron", "man1/calico-neutron.1.gz", "neutron-status.timer"):
        assert path in listed["calico-resync"]
    assert "calico-neutron-alerts.yml" in listed["networking-calico"]
    assert "calico-neutron-dashboard.json" in listed["networking-calico"]


def test_the_man_page_has_the_options_that_help_has(calico_resync, root):
    page = gzip.decompress((root / "usr/share/man/man1/calico-resync.1.gz").read_bytes()).decode()

    assert long_options(page.replace(r"\-", "-")) == long_options(calico_resync("--help"))


def test_the_agent_ships_with_its_unit_and_its_man_page(root, system_libraries):
    library = root / "usr/lib/python3/dist-packages"
    command = root / "usr/bin/calico-dhcp-agent"
    page = gzip.decompress((root / "usr/share/man/man8/calico-dhcp-agent.8.gz").read_bytes())
    [unit] = root.glob("**/lib/systemd/system/calico-dhcp-agent.service")

    usage = system_libraries.run("python", command, "--help", PYTHONPATH=library)

    assert long_options(page.decode().replace(r"\-", "-")) == long_options(usage)
    assert "KillMode=process" in unit.read_text()
    assert "ip_forward = 1" in (root / "usr/lib/sysctl.d/60-calico-compute.conf").read_text()


@pytest.mark.parametrize("command", ["dist-upgrade", "upgrade"])
@pytest.mark.parametrize("node", [CONTROL, COMPUTE, NAMES], ids=["control", "compute", "both"])
def test_an_upgrade_from_calicos_packages_removes_nothing(apt, node, command):
    plan = apt(dict.fromkeys(node, CALICOS_VERSION), command)

    assert ours_in(plan) == node


@pytest.mark.parametrize("felix", ["3.28.0", CALICOS_VERSION, None])
def test_a_compute_node_takes_any_felix_and_needs_no_neutron(apt, felix):
    installed = {"calico-felix": felix, "python3-neutron": None, "neutron-periodic-workers": None}

    plan = apt(installed, "install", "calico-compute")

    assert ours_in(plan) == COMPUTE
    assert ("Inst calico-felix" in plan) is (felix is None)


def test_neutron_24_needs_no_package_for_the_workers(apt):
    installed = {"python3-neutron": "2:24.0.0-0ubuntu4", "neutron-periodic-workers": None}

    assert ours_in(apt(installed, "install", "calico-control")) == CONTROL


def test_neutron_26_needs_the_package_for_the_workers(apt):
    installed = {"python3-neutron": "2:26.0.0-9", "neutron-periodic-workers": None}

    with pytest.raises(RuntimeError, match="neutron-periodic-workers"):
        apt(installed, "install", "calico-control")


@pytest.mark.parametrize("name", ["calico-compute", "calico-dhcp-agent"])
def test_our_library_does_not_mix_with_calicos_compute_packages(name, apt):
    with pytest.raises(RuntimeError, match=name):
        apt({}, "install", f"networking-calico=10:{VERSION}", f"{name}={CALICOS_VERSION}")
