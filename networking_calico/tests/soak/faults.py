"""The faults.

Each takes a `Site` and a `Random`, begins at once, and returns a context manager that ends it.
"""

import contextlib
import re
import time

import psutil

from networking_calico.tests.rig.etcd_client import EtcdError
from networking_calico.tests.rig.process import START_TIMEOUT
from networking_calico.tests.rig.waiting import eventually
from networking_calico.tests.soak.check import SoakError

# Longer than the leader's lease, and than a pending row is left to its own process.
_LONG_PAUSE_SECONDS = 17
_FILLER_KEY = "/another/application"


@contextlib.contextmanager
def _lasting(seconds, end):
    until = time.monotonic() + seconds
    try:
        yield
        time.sleep(max(0, until - time.monotonic()))
    finally:
        end()


def _briefly(dice, end):
    return _lasting(dice.uniform(0.5, 3), end)


def _paused(processes, dice):
    def send(signal):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                signal(process)

    send(psutil.Process.suspend)
    seconds = _LONG_PAUSE_SECONDS if dice.random() < 0.08 else dice.uniform(0.5, 3)
    return _lasting(seconds, lambda: send(psutil.Process.resume))


def kill_an_api_process(site, dice):
    dice.choice(site.nodes).kill_api_process()
    return contextlib.nullcontext()


def pause_an_api_process(site, dice):
    return _paused([dice.choice(site.nodes).api_process()], dice)


def kill_a_servers_workers(site, dice):
    for process in dice.choice(site.nodes).worker_processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    return contextlib.nullcontext()


def pause_a_servers_workers(site, dice):
    return _paused(dice.choice(site.nodes).worker_processes(), dice)


def kill_an_etcd_member(site, dice):
    dice.choice(site.etcd.members).kill()
    return _briefly(dice, site.etcd.start)


def pause_an_etcd_member(site, dice):
    dice.choice(site.etcd.members).pause()
    return _briefly(dice, site.etcd.start)


def lose_etcds_quorum(site, dice):
    for member in dice.sample(site.etcd.members, 2):
        dice.choice([member.kill, member.pause])()
    return _briefly(dice, site.etcd.start)


def kill_all_of_etcd(site, dice):
    site.etcd.kill()
    return _briefly(dice, site.etcd.start)


def fill_etcd(site, dice):
    """Another application uses up the quota. The cure is the one that the driver's error gives."""
    etcd = site.etcd

    def is_full():
        try:
            etcd.put(_FILLER_KEY, bytes(1_000_000))
        except EtcdError as error:
            return "database space exceeded" in str(error)
        return False

    def cure():
        etcd.delete(_FILLER_KEY)
        etcd.compact()
        for words in (["defrag", "--cluster"], ["alarm", "disarm"]):
            etcd.ctl("--command-timeout=120s", *words)

    eventually(is_full, START_TIMEOUT)
    refused = "SELECT 1 FROM calico_pending WHERE INSTR(last_error, 'NOSPACE')"
    eventually(lambda: site.database.execute(refused), START_TIMEOUT)
    return _lasting(dice.choice([2, 2, _LONG_PAUSE_SECONDS]), cure)


def cut_database_connections(site, dice):
    node = dice.choice(site.nodes)
    # Neutron can fail to load if it loses its connection then, and gunicorn would give up.
    node.await_serving()
    node.proxy.cut()
    return contextlib.nullcontext()


def silence_the_drivers_database_connections(site, dice):
    """They never come back. Neutron's own are spared, since it would wait on them for ever."""
    dice.choice(site.nodes).proxy.swallow(only_marked=True)
    return contextlib.nullcontext()


def pause_the_database(site, dice):
    site.mariadb.pause()
    return _briefly(dice, site.mariadb.resume)


def stall_a_database_node(site, dice):
    """One server's node answers nothing, as under a backup's lock. The other's goes on."""
    proxy = dice.choice(site.nodes).proxy
    proxy.stall()
    # The longer time makes a leader resign.
    return _lasting(dice.choice([2, 2, 20]), proxy.resume)


def leave_only_a_stray_member(site, dice):
    """It is in etcd_endpoints, has formed a cluster of its own, and must get no write."""
    site.stray.start()
    site.etcd.kill()

    def end():
        site.etcd.start()
        if written := site.stray.revisions():
            raise SoakError(f"The stray member was written to: {min(written)}")
        site.stray.stop()

    return _lasting(dice.choice([2, _LONG_PAUSE_SECONDS]), end)


def start_a_neutron_on_a_copy(site, _dice):
    """Its neutron.conf still names this etcd, and asks for a resync at start."""
    site.copy_of_database.replace_rows(site.database.rows())

    def count(database):
        return database.execute("SELECT serial FROM calico_markers")[0]["serial"]

    # Until then, nothing could tell the copy from the original.
    eventually(lambda: count(site.database) > count(site.copy_of_database) + 1, START_TIMEOUT)
    workers = site.neutron_on_copy.workers
    workers.start()

    def end():
        eventually(lambda: "driver writes nothing" in workers.log_of_this_run(), START_TIMEOUT)
        workers.stop()
        if re.search("is now the leader|resync result", workers.log_of_this_run()):
            raise SoakError("The Neutron on the copy has led, or has resynced")

    return _lasting(0, end)


def delete_all_of_calicos_keys(site, _dice):
    site.etcd.delete_prefix("/calico/")
    return contextlib.nullcontext()


def wipe_etcds_data(site, _dice):
    site.etcd.wipe_data()
    return contextlib.nullcontext()


def restore_etcd(site, dice):
    return _restored(site, dice, lambda snapshot, _: site.etcd.restore(snapshot))


def restore_etcd_and_catch_up(site, dice):
    return _restored(site, dice, site.etcd.restore)


def restore_etcd_bumped_and_compacted(site, dice):
    return _restored(site, dice, lambda *args: site.etcd.restore(*args, compacted=True))


def _restored(site, dice, restore):
    """The load goes on after the snapshot, and that is what the restore loses."""
    snapshot = site.etcd.snapshot()

    def end():
        # The margin covers what is written until the members are killed.
        restore(snapshot, site.etcd.revision() + 100)
        snapshot.unlink()

    return _lasting(dice.uniform(1, 6), end)


ETCD_OUTAGES = (kill_an_etcd_member, pause_an_etcd_member, lose_etcds_quorum, kill_all_of_etcd)
DATABASE_FAULTS = (
    cut_database_connections,
    silence_the_drivers_database_connections,
    pause_the_database,
    stall_a_database_node,
)
WORKER_FAULTS = (kill_a_servers_workers, pause_a_servers_workers)
# A kill is where a change is likeliest to be lost, so it comes twice as often.
API_FAULTS = (kill_an_api_process, kill_an_api_process, pause_an_api_process)
MISTAKES = (start_a_neutron_on_a_copy, leave_only_a_stray_member)
DATA_LOSSES = (
    delete_all_of_calicos_keys,
    wipe_etcds_data,
    restore_etcd,
    restore_etcd_and_catch_up,
    restore_etcd_bumped_and_compacted,
)
