"""A stand-in for Keystone: discovery, password login and projects."""

import secrets
from urllib.parse import unquote

from networking_calico.tests.rig.stand_in import Reply, StandIn, error


class Keystone(StandIn):
    """Serves `projects`, a dict of ID to `{"name": ..., "parent_id": ...}`.

    With `list_limit` set, a longer list is cut and marked `truncated`, as Keystone does.
    """

    def __init__(self):
        super().__init__()
        self.projects = {}
        self.list_limit = None
        self.password = secrets.token_hex(8)
        self._token = secrets.token_hex(16)

    @property
    def options(self):
        """The `[keystone_authtoken]` section that logs in here."""
        return {
            "auth_type": "password",
            "auth_url": self.url,
            "username": "neutron",
            "password": self.password,
            "user_domain_name": "Default",
            "project_name": "service",
            "project_domain_name": "Default",
        }

    def reset(self):
        super().reset()
        self.projects = {}
        self.list_limit = None

    def expire_tokens(self):
        self._token = secrets.token_hex(16)

    def answer(self, request):
        match request.method, request.path.strip("/").split("/"):
            case "GET", [""]:
                return Reply(300, {"versions": {"values": [self._version()]}})
            case "GET", ["v3"]:
                return Reply(200, {"version": self._version()})
            case "POST", ["v3", "auth", "tokens"]:
                return self._log_in(request.body["auth"]["identity"])
            case _ if request.headers.get("X-Auth-Token") != self._token:
                return error(401)
            case "GET", ["v3", "projects"]:
                return self._list_projects()
            case "GET", ["v3", "projects", project_id]:
                return self._show_project(unquote(project_id))
        return error(404)

    def _version(self):
        links = [{"rel": "self", "href": f"{self.url}/v3/"}]
        return {"id": "v3.14", "status": "stable", "links": links}

    def _log_in(self, identity):
        if identity.get("password", {}).get("user", {}).get("password") != self.password:
            return error(401)
        domain = {"id": "default", "name": "Default"}
        endpoints = [
            {"interface": interface, "region_id": "RegionOne", "url": f"{self.url}/v3"}
            for interface in ("public", "internal", "admin")
        ]
        token = {
            "methods": ["password"],
            "expires_at": "2999-01-01T00:00:00.000000Z",
            "user": {"id": "neutron", "name": "neutron", "domain": domain},
            "project": {"id": "service", "name": "service", "domain": domain},
            "catalog": [{"type": "identity", "name": "keystone", "endpoints": endpoints}],
        }
        return Reply(201, {"token": token}, (("X-Subject-Token", self._token),))

    def _list_projects(self):
        projects = [_project(*item) for item in self.projects.copy().items()]
        body = {"projects": projects[: self.list_limit], "links": {"next": None}}
        if len(body["projects"]) < len(projects):
            body["truncated"] = True
        return Reply(200, body)

    def _show_project(self, project_id):
        fields = self.projects.get(project_id)
        if fields is None:
            return error(404)
        return Reply(200, {"project": _project(project_id, fields)})


def _project(project_id, fields):
    return {"id": project_id, "domain_id": "default", "enabled": True, "parent_id": None, **fields}
