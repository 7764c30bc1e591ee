"""A stand-in for Nova, which records what Neutron tells it about ports."""

from networking_calico.tests.rig.stand_in import Reply, StandIn, error


class Nova(StandIn):
    """`events` holds dicts of `name`, `status`, `server_uuid` and `tag` (the port's ID)."""

    def __init__(self):
        super().__init__()
        self.events = []

    @property
    def options(self):
        """The `[nova]` section that sends Neutron's events here."""
        return {"auth_type": "none", "endpoint": f"{self.url}/v2.1"}

    def answer(self, request):
        if (request.method, request.path) != ("POST", "/v2.1/os-server-external-events"):
            return error(404)
        events = request.body["events"]
        self.events.extend(events)
        return Reply(200, {"events": [{**event, "code": 200} for event in events]})
