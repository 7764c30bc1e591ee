"""One user's way to OpenStack's APIs."""

from keystoneauth1 import adapter, identity, session

from networking_calico.tests.rig.loopback import http_session

TIMEOUT = 120
# The last in which an evacuated VM is started again.
COMPUTE_MICROVERSION = "2.94"


class Service:
    """Sends and returns JSON. An error status raises keystoneauth's HttpError."""

    def __init__(self, login, service_type, **options):
        self.adapter = adapter.Adapter(login, service_type, interface="public", **options)

    def get(self, path, **query):
        return self.adapter.get(path, params=query).json()

    def post(self, path, **body):
        return _json(self.adapter.post(path, json=body))

    def put(self, path, **body):
        return _json(self.adapter.put(path, json=body or None))

    def patch(self, path, **body):
        return _json(self.adapter.patch(path, json=body))

    def delete(self, path):
        self.adapter.delete(path)


class Client:
    """`login` is a `[keystone_authtoken]` section."""

    def __init__(self, login):
        options = {name: value for name, value in login.items() if name != "auth_type"}
        self.session = session.Session(
            identity.Password(**options), session=http_session(), timeout=TIMEOUT
        )
        self.identity = Service(self.session, "identity", version="3")
        self.image = Service(self.session, "image")
        self.network = Service(self.session, "network", version="2")
        self.compute = Service(self.session, "compute", default_microversion=COMPUTE_MICROVERSION)


def _json(reply):
    return reply.json() if reply.content else None
