"""The Debian packages, as tools/build-debs makes them. The tests do not install them."""

import functools
import gzip
import re
from pathlib import Path

import pytest

from networking_calico.tests import CHECKOUT
from networking_calico.tests.packaging.contents import NAMES, VERSION, assert_has_the_manual
from networking_calico.tests.rig.process import run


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
def apt_install(debs, tmp_path):
    """Simulates installing the packages on a host that has their dependencies and `installed`.

    A package whose version is None is not installed.
    """
    depends = ",".join(field(deb, "Depends") for deb in debs)
    dependencies = set(re.findall(r"(?:^|,) *([\w.+-]+)", depends)) - NAMES

    def simulate(installed):
        status = tmp_path / "status"
        status.write_text(
            "".join(
                f"Package: {name}\nVersion: {version}\nStatus: install ok installed\n"
                "Architecture: all\nMulti-Arch: allowed\n\n"
                for name, version in (dict.fromkeys(dependencies, "99:1") | installed).items()
                if version
            )
        )
        host = [f"-oDir={tmp_path}", f"-oDir::State::status={status}"]
        return run("apt-get", *host, "--simulate", "--yes", "--no-remove", "install", *debs)

    return simulate


def field(deb, name):
    return run("dpkg-deb", "--field", deb, name).strip()


def long_options(text):
    return set(re.findall(r"(?<![\w-])--[a-z][\w-]+", text))


def test_there_are_three_packages_at_the_projects_version(debs):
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

    assert {f"python3-{name.lower()}" for name in required} <= set(re.findall(r"[\w.-]+", depends))
    assert "python3-etcd3gw (>= 2.4.0)" in depends


def test_lintian_has_no_complaint(debs):
    run("lintian", "--allow-root", "--fail-on", "error,warning", *debs)


def test_the_packaged_command_resyncs(calico_resync, assert_resyncs):
    assert_resyncs(calico_resync)


def test_calico_neutron_ships_beside_it_with_its_man_page_and_the_alert_rules(debs):
    listed = {field(deb, "Package"): run("dpkg-deb", "--contents", deb) for deb in debs}

    for path in ("usr/bin/calico-neutron", "man1/calico-neutron.1.gz"):
        assert path in listed["calico-resync"]
    assert "calico-neutron-alerts.yml" in listed["networking-calico"]
    assert "calico-neutron-dashboard.json" in listed["networking-calico"]


def test_the_man_page_has_the_options_that_help_has(calico_resync, root):
    page = gzip.decompress((root / "usr/share/man/man1/calico-resync.1.gz").read_bytes()).decode()

    assert long_options(page.replace(r"\-", "-")) == long_options(calico_resync("--help"))


def test_apt_upgrades_calicos_packages_to_ours(apt_install):
    plan = apt_install(dict.fromkeys(NAMES, "3:3.32.0"))

    assert set(re.findall(r"^Inst (\S+) \[3:3\.32\.0\]", plan, re.MULTILINE)) == NAMES


def test_neutron_24_needs_no_package_for_the_workers(apt_install):
    plan = apt_install({"python3-neutron": "2:24.0.0-0ubuntu4", "neutron-periodic-workers": None})

    assert set(re.findall(r"^Inst (\S+)", plan, re.MULTILINE)) == NAMES


def test_neutron_26_needs_the_package_for_the_workers(apt_install):
    with pytest.raises(RuntimeError, match="neutron-periodic-workers"):
        apt_install({"python3-neutron": "2:26.0.0-9", "neutron-periodic-workers": None})


@pytest.mark.parametrize("name", ["calico-compute", "calico-dhcp-agent"])
def test_apt_does_not_mix_them_with_calicos_compute_packages(name, apt_install):
    with pytest.raises(RuntimeError, match=name):
        apt_install({name: "3:3.32.0"})
