"""Many ports are read as a range of IDs, if that is cheaper. The result must be the same."""

import contextlib

import pytest
import sqlalchemy

from networking_calico.db.database import Database
from networking_calico.sources import objects
from networking_calico.tests.functional.resync.deployment import UNKNOWN_ID


@contextlib.contextmanager
def snapshot_of(site):
    with Database(site.database.engine).snapshot() as snapshot:
        yield snapshot


def with_upper_case(ids):
    return [*ids[:-3], *(each.upper() for each in ids[-3:])]


@pytest.mark.parametrize(
    "pick",
    [
        pytest.param(lambda ids: ids, id="all"),
        pytest.param(lambda ids: ids[50:200], id="neighbours"),
        pytest.param(lambda ids: ids[50:100] + ids[110:200], id="with a gap"),
        pytest.param(lambda ids: ids[::2], id="scattered"),
        pytest.param(lambda ids: [*ids, UNKNOWN_ID, "z", ""], id="with unknown ones"),
        pytest.param(lambda ids: [*ids, "\U0001f642"], id="with one that is not ASCII"),
        pytest.param(with_upper_case, id="with some in the wrong case"),
    ],
)
def test_exactly_the_ports_that_are_named_are_read(any_site, pick):
    ids = set(pick(sorted(any_site.seed(ports=300).ports)))
    any_site.give_pair(0, "192.0.2.9")

    with snapshot_of(any_site) as snapshot:
        every, named = objects.read_ports(snapshot, None), objects.read_ports(snapshot, ids)

    assert named == {each: port for each, port in every.items() if each in ids}


def test_a_port_that_the_database_sorts_elsewhere_is_not_missed(site):
    first, *others = sorted(site.seed(ports=300).ports)
    # Python puts this one before every ID that starts with "a", and MariaDB after all others.
    odd = "Z" + first[1:]
    [row] = site.database.execute("SELECT * FROM ports WHERE id = :id", id=first)
    own = {"id": odd, "mac_address": "fa:16:3e:ff:ff:ff", "standard_attr_id": 999_999}
    site.database.load({"ports": [{**row, **own}]})
    ids = {odd, *others}

    with snapshot_of(site) as snapshot:
        assert objects.read_ports(snapshot, ids).keys() == ids


@pytest.mark.parametrize(("step", "sends_ids"), [(1, False), (2, True)])
def test_only_scattered_ports_are_sent_one_by_one(site, step, sends_ids):
    ids = sorted(site.seed(ports=300).ports)[::step]
    sent = []

    def note(_connection, _cursor, _statement, parameters, *_):
        sent.extend(parameters.values() if parameters else ())

    with snapshot_of(site) as snapshot:
        sqlalchemy.event.listen(site.database.engine, "before_cursor_execute", note)
        try:
            objects.read_ports(snapshot, set(ids))
        finally:
            sqlalchemy.event.remove(site.database.engine, "before_cursor_execute", note)

    assert (ids[50] in sent) is sends_ids
