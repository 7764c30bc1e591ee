"""The story that tools/demo tells."""

import argparse
import contextlib
import json
import re
import shlex
import textwrap
import time
import uuid

from networking_calico.tests.rig.api import ApiError
from networking_calico.tests.rig.command import calico_neutron, calico_resync, resync_command
from networking_calico.tests.rig.database import MariaDBDatabases
from networking_calico.tests.rig.etcd import Etcd
from networking_calico.tests.rig.felix import Felix
from networking_calico.tests.rig.folder import temporary_folder
from networking_calico.tests.rig.keys import ENDPOINTS, POLICIES
from networking_calico.tests.rig.keystone import Keystone
from networking_calico.tests.rig.mariadb import MariaDB
from networking_calico.tests.rig.neutron import Neutron
from networking_calico.tests.rig.waiting import eventually

HEARTBEAT_SECONDS = 30
SITE_POLICY = """\
apiVersion: projectcalico.org/v3
kind: GlobalNetworkPolicy
metadata: {name: site}
spec: {order: 10, ingress: [{action: Deny, source: {nets: [198.51.100.0/24]}}]}
"""


def main():
    parser = argparse.ArgumentParser(
        prog="tools/demo", description="Show the driver at work on a real Neutron and etcd."
    )
    parser.add_argument("--keep", action="store_true", help="leave it all running until Ctrl-C")
    keep = parser.parse_args().keep

    heading("Starting etcd, MariaDB, a stand-in for Keystone, and Neutron with the driver loaded")
    with (
        contextlib.suppress(KeyboardInterrupt),
        temporary_folder() as folder,
        Etcd(folder / "etcd") as etcd,
        Keystone() as keystone,
        MariaDB(folder / "mariadb") as mariadb,
        Neutron(
            folder, MariaDBDatabases(mariadb).create(), etcd, keystone, api_workers=1
        ) as neutron,
    ):
        keystone.projects[neutron.api.project_id] = {"name": "shop", "parent_id": "default"}
        demo = Demo(neutron, etcd)
        demo.bring_up_a_host()
        demo.boot_a_vm()
        demo.try_a_policy()
        demo.refuse_an_address()
        demo.undo_an_edit()
        demo.repair_with_the_command()
        demo.recover_from_a_wipe()
        if keep:
            demo.keep_running()
        else:
            heading("Done. With --keep, it all stays running for you to try.")


