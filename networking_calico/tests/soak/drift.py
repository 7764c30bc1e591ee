"""The faults that leave a wrong key with no pending row, so that only the watch can find it.

They are called as those in `faults` are.
"""

import contextlib
import uuid

from networking_calico.tests.functional.driver.cloud import HOSTS
from networking_calico.tests.rig.command import resync_command
from networking_calico.tests.rig.conf import write_conf
from networking_calico.tests.rig.keys import ENDPOINTS, FELIX_CONFIGURATION, endpoint_name
from networking_calico.tests.rig.process import START_TIMEOUT, Daemon, DaemonGroup
from networking_calico.tests.rig.waiting import eventually
from networking_calico.tests.soak.check import SoakError
from networking_calico.tests.soak.write_trap import WriteTrap


def put_allow_all_into_a_policy(site, _dice):
    key = site.bystander.policy_key
    policy = site.originals[key]
    site.etcd.put(key, {**policy, "spec": {**policy["spec"], "ingress": [{"action": "Allow"}]}})
    return contextlib.nullcontext()


def change_an_endpoints_labels(site, dice):
    key = dice.choice(site.bystander.endpoint_keys)
    endpoint = site.originals[key]
    labels = {**endpoint["metadata"]["labels"], f"sg.projectcalico.org/openstack-{_id(dice)}": ""}
    site.etcd.put(key, {**endpoint, "metadata": {**endpoint["metadata"], "labels": labels}})
    return contextlib.nullcontext()


def add_a_stray_key(site, dice):
    key = ENDPOINTS + endpoint_name(dice.choice(HOSTS), _id(dice), _id(dice))
    site.etcd.put(key, site.originals[site.bystander.endpoint_keys[0]])
    site.originals[key] = None
    return contextlib.nullcontext()


def delete_some_keys(site, dice):
    for key in dice.sample(site.bystander.keys, 3):
        site.etcd.delete(key)
    return contextlib.nullcontext()


def delete_all_endpoints(site, _dice):
    site.etcd.delete_prefix(ENDPOINTS)
    return contextlib.nullcontext()


def put_a_foreign_felix_configuration(site, _dice):
    """As a deployment tool would write it, with neither of our two fields."""
    ours = site.originals[FELIX_CONFIGURATION]
    spec = {"logSeverityScreen": "Warning"}
    site.etcd.put(FELIX_CONFIGURATION, {**ours, "metadata": {"name": "default"}, "spec": spec})
    # The tool's own field must survive the repair.
    site.originals[FELIX_CONFIGURATION] = {**ours, "spec": {**ours["spec"], **spec}}
    return contextlib.nullcontext()


@contextlib.contextmanager
def take_all_workers_down(site, dice):
    """The rest of the step happens with no watch. It ends when they stand for election again."""
    workers = DaemonGroup([*(node.neutron.workers for node in site.nodes), site.repairer])
    dice.choice([workers.stop, workers.kill])()
    yield
    workers.start()
    eventually(
        lambda: all("stands for election" in each.log_of_this_run() for each in workers.daemons),
        START_TIMEOUT,
    )


def kill_a_resync_as_it_writes(site, dice):
    """At the worst moment: it has written an endpoint whose port was deleted since it read it."""
    bystander = site.bystander
    port_id, key = bystander.add_port(dice.choice(HOSTS))

    def await_the_hook():
        rows = "SELECT 1 FROM calico_pending WHERE INSTR(target, :id)"
        eventually(lambda: not site.database.execute(rows, id=port_id), START_TIMEOUT)

    await_the_hook()
    # Otherwise it would race the resync for this work.
    site.repairer.pause()
    for each in (key, *bystander.endpoint_keys):
        site.etcd.delete(each)
    with WriteTrap(site.etcd.urls[0], key) as trap, _resync_through(trap, site) as resync:
        eventually(lambda: trap.caught or not resync.running, START_TIMEOUT)
        if not trap.caught:
            raise SoakError(f"The resync ended with no write to interrupt:\n{resync.log()}")
        bystander.delete_port(port_id)
        await_the_hook()
        trap.deliver()
        resync.kill()
    if site.etcd.raw(key) is None:
        raise SoakError("The killed resync left no stale key, so this fault would test nothing")
    site.originals[key] = None
    site.repairer.resume()
    return contextlib.nullcontext()


def _resync_through(trap, site):
    """Of one network, so that the load can't make its write fail."""
    detour = write_conf(site.folder / "detour.conf", {"calico": {"etcd_endpoints": trap.url}})
    command = resync_command(
        *("--config-file", site.nodes[0].neutron.conf_path, "--config-file", detour),
        *("--network", site.bystander.network["id"]),
    )
    return Daemon(command, site.folder / "killed-resync.log")


def _id(dice):
    return str(uuid.UUID(int=dice.getrandbits(128), version=4))


# In pairs that damage different keys, so that neither undoes the other.
EDITS = (
    (put_allow_all_into_a_policy, delete_all_endpoints),
    (delete_some_keys, put_a_foreign_felix_configuration),
    (change_an_endpoints_labels, add_a_stray_key),
)
ALL = {kill_a_resync_as_it_writes, *(edit for pair in EDITS for edit in pair)}
