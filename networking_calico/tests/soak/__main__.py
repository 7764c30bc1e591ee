"""The command line of tools/soak, and its main loop."""

import argparse
import contextlib
import random
import sys
import time

from networking_calico.tests.benchmark import machine
from networking_calico.tests.rig.keys import FELIX_CONFIGURATION
from networking_calico.tests.soak import check, drift, failover, report, schedule
from networking_calico.tests.soak.bystander import Bystander
from networking_calico.tests.soak.faults import fill_etcd, pause_the_database, stall_a_database_node
from networking_calico.tests.soak.load import Load
from networking_calico.tests.soak.site import open_site
from networking_calico.tests.soak.tenant import Tenant

NO_RESYNC = {"startup_resync": "never"}
# A restore can leave most of a small cloud's keys stale, which the delete guard would keep.
RECOVERY_ONLY = {**NO_RESYNC, "recovery_resync": "always", "resync_max_delete_percent": 100}
_TAKE_THE_DATABASE_AWAY = {
    pause_the_database,
    stall_a_database_node,
    failover.fail_the_database_over,
    failover.switch_the_database_over,
}


def main():
    args = parse_arguments()
    dice = random.Random(args.seed)
    planned = list(schedule.rounds(dice, args.faults, args.steps, args.data_loss))
    with open_site(RECOVERY_ONLY if args.data_loss else NO_RESYNC) as site:
        tenants = populate(site, dice, max(map(len, planned)))
        load, rounds, failure = Load(site.nodes, dice), [], None
        try:
            for number, steps in enumerate(planned, start=1):
                print(f"{number}/{len(planned)}: {report.describe(steps)}", end="", flush=True)
                rounds.append(run_round(site, load, dice.sample(tenants, len(steps)), steps, dice))
                print(f": {rounds[-1].times()}", flush=True)
                check.read_the_logs(site, args.data_loss)
            check.await_rest(site)
        except check.SoakError as error:
            failure = error
    print(f"\n{report.summary(rounds, load.outcomes)}\n\n{machine.describe()}\n", flush=True)
    if failure:
        sys.exit(f"FAILED with seed {args.seed}; RIG_KEEP=1 keeps the logs. {failure}")
    print(f"No change was lost in {args.faults} faults, with seed {args.seed}.")


def populate(site, dice, count):
    """Return tenants that are in etcd, by a resync. Only a lossy failover gets another."""
    api = site.nodes[0].neutron.api
    external = api.create("network", router__external=True)["id"]
    api.create("subnet", network_id=external, ip_version=4, cidr="172.16.0.0/16")
    tenants = [Tenant(api, dice, site.keystone, number + 1, external) for number in range(count)]
    site.bystander = Bystander(api, site.keystone)
    outcome = site.resync()
    assert outcome.returncode == 0, outcome.stderr
    for key in (*site.bystander.keys, FELIX_CONFIGURATION):
        site.originals[key] = site.etcd.get(key)
        assert site.originals[key], key
    return tenants


def run_round(site, load, tenants, steps, dice):
    has_drift = not drift.ALL.isdisjoint(steps[-1])
    if has_drift:
        site.forget_repairs()
        if drift.take_all_workers_down not in steps[-1]:
            site.start_repairer()
    else:
        # It could repair a change that the driver has lost, and so hide the loss.
        site.repairer.stop()
    with contextlib.ExitStack() as promises:
        with load.running(tenants[0]):
            run_steps(site, load, tenants, steps, dice)
            ended_at = time.monotonic()
            if has_drift or fill_etcd in steps[-1]:
                promises.enter_context(check.within_the_promise(site))
        idle_at = time.monotonic()
        if failover.fail_the_database_over in steps[-1]:
            failover.see_revocations_land_and_then_resync(site, ended_at)
        check.await_sync(site)
        result = report.Round(steps, idle_at - ended_at, time.monotonic() - ended_at)
    if has_drift:
        check.compare_with_originals(site)
    # The database never hears that these are gone, and would run out of connections.
    for node in site.nodes:
        node.proxy.cut_abandoned()
    return result


def run_steps(site, load, tenants, steps, dice):
    # With a tenant of its own for each step, no later call can repair what a step has lost.
    for tenant, faults in zip(tenants, steps, strict=True):
        load.turn_to(tenant)
        # An API process that is starting needs the database, and a later fault may wait for it.
        if not _TAKE_THE_DATABASE_AWAY.isdisjoint(faults):
            for node in site.nodes:
                node.await_serving()
        with contextlib.ExitStack() as ends:
            for fault in faults:
                time.sleep(dice.uniform(0.5, 1.5))
                ends.enter_context(fault(site, dice))


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="tools/soak",
        description="Break Neutron, etcd and the database under API load, and see that "
        "calico-resync --check comes clean with no resync.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--seed", type=int, default=1, help="chooses the faults and the calls")
    parser.add_argument("--faults", type=positive, default=30, metavar="N", help="how many")
    parser.add_argument(
        "--steps",
        type=positive,
        default=4,
        metavar="N",
        help="the most faults, or combinations of them, that come before one check",
    )
    parser.add_argument(
        "--data-loss",
        action="store_true",
        help="wipe or restore etcd before each check, with recovery_resync = always",
    )
    return parser.parse_args()


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


if __name__ == "__main__":
    main()
