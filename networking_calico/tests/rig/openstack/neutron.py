"""Neutron as the manual sets it up: our shipped neutron.conf and uWSGI file."""

import sys
from pathlib import Path

from networking_calico.tests.rig.conf import merge_sections, write_conf
from networking_calico.tests.rig.openstack.uwsgi import NO_PROXY, Uwsgi, shipped
from networking_calico.tests.rig.process import Daemon, DaemonGroup, script

_ANY_SUBNET = {"tenant_ranges": "0.0.0.0/0, ::/0", "refuse_overlapping_subnets": False}


class Neutron(DaemonGroup):
    """Only addresses, passwords, paths and the rules for subnets differ from the shipped files."""

    def __init__(self, folder, database, etcd, keystone, rabbitmq):
        login = {"auth_url": keystone.url, "password": keystone.password}
        local = {
            "DEFAULT": {
                "transport_url": rabbitmq.url,
                "api_paste_config": Path(sys.prefix, "etc/neutron/api-paste.ini"),
                "state_path": folder,
            },
            "database": {"connection": database.url},
            # tempest makes subnets as a member, and gives several of them one range.
            "calico": {**etcd.options, **_ANY_SUBNET},
            "keystone_authtoken": {**login, "www_authenticate_uri": keystone.url},
            "nova": login,
            "oslo_concurrency": {"lock_path": folder / "locks"},
        }
        self.sections = merge_sections(shipped("neutron.conf"), local)
        self.conf_path = write_conf(folder / "neutron.conf", self.sections)
        self.api = Uwsgi(folder, f"OS_NEUTRON_CONFIG_FILES={self.conf_path}")
        self.url = self.api.url
        self.workers = Daemon(
            [script("neutron-periodic-workers"), "--config-file", self.conf_path],
            folder / "workers.log",
            lambda: "Startup resync result" in self.workers.log_of_this_run(),
            NO_PROXY,
        )
        super().__init__([self.api, self.workers])
