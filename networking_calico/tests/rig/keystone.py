"""A stand-in for Keystone: discovery, password login and projects."""

import secrets
from urllib.parse import parse_qsl, unquote

from networking_calico.tests.rig.stand_in import Reply, StandIn, error

MAX_DB_LIMIT = 1000


class Keystone(StandIn):
    """Serves `projects`, a dict of ID to `{"name": ..., "parent_id": ...}`.

    It lists as Keystone 27 and later do. With `list_limit` set, it lists as earlier ones do: it
    has no pages, and marks a longer list `truncated`. It answers 403 for the IDs in `forbidden`,
    and for the list unless `may_list`. With `login_status` set, each login fails with that.
    """

    def __init__(self):
        super().__init__()
        self.reset()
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
        self.forbidden = set()
        self.may_list = True
        self.login_status = None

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
                return self._list_projects(dict(parse_qsl(request.query)))
            case "GET", ["v3", "projects", project_id]:
                return self._show_project(unquote(project_id))
        return error(404)

    def _version(self):
        links = [{"rel": "self", "href": f"{self.url}/v3/"}]
        return {"id": "v3.14", "status": "stable", "links": links}

    def _log_in(self, identity):
        if self.login_status:
            return error(self.login_status)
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

    def _list_projects(self, query):
        if not self.may_list:
            return error(403)
        projects, has_pages = self.projects.copy(), self.list_limit is None
        marker = query.get("marker", "") if has_pages else ""
        if marker and marker not in projects:
            return error(404)
        limit = self.list_limit or min(int(query.get("limit", MAX_DB_LIMIT)), MAX_DB_LIMIT)
        ids = sorted(each for each in projects if each > marker)[:limit]
        listed = [_project(each, projects[each]) for each in ids]
        body = {"projects": listed, "links": {"next": None}}
        if not has_pages and len(projects) > limit:
            body["truncated"] = True
        # A list for which no limit was asked is cut without a word.
        elif has_pages and "limit" in query and len(ids) == limit:
            body["truncated"] = True
            body["links"]["next"] = f"{self.url}/v3/projects?limit={limit}&marker={ids[-1]}"
        return Reply(200, body)

    def _show_project(self, project_id):
        if project_id in self.forbidden:
            return error(403)
        fields = self.projects.get(project_id)
        if fields is None:
            return error(404)
        return Reply(200, {"project": _project(project_id, fields)})


def _project(project_id, fields):
    return {"id": project_id, "domain_id": "default", "enabled": True, "parent_id": None, **fields}
