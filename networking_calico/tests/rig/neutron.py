"""A real Neutron, of whichever release is installed in this virtualenv."""

import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path

import requests

from networking_calico.tests.rig import gunicorn_conf
from networking_calico.tests.rig.api import Api
from networking_calico.tests.rig.conf import merge_sections, write_conf
from networking_calico.tests.rig.loopback import HOST, Port, http_session
from networking_calico.tests.rig.process import Daemon, DaemonGroup, script

DNS_DOMAIN = "cloud.example."
THREADS_PER_API_WORKER = 8
FIRST_RELEASE_WITH_PERIODIC_WORKERS = 25
LAST_RELEASE_WITH_NEUTRON_SERVER = 26

# The last thing that neutron-periodic-workers is sure to log before it launches the workers.
_WORKERS_LOADED = "Loaded extension:"

_QUOTAS = ("network", "subnet", "port", "router", "floatingip", "security_group")


def installed_release():
    return int(importlib.metadata.version("neutron").split(".")[0])


class Neutron(DaemonGroup):
    """Neutron's API and its background workers, with no message bus and no authentication.

    `api_server` and `workers` are Daemons: gunicorn and neutron-periodic-workers, or one and the
    same neutron-server. `wsgi` chooses on the releases that can do both, where the default is
    neutron-server. `overrides` is merged into the sections of neutron.conf.

    `start` returns once the API answers. The driver's workers may still be starting.
    """

    def __init__(
        self,
        folder,
        database,
        etcd,
        keystone=None,
        nova=None,
        overrides=None,
        *,
        wsgi=None,
        api_workers=2,
        env=None,
    ):
        self.release = installed_release()
        self.wsgi = self.release > LAST_RELEASE_WITH_NEUTRON_SERVER if wsgi is None else wsgi
        if self.wsgi and self.release < FIRST_RELEASE_WITH_PERIODIC_WORKERS:
            raise ValueError(f"Neutron {self.release} runs its workers only in neutron-server")
        self._folder = Path(folder)
        self._port = Port()
        self._api_workers = api_workers
        self._env = env or {}
        self.url = f"http://{HOST}:{self._port.number}"
        self.api = Api(self.url)
        self.conf_path = self._folder / "neutron.conf"
        self._sections = merge_sections(
            self._own_sections(),
            _sections_for_servers(database, etcd, keystone, nova),
            overrides or {},
        )
        self.configure({})
        if self.wsgi:
            self.api_server, self.workers = self._gunicorn(), self._periodic_workers()
            super().__init__([self.api_server, self.workers])
        else:
            self.api_server = self.workers = self._neutron_server()
            super().__init__([self.api_server])

    def configure(self, overrides):
        """Rewrite neutron.conf for the next start. These overrides replace the last call's."""
        write_conf(self.conf_path, merge_sections(self._sections, overrides))

    def failure_to_start(self):
        """Run the service with the workers, which must fail, and return what it printed."""
        ended = subprocess.run(
            self.workers.command, capture_output=True, text=True, timeout=120, check=False
        )
        assert ended.returncode != 0
        return ended.stdout + ended.stderr

    def close(self):
        super().close()
        self._port.release()

    def _own_sections(self):
        return {
            "DEFAULT": {
                "core_plugin": "calico",
                "auth_strategy": "noauth",
                "api_paste_config": self._write_pipeline(),
                "transport_url": "fake:/",
                "state_path": self._folder,
                "bind_host": HOST,
                "bind_port": self._port.number,
                "api_workers": self._api_workers,
                "rpc_workers": 0,
                "rpc_state_report_workers": 0,
                "dhcp_agent_notification": False,
                "dns_domain": DNS_DOMAIN,
            },
            "ml2": {"extension_drivers": "port_security,dns"},
            "oslo_concurrency": {"lock_path": self._folder / "locks"},
            "quotas": {
                "default_quota": -1,
                "quota_security_group_rule": -1,
                **{f"quota_{resource}": -1 for resource in _QUOTAS},
            },
        }

    def _write_pipeline(self):
        """Neutron's own, with callers who need not be administrators, and with our healthcheck."""
        text = Path(sys.prefix, "etc/neutron/api-paste.ini").read_text()
        text = re.sub(r"(?m)^(noauth = .*) catch_errors", r"\1 catch_errors tokens", text)
        text = re.sub(r"(?m)^backends = .*", r"\g<0>, calico", text)
        text += f"\n[filter:tokens]\npaste.filter_factory = {__package__}.tokens:filter_factory\n"
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder / "api-paste.ini"
        path.write_text(text)
        return path

    def _neutron_server(self):
        command = [script("neutron-server"), "--config-file", self.conf_path]
        return self._daemon(command, "neutron-server.log", self._api_answers)

    def _gunicorn(self):
        def ready():
            loaded = self.api_server.log_of_this_run().count(gunicorn_conf.WORKER_READY)
            return loaded >= self._api_workers and self._api_answers()

        command = [
            script("gunicorn"),
            f"--config={gunicorn_conf.__file__}",
            f"--bind={HOST}:{self._port.number}",
            f"--workers={self._api_workers}",
            f"--threads={THREADS_PER_API_WORKER}",
        ]
        return self._daemon(command, "api.log", ready)

    def _periodic_workers(self):
        def ready():
            return _WORKERS_LOADED in self.workers.log_of_this_run()

        command = [script("neutron-periodic-workers"), "--config-file", self.conf_path]
        return self._daemon(command, "workers.log", ready)

    def _daemon(self, command, log_name, ready):
        env = {
            "OS_NEUTRON_CONFIG_DIR": str(self._folder),
            "OS_NEUTRON_CONFIG_FILES": self.conf_path.name,
            # Neutron's WSGI workers leave marker files there.
            "TMPDIR": str(self._folder),
            # A proxy in the environment must not come between Neutron and the stand-ins.
            "no_proxy": HOST,
            **self._env,
        }
        return Daemon(command, self._folder / log_name, ready, env)

    def _api_answers(self):
        try:
            with http_session() as session:
                return session.get(f"{self.url}/v2.0/extensions", timeout=2).ok
        except requests.RequestException:
            return False


def _sections_for_servers(database, etcd, keystone, nova):
    return {
        "DEFAULT": {
            "notify_nova_on_port_status_changes": nova is not None,
            "notify_nova_on_port_data_changes": nova is not None,
            # Nova's events are batched for this long; the default is 2 s.
            "send_events_interval": 1,
        },
        "database": {"connection": database.url},
        "calico": etcd.options,
        "keystone_authtoken": keystone.options if keystone else {},
        "nova": nova.options if nova else {},
    }
