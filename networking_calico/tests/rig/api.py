"""A client of Neutron's REST API, as an administrator unless it is given roles."""

import json
import uuid

from networking_calico.tests.rig.loopback import http_session

PROJECT_ID = "a" * 32
TIMEOUT = 120

# Port bindings need the service role. Naming a project in a header would forfeit the admin's.
_HEADERS = {"X-Roles": "admin,member,reader,service"}

_IRREGULAR_PATHS = {
    "policy": "qos/policies",
    "bandwidth_limit_rule": "qos/policies/{parent}/bandwidth_limit_rules",
    "packet_rate_limit_rule": "qos/policies/{parent}/packet_rate_limit_rules",
    "port_forwarding": "floatingips/{parent}/port_forwardings",
    "rbac_policy": "rbac-policies",
    "binding": "ports/{parent}/bindings",
}


class ApiError(RuntimeError):
    def __init__(self, response):
        request = response.request
        super().__init__(
            f"{request.method} {request.path_url}: {response.status_code} {response.text}"
        )
        self.status = response.status_code
        self.body = response.text

    @property
    def message(self):
        return json.loads(self.body)["NeutronError"]["message"]


def refusal(call, *args, **fields):
    """The ApiError that the call must raise."""
    try:
        result = call(*args, **fields)
    except ApiError as error:
        return error
    raise AssertionError(f"the request was accepted: {result}")


class Api:
    """Safe to share between threads.

    A `kind` is the key of the request's body, such as "port", "security_group_rule" or "policy".
    QoS rules and bindings also take their policy's or port's ID as `parent`. In a field's name
    `__` stands for `:`, as in `binding__host_id`. New objects belong to `project_id` unless their
    fields say otherwise.
    """

    def __init__(self, url, project_id=PROJECT_ID, headers=_HEADERS):
        self.url = url
        self.project_id = project_id
        self._headers = headers

    def as_new_project(self, roles="member,reader"):
        return self.as_project(uuid.uuid4().hex, roles)

    def as_project(self, project_id, roles="member,reader"):
        """A client with the headers that Keystone's middleware makes of such a user's token."""
        headers = {"X-Project-Id": project_id, "X-User-Id": uuid.uuid4().hex, "X-Roles": roles}
        return Api(self.url, project_id, headers)

    def create(self, kind, parent=None, **fields):
        body = _colons(fields) if parent else self._owned(fields)
        return self.request("POST", _path(kind, parent), {kind: body})[kind]

    def create_many(self, kind, items):
        """Create an object from each dict of fields, in one bulk request."""
        body = {_plural(kind): [self._owned(fields) for fields in items]}
        return self.request("POST", _path(kind), body)[_plural(kind)]

    def update(self, kind, object_id, parent=None, **fields):
        path = f"{_path(kind, parent)}/{object_id}"
        return self.request("PUT", path, {kind: _colons(fields)})[kind]

    def show(self, kind, object_id, parent=None):
        return self.request("GET", f"{_path(kind, parent)}/{object_id}")[kind]

    def list(self, kind, parent=None, **filters):
        return self.request("GET", _path(kind, parent), query=_colons(filters))[_plural(kind)]

    def delete(self, kind, object_id, parent=None):
        self.request("DELETE", f"{_path(kind, parent)}/{object_id}")

    def request(self, method, path, body=None, query=None):
        """Send a request to a path under /v2.0/, and return the reply's JSON, if it has any."""
        url = f"{self.url}/v2.0/{path.lstrip('/')}"
        with http_session() as session:
            response = session.request(
                method, url, params=query, json=body, headers=self._headers, timeout=TIMEOUT
            )
        if not 200 <= response.status_code < 300:
            raise ApiError(response)
        return response.json() if response.content else None

    def _owned(self, fields):
        # With no Keystone to say whose request this is, the body has to.
        project_id = fields.get("project_id", self.project_id)
        return {"project_id": project_id, "tenant_id": project_id, **_colons(fields)}


def _colons(fields):
    return {name.replace("__", ":"): value for name, value in fields.items()}


def _plural(kind):
    return f"{kind[:-1]}ies" if kind.endswith("policy") else f"{kind}s"


def _path(kind, parent=None):
    return _IRREGULAR_PATHS.get(kind, _plural(kind).replace("_", "-")).format(parent=parent)
