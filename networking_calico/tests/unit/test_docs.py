"""The docs keep up with the code."""

import re

import pytest

from networking_calico.commands import neutron, resync
from networking_calico.db import tables
from networking_calico.tests import CHECKOUT
from networking_calico.tests.generated import MAKERS

PAGES = [CHECKOUT / "README.rst", CHECKOUT / "CHANGELOG.rst", *sorted(CHECKOUT.glob("docs/*.rst"))]


def words(text):
    """Releases of oslo.config wrap their lines differently."""
    return re.sub(r"^#( |$)", "", text, flags=re.MULTILINE).split()


@pytest.mark.parametrize("name", MAKERS)
def test_generated_files_are_not_stale(name):
    assert words((CHECKOUT / name).read_text()) == words(MAKERS[name]()), "run tools/generate"


@pytest.mark.parametrize(
    ("main", "question", "pages"),
    [
        (resync.main, [], ["docs/resync.rst", "debian/calico-resync.1"]),
        (neutron.main, ["status"], ["docs/diagnosing.rst", "debian/calico-neutron.1"]),
        (neutron.main, ["explain"], ["docs/diagnosing.rst", "debian/calico-neutron.1"]),
        (neutron.main, ["trace"], ["docs/policies.rst", "debian/calico-neutron.1"]),
        (neutron.main, ["exposed"], ["docs/policies.rst", "debian/calico-neutron.1"]),
        (neutron.main, ["select"], ["docs/policies.rst", "debian/calico-neutron.1"]),
        (neutron.main, ["review"], ["docs/diagnosing.rst", "debian/calico-neutron.1"]),
        (neutron.main, ["forget"], ["docs/diagnosing.rst", "debian/calico-neutron.1"]),
    ],
    ids=["calico-resync", "status", "explain", "trace", "exposed", "select", "review", "forget"],
)
def test_every_flag_is_documented(main, question, pages, capsys):
    with pytest.raises(SystemExit):
        main([*question, "--help"])
    flags = set(re.findall(r"--[a-z-]+", capsys.readouterr().out))

    assert "--format" in flags
    for page in pages:
        text = (CHECKOUT / page).read_text().replace(r"\-", "-")
        assert flags - set(re.findall(r"--[a-z-]+", text)) == set(), page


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


def anchors(page):
    headings = re.findall(r"(?m)^(\S.*)\n[-=~]{3,}$", page.read_text())
    return {
        re.sub(r"[^a-z0-9]+", "-", each.lower()).rstrip("-").lstrip("-0123456789")
        for each in headings
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_sections_lead_to_a_heading(page):
    links = re.findall(r"<([\w./-]*)#([\w-]+)>`_", page.read_text())

    assert [
        (name, section)
        for name, section in links
        if section not in anchors(page.parent / name if name else page)
    ] == []
