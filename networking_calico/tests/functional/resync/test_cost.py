"""The number of SQL statements and of etcd requests: so many a page, and none a port."""

import re

import pytest
import sqlalchemy

from networking_calico.mirror.ports import PORT
from networking_calico.model.plan import KEY, scope_of
from networking_calico.reconciler.reconciler import Reconciliation
from networking_calico.tests.rig.keys import ENDPOINTS

SELECTS_FOR_PORTS = 9


def count(run):
    """Return two lists that fill with the run's SELECTs from tables and its etcd requests."""
    selects, requests = [], []

    @sqlalchemy.event.listens_for(run.engine, "before_cursor_execute")
    def count_select(_connection, _cursor, statement, *_):
        # The gate's reads of the marker's row don't depend on the work.
        if re.match("SELECT.*FROM", statement, re.S) and "calico_markers" not in statement:
            selects.append(statement)

    def count_request(method, request, call=run.client.call):
        requests.append(method)
        return call(method, request)

    run.client.call = count_request
    return selects, requests


def cost_of_resync(site, *flags):
    run = site.prepare(*flags)
    counted = count(run)
    assert run.run()["ok"]
    return counted


def cost_of_hook(site, scope):
    run = site.prepare()
    run.client.gate.permit()
    counted = count(run)
    assert Reconciliation(run.backends._replace(inside_neutron=True), scope).finish().retry == {}
    run.engine.dispose()
    return counted


@pytest.mark.parametrize(
    ("ports", "pages", "selects_a_read", "reads", "batches"),
    # One more statement finds that many ports can be read as a range.
    [(10, 1, SELECTS_FOR_PORTS, 1, 1), (1200, 2, SELECTS_FOR_PORTS + 1, 0, 10)],
)
def test_a_full_resync_reads_in_bulk_and_writes_in_batches(
    site, ports, pages, selects_a_read, reads, batches
):
    site.seed(ports)
    site.resync()
    site.prepare().marker.advance()

    scan_selects, scan_requests = map(len, cost_of_resync(site))
    # A statement finds each type's page, 15 read them, and 6 look for what deserves a warning.
    # etcd is asked for its revision, whether it has endpoints, for 6 prefixes, for the policies of
    # former regions, and for its revision again and the settings.
    assert (scan_selects, scan_requests) == (4 + 15 + 6, 2 + 6 + 1 + 2)

    site.etcd.delete_prefix(ENDPOINTS)
    selects, requests = map(len, cost_of_resync(site))
    # The scan now only lists the ports. A page reads them, looks for pending revocations, writes,
    # and reads them again.
    assert selects - scan_selects == 1 - SELECTS_FOR_PORTS + pages * (2 * selects_a_read + 1)
    # The scan also asks whether etcd has migrations, or other regions. A page asks for the
    # revision. One of many pages then writes without reading the keys that the scan found absent.
    assert requests - scan_requests == 2 + pages + reads + batches


def test_a_scope_of_over_a_thousand_ports_reads_no_whole_table(site):
    cloud = site.seed(1200, networks=1)

    selects, _ = cost_of_resync(site, "--network", cloud.networks[0], "--include-sgs-for-ports")

    assert site.etcd.count(ENDPOINTS) == 1200
    assert [select for select in selects if not re.search(r" IN \(| > .* <= ", select)] == []


@pytest.mark.parametrize("ports", [10, 1200])
def test_a_hook_reads_only_its_own_port(site, ports):
    cloud = site.seed(ports)
    site.resync()
    scope = scope_of(PORT, cloud.ports[:1]) | scope_of(KEY, [site.key_of(0)])

    selects, requests = cost_of_hook(site, scope)
    assert (len(selects), requests) == (SELECTS_FOR_PORTS, ["kv/range", "kv/txn"])

    site.update_binding(0, host="elsewhere")
    selects, requests = cost_of_hook(site, scope)
    # Now also one write, one delete, and the check after them.
    assert (len(selects), len(requests)) == (2 * SELECTS_FOR_PORTS, 2 + 2)
    assert all("WHERE" in select for select in selects)
    assert site.etcd.get(site.key_of(0)) is None
