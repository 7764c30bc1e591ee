"""A real Nova, whose computes run the stand-in hypervisor."""

import sys
from pathlib import Path

from networking_calico.tests.rig.conf import merge_sections, write_conf
from networking_calico.tests.rig.loopback import HOST
from networking_calico.tests.rig.openstack.keystone import REGION
from networking_calico.tests.rig.openstack.taps import Taps
from networking_calico.tests.rig.openstack.uwsgi import NO_PROXY, Uwsgi
from networking_calico.tests.rig.process import Daemon, DaemonGroup, run, script

HOSTS = ("compute-a", "compute-b")
# Nova's default is 300 s, and one test waits it out.
VIF_PLUGGING_TIMEOUT = 30

_PASTE = Path(sys.prefix, "etc/nova/api-paste.ini")
# A service logs this, at debug level, once it listens on the bus.
_READY = "Join ServiceGroup membership"


class Nova(DaemonGroup):
    """`computes` and `taps` are by host. Keystone and Placement must answer before `start`."""

    def __init__(self, folder, databases, keystone, rabbitmq):
        self._folder = folder
        self._cell0 = databases.scratch()
        self._conf_path = write_conf(folder / "nova.conf", _sections(folder, keystone, rabbitmq))
        self._databases_path = write_conf(
            folder / "databases.conf",
            {
                name: {"connection": databases.scratch().url}
                for name in ("api_database", "database")
            },
        )
        self.api = Uwsgi(
            folder,
            f"OS_NOVA_CONFIG_FILES={_PASTE};{self._conf_path};{self._databases_path}",
            module="nova.wsgi.osapi_compute:application",
            processes=1,
        )
        self.url = f"{self.api.url}/v2.1"
        self.taps = {host: Taps(folder / host) for host in HOSTS}
        self.computes = {host: self._compute(host) for host in HOSTS}
        self._conductor, scheduler = map(self._controller, ("nova-conductor", "nova-scheduler"))
        super().__init__([self.api, self._conductor, scheduler, *self.computes.values()])

    def start(self):
        # A compute that finds no conductor waits 10 s before it asks again.
        self.api.launch()
        self._conductor.start()
        super().start()

    def install(self):
        self._manage("api_db", "sync")
        self._manage("cell_v2", "map_cell0", f"--database_connection={self._cell0.url}")
        self._manage("cell_v2", "create_cell", "--name=cell1")
        self._manage("db", "sync")

    def hypervisor(self, host):
        """Return the command that runs this host's nova-compute, and the settings that it needs."""
        command = [sys.executable, "-m", f"{__package__}.hypervisor"]
        settings = {"compute_driver": "waiting.Hypervisor", "state_path": self._folder / host}
        return command, {"DEFAULT": settings}

    def _manage(self, *args):
        files = (f"--config-file={path}" for path in (self._conf_path, self._databases_path))
        run(script("nova-manage"), *files, *args)

    def _controller(self, name):
        return self._daemon([script(name)], self._databases_path, name)

    def _compute(self, host):
        command, settings = self.hypervisor(host)
        sections = merge_sections({"DEFAULT": {"host": host}}, settings)
        return self._daemon(command, write_conf(self._folder / host / "nova.conf", sections), host)

    def _daemon(self, command, own_conf, name):
        files = (f"--config-file={path}" for path in (self._conf_path, own_conf))
        daemon = Daemon(
            [*command, *files],
            self._folder / f"{name}.log",
            lambda: _READY in daemon.log_of_this_run(),
            NO_PROXY,
        )
        return daemon


def _sections(folder, keystone, rabbitmq):
    login = {**keystone.login("nova", "service"), "region_name": REGION}
    return {
        "DEFAULT": {
            "transport_url": rabbitmq.url,
            "default_log_levels": "nova.service=DEBUG",
            "periodic_fuzzy_delay": 0,
            "my_ip": HOST,
            "state_path": folder,
            "vif_plugging_timeout": VIF_PLUGGING_TIMEOUT,
        },
        "wsgi": {"api_paste_config": _PASTE},
        "conductor": {"workers": 1},
        "scheduler": {"workers": 1, "discover_hosts_in_cells_interval": 2},
        "vnc": {"enabled": False},
        "oslo_concurrency": {"lock_path": folder / "locks"},
        "keystone_authtoken": login,
        "service_user": {**keystone.login("nova", "service"), "send_service_user_token": True},
        "neutron": login,
        "placement": login,
    }
