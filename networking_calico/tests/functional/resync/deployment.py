"""A database, an etcd and a Keystone, and the two ways to resync them."""

import contextlib
import json
import subprocess
import threading

from networking_calico import wiring
from networking_calico.commands import configuration
from networking_calico.commands.resync import parse
from networking_calico.commands.resync_run import wire
from networking_calico.resync.report import Request
from networking_calico.resync.run import Resync
from networking_calico.resync.triggers import resync_by_hand
from networking_calico.tests.rig.command import calico_resync, resync_command
from networking_calico.tests.rig.conf import merge_sections, write_conf
from networking_calico.tests.rig.keys import ENDPOINTS, MARKER_KEY, endpoint_name
from networking_calico.tests.rig.seed import add_address_group, seed

UNKNOWN_ID = "00000000-0000-4000-8000-000000000000"


class Deployment:
    """`command` runs the installed command. `resync` does the same in this process, far sooner."""

    def __init__(self, folder, database, etcd, keystone):
        self.folder = folder
        self.database = database
        self.etcd = etcd
        self.keystone = keystone
        self.cloud = None
        self.sections = {
            "database": {"connection": database.url},
            "calico": etcd.options,
            "keystone_authtoken": keystone.options,
        }

    def configure(self, **sections):
        self.sections = merge_sections(self.sections, sections)

    def write_conf(self):
        return write_conf(self.folder / "neutron.conf", self.sections)

    def seed(self, ports=4, networks=2, groups=3, projects=2, **shape):
        self.cloud = seed(
            self.database, ports, networks=networks, groups=groups, projects=projects, **shape
        )
        self.keystone.projects = dict(self.cloud.projects)
        return self.cloud

    def command(self, *flags, **options):
        return calico_resync("--config-file", self.write_conf(), *flags, **options)

    @contextlib.contextmanager
    def started(self, *flags, **options):
        """Yield the command's process. `options` are for `Popen`."""
        words = resync_command("--config-file", self.write_conf(), *flags)
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        with subprocess.Popen(words, stdin=subprocess.DEVNULL, **options) as process:
            try:
                yield process
            finally:
                process.kill()

    def prepare(self, *flags, **options):
        return Run(["--config-file", str(self.write_conf()), *flags], **options)

    def drivers_wiring(self):
        """As inside a Neutron process."""
        conf = configuration.load_conf(parse(["--config-file", str(self.write_conf())]).sources)
        return wiring.Wiring(conf, inside_neutron=True)

    def resync(self, *flags):
        return self.prepare(*flags).run()

    def heal(self, *flags):
        """Resync, and see that it works and that a full resync then has nothing to do."""
        result = self.resync(*flags)
        assert result["ok"], result["error"]
        self.assert_in_sync()
        return result

    def assert_in_sync(self):
        before = self.writes()
        result = self.resync()
        assert result["ok"], result["error"]
        assert self.writes() == before, result["phases"]

    def writes(self):
        """Counts etcd's writes, but for the marker's advances, of which a full resync makes one."""
        return self.etcd.revision() - int((self.etcd.raw(MARKER_KEY) or b"0").split()[0])

    def key_of(self, port, host=None, prefix=ENDPOINTS):
        """The key of the seeded port with this number."""
        host = host or self.cloud.hosts[port % len(self.cloud.hosts)]
        return prefix + endpoint_name(host, self.cloud.devices[port], self.cloud.ports[port])

    def update_port(self, port, table="ports", **columns):
        changes = ", ".join(f"{name} = :{name}" for name in columns)
        id_column = "id" if table == "ports" else "port_id"
        self.database.execute(
            f"UPDATE {table} SET {changes} WHERE {id_column} = :port",
            port=self.cloud.ports[port],
            **columns,
        )

    def update_binding(self, port, **columns):
        self.database.execute(
            "DELETE FROM ml2_port_binding_levels WHERE port_id = :id", id=self.cloud.ports[port]
        )
        self.update_port(port, "ml2_port_bindings", **columns)

    def give_fixed_ip(self, port, address):
        self.update_port(port, "ipallocations", ip_address=address)

    def give_pair(self, port, address):
        pair = {"port_id": self.cloud.ports[port], "mac_address": "fa:16:3e:00:00:00"}
        self.database.insert("allowedaddresspairs", [{**pair, "ip_address": address}])

    def give_floating_ip(self, port, address):
        """It is allocated to a port of its own, on the last subnet."""
        [own] = self.database.execute(
            "SELECT ip_address FROM ipallocations WHERE port_id = :id", id=self.cloud.ports[port]
        )
        row = dict.fromkeys(("id", "floating_network_id", "floating_port_id"), UNKNOWN_ID) | {
            "floating_ip_address": address,
            "fixed_port_id": self.cloud.ports[port],
            "fixed_ip_address": own["ip_address"],
            "standard_attr_id": 999_999,
        }
        place = {"subnet_id": self.cloud.subnets[-1], "network_id": self.cloud.networks[-1]}
        allocation = {"port_id": UNKNOWN_ID, "ip_address": address, **place}
        self.database.load({"floatingips": [row], "ipallocations": [allocation]})

    def add_address_group(self, group, address_group, addresses):
        add_address_group(self.database, group, address_group, addresses)

    def delete(self, table, *ids):
        for each in ids:
            self.database.execute(f"DELETE FROM {table} WHERE id = :id", id=each)


class Run:
    """One run in this process, with its parts laid open so that a test can step in."""

    def __init__(self, argv, *, retry_seconds=0, keystone_timeout=60):
        self._arguments = parse(argv)
        self.wiring = wire(configuration.load_conf(self._arguments.sources), self._arguments)
        self.stop = threading.Event()
        timeouts = wiring.FOR_RESYNC._replace(etcd_retries=retry_seconds, keystone=keystone_timeout)
        self._work = self.wiring.command_work(
            self.stop,
            only_reads=self._arguments.dry_run,
            take_over=self._arguments.take_over,
            timeouts=timeouts,
        )
        self.backends, self.marker = self._work.backends, self._work.marker
        self.database, self.store = self.backends.database, self.backends.store
        self.engine, self.client = self.database.engine, self.store.client

    def run(self, pause=lambda seconds: None):
        """Return the ResyncResult. `pause` is called before a preview looks again."""
        self.stop.wait = pause
        request = Request(self._arguments.selection, self._arguments.dry_run)
        try:
            report = resync_by_hand(
                *self._work, Resync(self.backends, self.marker, request, self.stop)
            )
        finally:
            self.engine.dispose()
        return json.loads(json.dumps(report.as_json()))


def before(target, method, action, when=lambda *args: True):
    """Do `action` once, before the first call of one of our methods that `when` picks."""
    original, lock, pending = getattr(target, method), threading.Lock(), [action]

    def wrapper(*args, **kwargs):
        with lock:
            if pending and when(*args):
                pending.pop()()
        return original(*args, **kwargs)

    setattr(target, method, wrapper)


def writes_to(prefix):
    """A `when` for `Store.commit`."""
    return lambda writes: writes[0].key.startswith(prefix)


def counts(result, counter):
    """One counter of the three phases: subnets, policy and endpoints."""
    return [phase[counter] for phase in result["phases"].values()]


def warned_of(result):
    return {warning["id"]: warning["reason"] for warning in result["warnings"]}


def the_one_line(outcome):
    """What the command said of its failure, which must be all that it said."""
    lines = outcome.stderr.splitlines()
    assert len(lines) == 1, outcome.stderr
    assert lines[0].startswith("calico-resync: error: ")
    return lines[0]
