"""The child process in which the command reads etcd, and what may befall it in mid-read."""

import contextlib
import json
import os
import signal

import psutil
import pytest

from networking_calico.db import upgrade
from networking_calico.mirror import PORTS
from networking_calico.pairing.state import Side
from networking_calico.tests.functional.resync.deployment import counts
from networking_calico.tests.rig.keys import ENDPOINTS
from networking_calico.tests.rig.proxy import Proxy
from networking_calico.tests.rig.waiting import eventually

# Only a scan asks etcd for pages of this size.
PAGE_REQUEST = b'"limit": %d,' % PORTS.values_per_page


def in_sync(site):
    upgrade.upgrade_tables(site.database.engine)
    site.seed()
    assert site.resync()["ok"]
    return site


def run_with(site, meanwhile, then=lambda child: None):
    """Run the command, and return its exit code and its result.

    `meanwhile` gets the child before either side is read, and `then` when only etcd may be.
    """
    port = site.etcd.options["etcd_port"]
    with Proxy(port, PAGE_REQUEST) as proxy, contextlib.ExitStack() as stack:
        site.configure(calico={"etcd_port": proxy.port})
        stack.callback(site.configure, calico={"etcd_port": port})
        proxy.stall(only_marked=True)
        with site.database.reads_held_up("subnets") as wait_for_reader:
            process = stack.enter_context(site.started(start_new_session=True))
            wait_for_reader()
            eventually(lambda: proxy.links(only_marked=True))
            [child] = psutil.Process(process.pid).children()
            meanwhile(child)
            proxy.resume()
            then(child)
        # The pipes close only when both processes have ended.
        stdout, stderr = process.communicate(timeout=120)
    assert "Traceback" not in stderr
    return process.returncode, stdout and json.loads(stdout)


def test_a_child_that_dies_fails_the_resync_and_nothing_is_written(site):
    revision = in_sync(site).etcd.revision()

    code, result = run_with(site, psutil.Process.kill)

    assert (code, site.etcd.revision()) == (1, revision)
    assert "which was reading etcd, has died" in result["error"]


def test_the_child_does_not_outlive_a_command_that_is_killed(site):
    assert run_with(in_sync(site), lambda child: child.parent().kill()) == (-signal.SIGKILL, "")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_a_signal_to_both_processes_is_an_interruption(site, number):
    code, result = run_with(in_sync(site), lambda child: os.killpg(child.ppid(), number))

    assert (code, "interrupted" in result["error"]) == (1, True)


def test_a_fault_that_only_the_child_meets_is_reported_by_its_cause(site_with_own_etcd):
    site = in_sync(site_with_own_etcd())

    def open_etcd_again(child):
        eventually(lambda: child.status() == psutil.STATUS_ZOMBIE, 120)
        site.etcd.ctl("auth", "disable")

    code, result = run_with(site, lambda _: site.etcd.enable_auth("u", "secret"), open_etcd_again)

    assert (code, "etcd wants a login" in result["error"]) == (1, True)


def test_a_compaction_under_the_child_starts_the_scan_again(site):
    def delete_and_compact(child):
        site.etcd.delete(site.key_of(0))
        site.etcd.compact()

    code, result = run_with(in_sync(site), delete_and_compact)

    assert (code, counts(result, "created")) == (0, [0, 0, 1])


def test_a_loss_after_the_scan_began_does_not_count_as_repaired(site):
    run = in_sync(site).prepare()
    marker = run.marker
    marker.advance()

    run_with(site, lambda child: site.etcd.wipe())
    assert marker.compare().expected_state.unrepaired is Side.ETCD

    assert site.command().returncode == 0
    assert (site.etcd.count(ENDPOINTS), marker.compare().expected_state.unrepaired) == (
        4,
        Side.NEITHER,
    )
    run.engine.dispose()
