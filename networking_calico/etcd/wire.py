"""Build and parse the JSON of etcd's gateway, which silently ignores a misspelt field."""

import binascii
import json
from typing import NamedTuple

from networking_calico.model.resources import Json, Stored

_NARROW_RANGE_ABOVE_PAGES = 8


def bytes_of(text: str) -> bytes:
    # Keys in our prefixes need not be UTF-8; surrogate escapes let us delete those too.
    return text.encode(errors="surrogateescape")


def pack(data: str | bytes) -> bytes:
    raw = bytes_of(data) if isinstance(data, str) else data
    return binascii.b2a_base64(raw, newline=False)


def body_of(request: Json) -> bytes:
    """The JSON of a request. Its text is only etcd's own words: all else has gone through ``pack``.

    Base64 needs no escaping, so it is put in afterwards. The encoder would scan each character,
    which is slow for a batch of writes.
    """
    packed: list[bytes] = []

    def leave_gap(value: bytes) -> str:
        packed.append(value)
        return "%b"

    return json.dumps(request, default=leave_gap).encode() % tuple(packed)


def raw_key_of(pair: Json) -> bytes:
    return binascii.a2b_base64(pair["key"])


def key_of(pair: Json) -> str:
    return raw_key_of(pair).decode(errors="surrogateescape")


def stored_of(pair: Json) -> Stored:
    return Stored(binascii.a2b_base64(pair.get("value", "")), int(pair["mod_revision"]))


def only_value(response: Json) -> Stored | None:
    """From a transaction's response to a ``get``."""
    return next(map(stored_of, response["response_range"].get("kvs", ())), None)


def revision_of(reply: Json) -> int:
    return int(reply["header"]["revision"])


def prefix_range(prefix: str) -> Json:
    return {"key": pack(prefix), "range_end": pack(end_of(bytes_of(prefix)))}


def unchanged(key: str, revision: int) -> Json:
    """A compare that holds while the key is at this revision; 0 means absent."""
    # With no other field, a compare means "version = 0". The gateway is slow to parse each field.
    return _by_revision(key, revision) if revision else {"key": pack(key)}


def _by_revision(key: str, revision: int) -> Json:
    return {"key": pack(key), "target": "MOD", "mod_revision": revision}


def not_written_after(key: str, revision: int) -> Json:
    return {**_by_revision(key, revision + 1), "result": "LESS"}


def not_written_before(key: str, revision: int) -> Json:
    return {**_by_revision(key, revision - 1), "result": "GREATER"}


def holds(key: str, value: bytes) -> Json:
    """A compare that holds while the key has this value."""
    return {"key": pack(key), "target": "VALUE", "value": pack(value)}


def get(key: str, revision: int, without_value: bool) -> Json:
    request: Json = {"key": pack(key), "revision": revision}
    if without_value:
        request["keys_only"] = True
    return {"request_range": request}


def put(key: str, value: bytes, lease: int = 0) -> Json:
    request: Json = {"key": pack(key), "value": pack(value)}
    if lease:
        request["lease"] = lease
    return {"request_put": request}


def delete(key: str) -> Json:
    return {"request_delete_range": {"key": pack(key)}}


def on_lease(key: str, lease: int) -> Json:
    """A compare that holds while the key is on this lease."""
    return {"key": pack(key), "target": "LEASE", "lease": lease}


class Cursor(NamedTuple):
    """The next range is from ``start`` to ``ends[0]``. Ranges adjoin, so no key is skipped."""

    start: bytes
    ends: tuple[bytes, ...]  # in order; the last is that of the whole prefix

    @classmethod
    def over(cls, prefix: bytes) -> "Cursor":
        return cls(prefix, (end_of(prefix),))

    def after_range(self) -> "Cursor | None":
        """Move on to the next range. None when the whole prefix has been read."""
        return Cursor(self.ends[0], self.ends[1:]) if len(self.ends) > 1 else None

    def after_page(self, first: bytes, last: bytes, pages_in_range: float) -> "Cursor":
        """Move past a page that stopped short of the range's end, given its first and last key."""
        # End the range with this page's common prefix, which the next few pages probably share.
        shared = first
        while not last.startswith(shared):
            shared = shared[:-1]
        nearer = end_of(shared)
        narrows = pages_in_range > _NARROW_RANGE_ABOVE_PAGES and nearer < self.ends[0]
        return Cursor(last + b"\0", (nearer, *self.ends) if narrows else self.ends)


def end_of(prefix: bytes) -> bytes:
    """The first key after all those with this prefix."""
    *same, last = prefix.rstrip(b"\xff")
    return bytes([*same, last + 1])