class Demo:
    def __init__(self, neutron, etcd):
        self.neutron, self.api, self.etcd = neutron, neutron.api, etcd
        self.felix = Felix(etcd, "compute1")

    def bring_up_a_host(self):
        heading("A stand-in for Felix sends a heartbeat from compute1, and Neutron lists its agent")
        self.await_startup_resync()
        self.felix.heartbeat(first=True)
        [agent] = eventually(lambda: self.api.list("agent"), 60)
        show(f"{agent['agent_type']} on {agent['host']}: alive={agent['alive']}")

    def boot_a_vm(self):
        heading("A port is created through Neutron's API, and is in etcd when the call returns")
        network = self.api.create("network", name="web")
        self.api.create("subnet", network_id=network["id"], ip_version=4, cidr="10.65.0.0/24")
        self.group = self.api.create("security_group", name="https")
        self.api.create(
            "security_group_rule",
            security_group_id=self.group["id"],
            direction="ingress",
            protocol="tcp",
            port_range_min=443,
            port_range_max=443,
        )
        self.port = self.api.create(
            "port",
            name="web-1",
            network_id=network["id"],
            security_groups=[self.group["id"]],
            device_id=str(uuid.uuid4()),
            device_owner="compute:nova",
            binding__host_id=self.felix.host,
        )
        [(self.endpoint_key, endpoint)] = self.etcd.dump(ENDPOINTS).items()
        show(f"{self.endpoint_key}\n{json.dumps(endpoint['spec'], indent=2)}")

        heading("The stand-in for Felix reports the endpoint up, and the port goes ACTIVE")
        self.felix.report(self.port, "up")
        eventually(lambda: self.api.show("port", self.port["id"])["status"] == "ACTIVE")
        show(f"port web-1: {self.port['status']} -> ACTIVE")

    def try_a_policy(self):
        heading("What can the outside world reach, and what would a new policy change?")
        self.ask("exposed", expected_exit=1)
        path = self.neutron.conf_path.with_name("site.yaml")
        path.write_text(SITE_POLICY)
        show(f"\n{path.name} is:\n{textwrap.indent(SITE_POLICY.rstrip(), '  ')}")
        self.ask("exposed", "--with", str(path), expected_exit=1)

    def refuse_an_address(self):
        heading("A member of another project asks for a subnet that holds that VM's address")
        member = self.api.as_new_project()
        network = member.create("network", name="mine")
        try:
            member.create("subnet", network_id=network["id"], ip_version=4, cidr="10.65.0.0/28")
        except ApiError as error:
            message = json.loads(error.body)["NeutronError"]["message"]
            show(textwrap.fill(f"HTTP {error.status}: {message}", 96))
        else:
            raise SystemExit("The subnet was not refused")

    def undo_an_edit(self):
        heading("Somebody opens the VM's firewall by editing etcd. Nobody does anything")
        key, workers = POLICIES + self.group["id"], self.neutron.workers
        rules, log_start = self.etcd.get(key)["spec"], len(workers.log())
        self.open_the_firewall()
        opened_at = time.monotonic()
        eventually(lambda: self.etcd.get(key)["spec"] == rules, 120)
        seconds = time.monotonic() - opened_at
        line = "Calico driver repaired drift.*"
        said = eventually(lambda: re.search(line, workers.log()[log_start:]))
        show(said[0].replace(" in /", " in\n/"))
        show(f"The rule was gone after {seconds:.0f} s.")

    def repair_with_the_command(self):
        heading("Neutron's workers are stopped, so that nothing is repaired unasked")
        self.neutron.workers.stop()
        heading("Damage to etcd: the endpoint is lost, a firewall is opened, a stale key is left")
        self.open_the_firewall()
        self.etcd.put(f"{ENDPOINTS}compute2-openstack-old-port", self.etcd.get(self.endpoint_key))
        self.etcd.delete(self.endpoint_key)

        self.ask("explain", "web-1", expected_exit=1)
        self.resync("--format", "text")
        self.resync("--check", "--format", "text")

        heading("The workers are started again")
        self.neutron.workers.start()
        self.await_startup_resync()

    def recover_from_a_wipe(self):
        heading("etcd loses its disk, and comes back empty. Nobody does anything")
        workers = self.neutron.workers
        log_start = len(workers.log())
        self.etcd.wipe_data()
        for words in ("Recovery resync result", "Restart Felix"):
            eventually(lambda words=words: words in workers.log()[log_start:], 120)
        for line in workers.log()[log_start:].splitlines():
            if said := re.search("(etcd has lost|etcd's history|Resync creating).*", line):
                show(textwrap.shorten(said[0], 250))
        self.resync("--check", "--format", "text")
        self.felix.heartbeat()
        self.ask("status", expected_exit=2)
        show(f"port web-1 is still {self.api.show('port', self.port['id'])['status']}")

        heading("Felix is restarted, as that cure says")
        self.felix = Felix(self.etcd, self.felix.host)
        self.felix.report(self.port, "up")

        def is_well():
            self.felix.heartbeat()
            return not calico_neutron("status", "--config-file", self.neutron.conf_path).returncode

        eventually(is_well, 120)
        self.ask("status", "--problems", expected_exit=0)

    def keep_running(self):
        heading("It is all still running. Try these in another terminal; Ctrl-C here ends it")
        resync = resync_command("--config-file", self.neutron.conf_path, "--format", "text")
        for command in (
            ["curl", "--noproxy", "*", f"{self.neutron.url}/v2.0/ports"],
            self.etcd.ctl_command("get", "--prefix", "--keys-only", "/calico/"),
            self.etcd.ctl_command("del", "--prefix", POLICIES),
            [*resync, "--dry-run"],
            [*resync, "--port", "web-1", "--include-sgs-for-ports"],
        ):
            show(shlex.join(command))
        show("Deleted keys come back within seconds, so a later resync finds nothing to do.")
        while True:
            self.felix.heartbeat()
            time.sleep(HEARTBEAT_SECONDS)

    def open_the_firewall(self):
        policy = self.etcd.get(POLICIES + self.group["id"])
        policy["spec"]["ingress"].append({"action": "Allow"})
        self.etcd.put(POLICIES + self.group["id"], policy)

    def resync(self, *args):
        print(f"\n$ calico-resync {' '.join(args)}")
        outcome = calico_resync("--config-file", self.neutron.conf_path, *args)
        show(outcome.stdout.rstrip())
        if outcome.returncode:
            raise SystemExit(f"calico-resync exited {outcome.returncode}:\n{outcome.stderr}")

    def ask(self, *args, expected_exit):
        print(f"\n$ calico-neutron {' '.join(args)}")
        outcome = calico_neutron(*args, "--config-file", self.neutron.conf_path)
        show(outcome.stdout.rstrip())
        if outcome.returncode != expected_exit:
            raise SystemExit(f"calico-neutron exited {outcome.returncode}:\n{outcome.stderr}")

    def await_startup_resync(self):
        eventually(lambda: "Startup resync result" in self.neutron.workers.log_of_this_run(), 120)


def heading(text):
    print(f"\n== {text}", flush=True)


def show(text):
    print(textwrap.indent(text, "   "), flush=True)


if __name__ == "__main__":
    main()
