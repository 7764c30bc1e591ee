"""A real Keystone."""

import base64
import secrets

from networking_calico.tests.rig.conf import write_conf
from networking_calico.tests.rig.openstack.client import Client
from networking_calico.tests.rig.openstack.uwsgi import Uwsgi
from networking_calico.tests.rig.process import run, script

REGION = "RegionOne"


class Keystone(Uwsgi):
    """Every user has the same password. `install` comes before `start`."""

    def __init__(self, folder, database):
        super().__init__(
            folder,
            f"OS_KEYSTONE_CONFIG_DIR={folder}",
            module="keystone.wsgi.api:application",
            processes=1,
        )
        self.database = database
        self.password = secrets.token_hex(8)
        self.admin = Client(self.login("admin", "admin"))
        keys = folder / "keys"
        keys.mkdir(mode=0o700)
        for name in ("0", "1"):
            (keys / name).write_bytes(base64.urlsafe_b64encode(secrets.token_bytes(32)))
        sections = {
            "database": {"connection": database.url},
            "identity": {"password_hash_rounds": 4},
            "cache": {"backend": "oslo_cache.dict"},
            **{
                section: {"key_repository": keys}
                for section in ("fernet_tokens", "fernet_receipts", "credential")
            },
        }
        self._conf_path = write_conf(folder / "keystone.conf", sections)

    def install(self):
        manage = (script("keystone-manage"), "--config-file", self._conf_path)
        run(*manage, "db_sync")
        run(
            *manage,
            "bootstrap",
            f"--bootstrap-password={self.password}",
            f"--bootstrap-region-id={REGION}",
            *(f"--bootstrap-{each}-url={self.url}/v3" for each in ("public", "internal")),
        )

    def login(self, user, project=None):
        """The options with which a service logs in as this user."""
        scope = {"project_name": project, "project_domain_name": "Default"} if project else {}
        return {
            "auth_type": "password",
            "auth_url": self.url,
            "username": user,
            "password": self.password,
            "user_domain_name": "Default",
            **scope,
        }

    def add_project(self, name):
        return self.admin.identity.post("projects", project={"name": name})["project"]["id"]

    def add_user(self, name, scope, *roles):
        """`scope` is "system", "domains/<id>" or "projects/<id>"."""
        api = self.admin.identity
        user = api.post("users", user={"name": name, "password": self.password})["user"]
        for role in roles:
            [found] = api.get("roles", name=role)["roles"]
            api.put(f"{scope}/users/{user['id']}/roles/{found['id']}")

    def add_service(self, service_type, url):
        api = self.admin.identity
        service = api.post("services", service={"type": service_type, "name": service_type})
        endpoint = {"service_id": service["service"]["id"], "region_id": REGION, "url": url}
        for interface in ("public", "internal"):
            api.post("endpoints", endpoint={**endpoint, "interface": interface})
