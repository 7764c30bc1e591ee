"""A real Placement and a real Glance, without which Nova boots nothing."""

import sys
from pathlib import Path

from networking_calico.tests.rig.conf import write_conf
from networking_calico.tests.rig.openstack.uwsgi import Uwsgi
from networking_calico.tests.rig.process import run, script


class Placement(Uwsgi):
    def __init__(self, folder, database, keystone):
        super().__init__(
            folder,
            f"OS_PLACEMENT_CONFIG_DIR={folder}",
            module="placement.wsgi.api:application",
            processes=1,
        )
        sections = {
            "placement_database": {"connection": database.url},
            "keystone_authtoken": keystone.login("placement", "service"),
        }
        self._conf_path = write_conf(folder / "placement.conf", sections)

    def install(self):
        run(script("placement-manage"), "--config-file", self._conf_path, "db", "sync")


class Glance(Uwsgi):
    def __init__(self, folder, database, keystone):
        super().__init__(
            folder,
            f"OS_GLANCE_CONFIG_DIR={folder}",
            module="glance.wsgi.api:application",
            processes=1,
        )
        paste = Path(sys.prefix, "etc/glance/glance-api-paste.ini")
        (folder / paste.name).symlink_to(paste)
        sections = {
            "DEFAULT": {"enabled_backends": "files:file"},
            "database": {"connection": database.url},
            "keystone_authtoken": keystone.login("glance", "service"),
            "paste_deploy": {"flavor": "keystone", "config_file": paste},
            "glance_store": {"default_backend": "files"},
            **{
                store: {"filesystem_store_datadir": folder / store}
                for store in ("files", "os_glance_staging_store", "os_glance_tasks_store")
            },
        }
        self._conf_path = write_conf(folder / "glance-api.conf", sections)

    def install(self):
        run(script("glance-manage"), "--config-file", self._conf_path, "db_sync")
