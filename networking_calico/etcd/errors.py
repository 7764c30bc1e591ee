"""etcd's errors, classified by what the caller should do about each."""

import json

from networking_calico.util.errors import Error, UnavailableError


class EtcdError(Error):
    """A refusal that only an operator can cure."""


class EtcdUnavailableError(EtcdError, UnavailableError):
    """Try another member, or try later. A write may have been applied all the same."""


class NotConnectedError(EtcdUnavailableError):
    """No connection was made, so nothing was applied."""


class WrongEtcdError(EtcdUnavailableError):
    """A member failed a permit's conditions, so nothing was applied there."""


class FullError(EtcdError):
    """etcd takes no put until an operator makes room."""


class TooManyOperationsError(EtcdError):
    """Send a smaller batch."""


class TooLargeError(EtcdError):
    """Send, or ask for, fewer bytes."""


class RevisionGoneError(EtcdError):
    """Read again from a new revision."""


class TokenError(EtcdError):
    """Log in again."""


class AuthDisabledError(EtcdError):
    """Go on without a token."""


class DeniedError(EtcdError):
    """The user's role doesn't allow this."""


class LeaseGoneError(EtcdError):
    """The lease ran out or was revoked."""


_LOGIN = "check [calico] etcd_username and etcd_password"
_SIZE = "raise etcd's --max-request-bytes"

# Matched by the message's text, because one gRPC code covers several of these errors.
_KNOWN: list[tuple[str, type[EtcdError], str]] = [
    ("too many operations", TooManyOperationsError, "raise etcd's --max-txn-ops"),
    ("request is too large", TooLargeError, _SIZE),
    ("larger than max", TooLargeError, _SIZE),
    (
        "database space exceeded",
        FullError,
        (
            "etcd's quota is full (NOSPACE): compact and defragment it, or raise its "
            "--quota-backend-bytes, then run 'etcdctl alarm disarm'"
        ),
    ),
    ("has been compacted", RevisionGoneError, "compact etcd less often, or keep more revisions"),
    ("future revision", RevisionGoneError, "check that all endpoints are of one etcd cluster"),
    ("lease not found", LeaseGoneError, "take a new lease"),
    ("user name is empty", TokenError, f"etcd wants a login: {_LOGIN}"),
    ("invalid auth token", TokenError, _LOGIN),
    ("revision of auth store is old", TokenError, _LOGIN),
    ("authentication failed", EtcdError, _LOGIN),
    ("authentication is not enabled", AuthDisabledError, "unset [calico] etcd_username"),
    ("permission denied", DeniedError, "give the etcd user read and write access to /calico/"),
    (
        "CommonName of client",
        EtcdError,
        "with authentication on, use a client certificate that has no CN, and a password",
    ),
    ("HTTP request to an HTTPS server", EtcdError, "set [calico] etcd_scheme = https"),
    ("too many requests", EtcdUnavailableError, "etcd is overloaded; try again later"),
    # etcd 3.4 and 3.5 give this the code for "unavailable", but 3.6 does not.
    (
        "not supported for learner",
        EtcdUnavailableError,
        "promote this member, or take it out of [calico] etcd_endpoints",
    ),
    (
        "connection error",
        EtcdUnavailableError,
        (
            "etcd's gateway can't reach etcd itself; with --client-cert-auth, etcd's own "
            "certificate needs the clientAuth usage too"
        ),
    ),
]
_GRPC_CODES = range(1, 17)
_TRANSIENT_GRPC_CODES = {1, 2, 4, 14}  # cancelled, unknown, deadline exceeded, unavailable


def refusal(url: str, status: int, body: bytes) -> EtcdError:
    """The error for a reply that is not a result."""
    code, message = _code_and_message(body)
    prefix = f"etcd at {url} said {message!r}"
    for text, error, cure in _KNOWN:
        if text in message:
            return error(f"{prefix}; {cure}")
    if code in _TRANSIENT_GRPC_CODES or status >= 500:
        return EtcdUnavailableError(f"{prefix}; check that the cluster is healthy and has a quorum")
    if status == 413:
        return TooLargeError(f"{prefix}; raise the body limit of the proxy in front of etcd")
    if code not in _GRPC_CODES:
        return EtcdError(
            f"{prefix} (HTTP {status}); check that this is the client port of etcd 3.4 or later, "
            "and that its gRPC gateway is enabled"
        )
    return EtcdError(f"{prefix}; unless etcd's log explains it, report a bug in networking-calico")


def silent_watch(url: str) -> EtcdUnavailableError:
    """Etcd confirms a new watch at once, so the likely cause is between us and it."""
    return EtcdUnavailableError(
        f"etcd at {url} answers requests, but a watch gets no reply; if a proxy is in front of "
        "it, turn off its buffering (for nginx: proxy_buffering off)"
    )


def _code_and_message(body: bytes) -> tuple[int | None, str]:
    try:
        reply = json.loads(body)
        # Streaming calls nest the error, and etcd 3.6 renames its code.
        error = reply["error"] if isinstance(reply.get("error"), dict) else reply
        return int(error.get("code") or error["grpc_code"]), str(error["message"])
    except (ValueError, KeyError, TypeError, AttributeError):
        return None, body[:200].decode(errors="replace").strip()
