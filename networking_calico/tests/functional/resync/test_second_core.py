"""The child process in which the command reads etcd, and what may befall it in mid-read."""

import contextlib
import json
import os
import signal

import psutil
import pytest

from networking_calico.db import upgrade
from networking_calico.pairing.state import Side
from networking_calico.tests.functional.resync.deployment import counts
from networking_calico.tests.rig.keys import ENDPOINTS
from networking_calico.tests.rig.waiting import eventually

# Two pages overfill the pipe, so a child whose parent is held up can't ask for a fourth.
MANY_PORTS = 6500


def in_sync(site, ports=MANY_PORTS):
    upgrade.upgrade_tables(site.database.engine)
    site.seed(ports)
    assert site.resync()["ok"]
    return site


@contextlib.contextmanager
def command_held_up(site, meanwhile):
    """Call `meanwhile` with the child, once it has begun and before Neutron's side is read."""
    with contextlib.ExitStack() as stack:
        with site.database.reads_held_up("subnets") as wait_for_reader:
            process = stack.enter_context(site.started(start_new_session=True))
            wait_for_reader()
            [child] = psutil.Process(process.pid).children()
            meanwhile(child)
        yield process


def run_with(site, meanwhile):
    """Return the exit code and the result. The pipes close only when both processes have ended."""
    with command_held_up(site, meanwhile) as process:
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

    with contextlib.ExitStack() as parent_held_up:
        # The scan reads this table before it asks etcd for anything more.
        parent_held_up.enter_context(site.database.reads_held_up("securitygrouprules"))
        with command_held_up(site, lambda child: site.etcd.enable_auth("u", "secret")) as process:
            [child] = psutil.Process(process.pid).children()
            eventually(lambda: child.status() == psutil.STATUS_ZOMBIE, 120)
            site.etcd.ctl("auth", "disable")
            parent_held_up.close()
            stdout, _ = process.communicate(timeout=120)

    assert (process.returncode, "etcd wants a login" in json.loads(stdout)["error"]) == (1, True)


def test_a_compaction_under_the_child_starts_the_scan_again(site):
    def delete_and_compact(child):
        site.etcd.delete(site.key_of(0))
        site.etcd.compact()

    code, result = run_with(in_sync(site), delete_and_compact)

    assert (code, counts(result, "created")) == (0, [0, 0, 1])


def test_a_loss_after_the_scan_began_does_not_count_as_repaired(site):
    run = in_sync(site, ports=4).prepare()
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
