"""A small client of etcd's JSON gateway, with which tests arrange and inspect keys."""

import abc
import base64
import json

from networking_calico.tests.rig.keys import ENDPOINTS
from networking_calico.tests.rig.loopback import http_session

TIMEOUT = 60
# Compacting away a million keys may outlast TIMEOUT.
COMPACTION_TIMEOUT = 600
MAX_TXN_OPS = 128
# etcd gives up on a write after 7 s.
KEYS_PER_DELETE = 20_000


class EtcdError(RuntimeError):
    """etcd refused a request."""


class CompactedError(EtcdError):
    """etcd no longer has the revision at which a watch should start."""


class EtcdClient(abc.ABC):
    """Keys are text. A value goes in as bytes, text or JSON data, and comes out parsed."""

    @abc.abstractmethod
    def _connection(self):
        """Return a member's URL, and the `requests` options that reach it."""

    def put(self, key, value, lease=None):
        self._call("kv/put", **_put(key, value), lease=lease or 0)

    def put_many(self, values):
        puts = [{"request_put": _put(key, value)} for key, value in values.items()]
        for start in range(0, len(puts), MAX_TXN_OPS):
            self._call("kv/txn", success=puts[start : start + MAX_TXN_OPS])

    def get(self, key):
        """Return the value as JSON data, as text if it is not JSON, or None if there is none."""
        value = self.raw(key)
        return None if value is None else _parse(value)

    def raw(self, key):
        """Return the value's bytes, or None."""
        found = self._range(key=_encode(key))
        return _value(found[0]) if found else None

    def dump(self, prefix=""):
        return {_key(kv): _parse(_value(kv)) for kv in self._range(**_span(prefix))}

    def endpoints_of(self, port_id):
        """By host."""
        specs = ((each["spec"], each) for each in self.dump(ENDPOINTS).values())
        return {spec["node"]: each for spec, each in specs if spec["endpoint"] == port_id}

    def count(self, prefix=""):
        return int(self._call("kv/range", **_span(prefix), count_only=True).get("count", 0))

    def revisions(self, prefix=""):
        """Return the revision at which each key was last written."""
        found = self._range(**_span(prefix), keys_only=True)
        return {_key(kv): int(kv["mod_revision"]) for kv in found}

    def revision(self):
        return int(self._call("kv/range", key=_encode("/"), count_only=True)["header"]["revision"])

    def history(self, key, since_revision):
        """Return "PUT" or "DELETE" for each change to `key` after `since_revision`."""
        events = self._events(since_revision, self.revision())
        return [event.get("type", "PUT") for event in events if _key(event["kv"]) == key]

    def changes(self, prefix, since_revision):
        """Yield the key, the value (None for a deletion) and the revision of each later change."""
        for event in self._events(since_revision, self.revision()):
            kv, is_put = event["kv"], event.get("type") != "DELETE"
            if _key(kv).startswith(prefix):
                yield _key(kv), _parse(_value(kv)) if is_put else None, int(kv["mod_revision"])

    def delete(self, key):
        self._call("kv/deleterange", key=_encode(key))

    def delete_prefix(self, prefix):
        """Up to `KEYS_PER_DELETE` keys go in one revision."""
        rest = _span(prefix)
        page = {"keys_only": True, "limit": KEYS_PER_DELETE}
        while (found := self._call("kv/range", **rest, **page)).get("more"):
            last = found["kvs"][-1]["key"]
            self._call("kv/deleterange", key=rest["key"], range_end=last)
            rest["key"] = last
        self._call("kv/deleterange", **rest)

    def wipe(self):
        self.delete_prefix("")

    def compact(self, rev=None):
        revision = rev or self.revision()
        self._call("kv/compaction", timeout=COMPACTION_TIMEOUT, revision=revision, physical=True)

    def grant(self, ttl):
        return int(self._call("lease/grant", TTL=ttl)["ID"])

    def revoke(self, lease):
        self._call("lease/revoke", ID=lease)

    def lease_of(self, key):
        """Return the key's lease, or None if it has none or does not exist."""
        found = self._range(key=_encode(key))
        return int(found[0]["lease"]) if found and "lease" in found[0] else None

    def _range(self, **request):
        return self._call("kv/range", **request).get("kvs", [])

    def _events(self, after, until):
        # A watch never says that it has caught up. But every revision changes some key, so a
        # watch on all keys has caught up once it shows the last revision.
        if after >= until:
            return
        request = {"create_request": {**_span(""), "start_revision": after + 1}}
        with http_session() as session, self._post(session, "watch", request) as response:
            for line in filter(None, response.iter_lines(chunk_size=None)):
                result = json.loads(line).get("result")
                if result and result.get("compact_revision"):
                    raise CompactedError(line.decode())
                if result is None or result.get("canceled"):
                    raise EtcdError(f"watch from revision {after}: {line.decode()}")
                events = result.get("events", [])
                yield from events
                if events and int(events[-1]["kv"]["mod_revision"]) >= until:
                    return

    def _call(self, path, timeout=TIMEOUT, **request):
        with http_session() as session:
            return self._post(session, path, request, timeout).json()

    def _post(self, session, path, request, timeout=TIMEOUT):
        url, options = self._connection()
        response = session.post(
            f"{url}/v3/{path}", json=request, timeout=timeout, stream=True, **options
        )
        if not response.ok:
            raise EtcdError(f"{path}: {response.status_code} {response.text}")
        return response


def _encode(data):
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


def _put(key, value):
    if not isinstance(value, str | bytes):
        value = json.dumps(value)
    return {"key": _encode(key), "value": _encode(value)}


def _span(prefix):
    # No UTF-8 text holds the byte 0xff.
    return {"key": _encode(prefix or "\0"), "range_end": _encode(prefix.encode() + b"\xff")}


def _key(kv):
    return base64.b64decode(kv["key"]).decode(errors="backslashreplace")


def _value(kv):
    return base64.b64decode(kv.get("value", ""))


def _parse(value):
    try:
        return json.loads(value)
    except ValueError:
        return value.decode(errors="replace")
