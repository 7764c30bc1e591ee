"""What must hold after faults. Nothing here writes to etcd or to Neutron."""

import contextlib
import threading
import time

from networking_calico.tests.rig.etcd_client import EtcdError
from networking_calico.tests.rig.keys import SUBNETS, V3
from networking_calico.tests.rig.waiting import eventually

# Well over what the driver promises, so that a busy machine does not pass for a lost change.
DEADLINE_SECONDS = 90
# What the driver promises for a key that has been damaged in etcd.
PROMISED_SECONDS = 30
_POLL_SECONDS = 0.25
_DRIFT = 3


class SoakError(Exception):
    """The driver did not keep its promise."""


def await_sync(site):
    """Return once `calico-resync --check` is clean. No API call may be under way."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    while True:
        seen = _revisions(site)
        outcome = site.resync("--check", "--format", "text")
        if outcome.returncode == 0:
            return
        if time.monotonic() > deadline:
            raise SoakError(
                f"After {DEADLINE_SECONDS} s, --check exits {outcome.returncode}:\n{outcome.stdout}"
            )
        # A check takes a core for a second, and would say the same until a key changes.
        while (
            outcome.returncode == _DRIFT
            and _revisions(site) == seen
            and time.monotonic() <= deadline
        ):
            time.sleep(_POLL_SECONDS)


@contextlib.contextmanager
def within_the_promise(site):
    """The block ends with etcd right. No key may have changed after the promised time.

    So a check that is slow on a busy machine is not held against the driver.
    """
    at_deadline = []

    def revisions():
        return eventually(lambda: _revisions(site), DEADLINE_SECONDS)

    timer = threading.Timer(PROMISED_SECONDS, lambda: at_deadline.append(revisions()))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
    if at_deadline and (late := at_deadline[0].items() ^ revisions().items()):
        raise SoakError(f"After {PROMISED_SECONDS} s, this was still wrong: {min(late)[0]}")


def compare_with_originals(site):
    """This doesn't rest on `--check`, which shares its comparison with the repair."""
    for key, original in site.originals.items():
        if _essence(found := site.etcd.get(key)) != _essence(original):
            raise SoakError(f"{key} should be {original}, but is {found}")


def await_rest(site):
    """Return once the driver has no work left, and etcd is right even then."""

    def is_idle():
        rows = site.database.execute("SELECT * FROM calico_pending")
        assert not rows, f"{len(rows)} rows are still pending, such as {rows[0]}"
        return True

    try:
        eventually(is_idle, DEADLINE_SECONDS)
    except AssertionError as error:
        raise SoakError(str(error)) from None
    await_sync(site)


def read_the_logs(site, etcd_lost_data):
    """The driver must meet no bug, and raise no false alarm."""
    allowed = {"met a bug": 0, "older than etcd": site.true_alarms}
    if not etcd_lost_data:
        allowed |= {"has lost writes": 0, "resync result": 0}
    log = site.log()
    for text, times in allowed.items():
        if log.count(text) > times:
            line = next(line for line in reversed(log.splitlines()) if text in line)
            raise SoakError(f"The driver logged: {line}")


def _essence(value):
    """A key that is created again gets a new UID and a new time of creation."""
    if value and "metadata" in value:
        return value["spec"], value["metadata"].get("labels")
    return value


def _revisions(site):
    try:
        return site.etcd.revisions(V3) | site.etcd.revisions(SUBNETS)
    except EtcdError:
        # A member that has just come back can set off an election.
        return None
