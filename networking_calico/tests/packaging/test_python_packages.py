"""The wheel, the sdist and the source install, with Neutron and without. All come from HEAD."""

import functools
import os
import sys
from pathlib import Path

import pytest

from networking_calico.tests import CHECKOUT
from networking_calico.tests.packaging.contents import VERSION, assert_has_the_manual
from networking_calico.tests.packaging.virtualenv import Virtualenv, uv
from networking_calico.tests.rig.process import run

LOAD_ENTRY_POINTS = """
import importlib.metadata

for entry_point in importlib.metadata.distribution("networking-calico").entry_points:
    entry_point.load()
    print(entry_point.group)
"""


def oldest_python():
    """Return Python 3.10 if the machine has it, on PATH or under pyenv, or else ours."""
    probe = ["python3.10", "-c", "import sys; print(sys.executable)"]
    try:
        return run(*probe, env={**os.environ, "PYENV_VERSION": "3.10"}).strip()
    except (FileNotFoundError, RuntimeError):
        return sys.executable


def with_mysql(url):
    return f"networking-calico[mysql] @ {url}"


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    path = tmp_path_factory.mktemp("clone")
    run("git", "clone", CHECKOUT, path)
    return path


@pytest.fixture(scope="module")
def dist(clone):
    uv("build", "--python", sys.executable, "--sdist", "--wheel", cwd=clone)
    return clone / "dist"


@pytest.fixture(scope="module")
def wheel(dist):
    (path,) = dist.glob("*.whl")
    return path


@pytest.fixture(scope="module")
def sdist(dist):
    (path,) = dist.glob("*.tar.gz")
    return path


@pytest.fixture(scope="module")
def archive(clone, tmp_path_factory):
    """The source with no git history and no PKG-INFO."""
    path = tmp_path_factory.mktemp("archive") / "source.tar.gz"
    run("git", "archive", "--prefix=source/", "--output", path, "HEAD", cwd=clone)
    return path


@pytest.fixture
def assert_works(clone, assert_resyncs):
    def check(venv):
        assert "neutron" not in venv.versions()

        (site_packages,) = venv.path.glob("lib/*/site-packages")
        assert modules_in(site_packages) == modules_in(clone)
        assert not (venv.path / "etc/neutron").exists(), "that folder is Neutron's"
        for sample in ("neutron.conf", "calico.conf.sample"):
            assert (venv.path / "share/networking-calico" / sample).is_file()

        for command in ("calico-dhcp-agent", "calico-neutron", "calico-resync"):
            assert venv.run(command, "--version").strip() == VERSION
        assert_resyncs(functools.partial(venv.run, "calico-resync"))

    return check


def modules_in(folder):
    return {path.relative_to(folder) for path in folder.glob("networking_calico/**/*.py")}


@pytest.mark.parametrize("form", ["wheel", "sdist", "archive"])
def test_a_file_installs_and_resyncs(form, request, tmp_path, assert_works):
    venv = Virtualenv(tmp_path)

    venv.uv_install(with_mysql(request.getfixturevalue(form).as_uri()))

    assert_works(venv)


def test_the_sdist_carries_the_manual(sdist, clone, tmp_path):
    run("tar", "--extract", "--strip-components=1", "--file", sdist, cwd=tmp_path)

    assert_has_the_manual(tmp_path, source=clone)


@pytest.mark.parametrize("python", [oldest_python()], ids=lambda path: Path(path).name)
def test_a_git_url_installs_with_pip_and_resyncs(python, clone, tmp_path, assert_works):
    venv = Virtualenv(tmp_path, python)

    # pip would take minutes to fetch these. It still checks that they are all that is needed.
    venv.uv_install("--requirement", clone / "requirements.txt")

    # Older versions of pip take a URL after a name only if it has a host.
    venv.pip_install(with_mysql(f"git+file://localhost{clone}"))

    assert_works(venv)


@pytest.mark.parametrize("release", [24, 29])
def test_it_joins_neutron_and_changes_nothing_there(release, wheel, tmp_path):
    venv = Virtualenv(tmp_path)
    venv.uv_install("--requirement", CHECKOUT / f"constraints/neutron-{release}.txt")
    versions_before = venv.versions()

    venv.pip_install(with_mysql(wheel.as_uri()))

    versions = venv.versions()
    del versions["networking-calico"]
    assert versions == versions_before
    assert sorted(venv.run("python", "-c", LOAD_ENTRY_POINTS).split()) == [
        *["console_scripts"] * 3,
        "neutron.core_plugins",
        "neutron.db.alembic_migrations",
        "neutron.ipam_drivers",
        "neutron.ml2.mechanism_drivers",
        "oslo.config.opts",
        "oslo.middleware.healthcheck",
    ]
