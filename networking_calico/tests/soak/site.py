"""The servers under test: two of Neutron, a MariaDB with a standby, and three of etcd."""

import contextlib
import threading

import psutil
import requests

from networking_calico.tests.functional.driver.cloud import LONG_LIVED_AGENTS, Cloud
from networking_calico.tests.rig.api import ApiError
from networking_calico.tests.rig.command import calico_resync
from networking_calico.tests.rig.conf import merge_sections
from networking_calico.tests.rig.database import MariaDBDatabases
from networking_calico.tests.rig.etcd import Etcd
from networking_calico.tests.rig.folder import temporary_folder
from networking_calico.tests.rig.keystone import Keystone
from networking_calico.tests.rig.mariadb import MariaDB
from networking_calico.tests.rig.neutron import Neutron
from networking_calico.tests.rig.process import START_TIMEOUT, DaemonGroup
from networking_calico.tests.rig.proxy import DRIVERS_MARKER, Proxy
from networking_calico.tests.rig.replication import Replicated
from networking_calico.tests.rig.waiting import eventually
from networking_calico.tests.soak import failover

# Small enough to fill in seconds, and far more than the load writes between two such faults.
ETCD_QUOTA_BYTES = 32 * 2**20


class ControlNode:
    """A Neutron with one API process, and the proxy through which it reaches the database."""

    def __init__(self, neutron, proxy):
        self.neutron = neutron
        self.proxy = proxy
        # As a load balancer would know it: false from a kill until the new process answers.
        self.is_serving = True

    def await_serving(self):
        eventually(lambda: self.is_serving, START_TIMEOUT)

    def api_process(self):
        self.await_serving()
        [process] = psutil.Process(self.neutron.api_server.pid).children()
        return process

    def kill_api_process(self):
        process = self.api_process()
        self.is_serving = False
        process.kill()
        threading.Thread(target=self._await_new_api_process, daemon=True).start()

    def worker_processes(self):
        """The driver's own, which it names in their titles."""

        def find():
            with contextlib.suppress(psutil.NoSuchProcess):
                children = psutil.Process(self.neutron.workers.pid).children(recursive=True)
                return [each for each in children if "calico" in _title(each).lower()]

        return eventually(find, START_TIMEOUT)

    def _await_new_api_process(self):
        def answers():
            with contextlib.suppress(ApiError, requests.RequestException):
                return self.neutron.api.request("GET", "extensions")

        eventually(answers, START_TIMEOUT)
        self.is_serving = True


def _title(process):
    """A title is followed by the first command line, whose paths may hold any word."""
    return " ".join(process.cmdline()).partition("/")[0]


class Site:
    """`repairer` is the workers of a third server, which has `recovery_resync = always`."""

    def __init__(self, folder, databases, etcd, keystone, nodes, stray, copy, repairer):
        self.folder = folder
        self.databases = databases
        self.etcd = etcd
        self.keystone = keystone
        self.nodes = nodes
        self.stray = stray
        self.copy_of_database, self.neutron_on_copy = copy
        self.repairer, self.repairers_proxy = repairer
        self.bystander = None
        # What each key that a fault may damage has to go back to. None means that it has to go.
        self.originals = {}
        # How often the log has rightly said that the database is older than etcd.
        self.true_alarms = 0

    @property
    def database(self):
        return self.databases.primary

    @property
    def mariadb(self):
        return self.database.server

    def forget_repairs(self):
        """As the leader does after a quiet hour.

        A soak damages a key so often that the driver would rightly see a fight, and back off.
        """
        self.database.execute("DELETE FROM calico_drift WHERE state = 'right'")

    def start_repairer(self):
        self.repairer.start()
        eventually(lambda: "stands for election" in self.repairer.log_of_this_run(), START_TIMEOUT)

    def resync(self, *flags):
        return calico_resync("--config-file", self.nodes[0].neutron.conf_path, *flags)

    def log(self):
        return "".join(node.neutron.log() for node in self.nodes) + self.repairer.log()


@contextlib.contextmanager
def open_site(calico_options):
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(temporary_folder())
        databases = stack.enter_context(Replicated(folder))
        database, mariadb = databases.primary, databases.primary.server
        copy = MariaDBDatabases(stack.enter_context(MariaDB(folder / "of-copy"))).create()
        for each in (database, databases.standby, copy):
            failover.keep_a_ledger(each)
        flags = [f"--quota-backend-bytes={ETCD_QUOTA_BYTES}"]
        etcd = stack.enter_context(Etcd(folder / "etcd", members=3, flags=flags))
        keystone = stack.enter_context(Keystone())
        stray = Etcd(folder / "stray")
        stack.callback(stray.close)
        urls, nodes = [*etcd.urls, *stray.urls], []
        for name in ("control-1", "control-2"):
            proxy = stack.enter_context(Proxy(mariadb.port, DRIVERS_MARKER))
            own = {
                "DEFAULT": {"host": name},
                "database": {"connection": databases.url_on_port(proxy.port)},
                "calico": {"etcd_endpoints": urls, "elector_name": name, **calico_options},
            }
            overrides = merge_sections(LONG_LIVED_AGENTS, own)
            neutron = Neutron(
                folder / name, database, etcd, keystone, None, overrides, api_workers=1
            )
            stack.callback(neutron.close)
            nodes.append(ControlNode(neutron, proxy))
        DaemonGroup(daemon for node in nodes for daemon in node.neutron.daemons).start()
        Cloud(nodes[0].neutron, etcd, database).bring_up_hosts()
        own = {"calico": {"etcd_endpoints": urls, "startup_resync": "always"}}
        on_copy = Neutron(folder / "copy", copy, etcd, keystone, None, own, api_workers=1)
        stack.callback(on_copy.close)
        options = {"etcd_endpoints": urls, "startup_resync": "never", "recovery_resync": "always"}
        own = {"DEFAULT": {"host": "control-3"}, "calico": {"elector_name": "control-3", **options}}
        proxy = stack.enter_context(Proxy(mariadb.port))
        own["database"] = {"connection": databases.url_on_port(proxy.port)}
        overrides = merge_sections(LONG_LIVED_AGENTS, own)
        third = Neutron(folder / "control-3", database, etcd, keystone, None, overrides)
        stack.callback(third.close)
        yield Site(
            folder, databases, etcd, keystone, nodes, stray, (copy, on_copy), (third.workers, proxy)
        )
