"""The docs keep up with the code."""

import re

import pytest

from networking_calico.commands import neutron
from networking_calico.commands.resync import arguments
from networking_calico.db import tables
from networking_calico.tests import CHECKOUT
from networking_calico.tests.generated import MAKERS

PAGES = [CHECKOUT / "README.rst", *sorted(CHECKOUT.glob("docs/*.rst"))]


def words(text):
    """Releases of oslo.config wrap their lines differently."""
    return re.sub(r"^#( |$)", "", text, flags=re.MULTILINE).split()


@pytest.mark.parametrize("name", MAKERS)
def test_generated_files_are_not_stale(name):
    assert words((CHECKOUT / name).read_text()) == words(MAKERS[name]()), "run tools/generate"


@pytest.mark.parametrize("page", ["docs/resync.rst", "debian/calico-resync.1"])
def test_every_flag_is_documented(page, capsys):
    with pytest.raises(SystemExit):
        arguments.parse(["--help"])
    flags = set(re.findall(r"--[a-z-]+", capsys.readouterr().out))

    text = (CHECKOUT / page).read_text().replace(r"\-", "-")
    assert "--dry-run" in flags
    assert flags - set(re.findall(r"--[a-z-]+", text)) == set()


@pytest.mark.parametrize("page", ["docs/diagnosing.rst", "debian/calico-neutron.1"])
@pytest.mark.parametrize("question", ["status", "explain"])
def test_every_flag_of_calico_neutron_is_documented(page, question, capsys):
    with pytest.raises(SystemExit):
        neutron.main([question, "--help"])
    flags = set(re.findall(r"--[a-z-]+", capsys.readouterr().out))

    text = (CHECKOUT / page).read_text().replace(r"\-", "-")
    assert "--format" in flags
    assert flags - set(re.findall(r"--[a-z-]+", text)) == set()


def test_every_column_of_our_tables_is_documented():
    documented = set(re.findall(r"``(\w+)``", (CHECKOUT / "docs/formats.rst").read_text()))

    for name, table in tables.METADATA.tables.items():
        assert {name, *table.c.keys()} - documented == set()


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    targets = {
        page: {
            (page.parent / link).resolve()
            for link in re.findall(r"<([\w./-]+)(?:#[\w-]+)?>`_", page.read_text())
        }
        for page in PAGES
    }

    assert [link for links in targets.values() for link in links if not link.exists()] == []
    assert targets[PAGES[0]] >= set(PAGES[1:])
