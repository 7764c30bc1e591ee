"""The number of SQL statements and of etcd requests, which must not grow with the cloud."""

import pytest
import sqlalchemy

from networking_calico.resync.scope import Scope
from networking_calico.tests.rig.keys import ENDPOINTS

pytestmark = pytest.mark.parametrize("ports", [10, 1200])


def cost(site, scope, *, inside_neutron):
    """Run a pass, and return its SELECTs from tables and its etcd requests."""
    run, selects, requests = site.prepare(inside_neutron=inside_neutron), [], []

    @sqlalchemy.event.listens_for(run.engine, "before_cursor_execute")
    def count_select(_connection, _cursor, statement, *_):
        if "FROM" in statement:
            selects.append(statement)

    def count_request(method, request, call=run.client.call):
        requests.append(method)
        return call(method, request)

    run.client.call = count_request
    assert run.reconciler.run(scope).error is None
    run.engine.dispose()
    return selects, requests


def test_a_full_resync_reads_in_bulk_and_writes_in_batches(site, ports):
    site.seed(ports)
    site.resync()

    selects, requests = cost(site, Scope(everything=True), inside_neutron=False)
    assert (len(selects), len(requests)) == (12, 7)

    site.etcd.delete_prefix(ENDPOINTS)
    selects, requests = cost(site, Scope(everything=True), inside_neutron=False)
    batches = -(-ports // 128)
    assert (len(selects), len(requests)) == (12 + 7, 7 + batches)


def test_a_hook_reads_only_its_own_port(site, ports):
    cloud = site.seed(ports)
    site.resync()
    scope = Scope(ports=frozenset(cloud.ports[:1]), keys=frozenset([site.key_of(0)]))

    selects, requests = cost(site, scope, inside_neutron=True)
    assert (len(selects), len(requests)) == (7, 3)

    site.update_binding(0, host="elsewhere")
    selects, requests = cost(site, scope, inside_neutron=True)
    assert (len(selects), len(requests)) == (7 + 7, 3 + 2)
    assert all("WHERE" in select for select in selects)
    assert site.etcd.get(site.key_of(0)) is None
