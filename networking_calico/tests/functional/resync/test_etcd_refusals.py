"""Each of etcd's refusals becomes the error that stands for the right reaction."""

import json

import pytest

from networking_calico.config.settings import EtcdSettings
from networking_calico.etcd.client import Client
from networking_calico.etcd.errors import (
    EtcdError,
    EtcdUnavailableError,
    LeaseGoneError,
    RevisionGoneError,
    TokenError,
    TooLargeError,
    TooManyOperationsError,
    refusal,
)
from networking_calico.etcd.store import Store, Write

PUT = Write("/key", b"", 0)


@pytest.fixture
def store(etcd):
    return Store(Client(EtcdSettings(tuple(etcd.urls)), gate=None))


@pytest.mark.parametrize(
    ("writes", "error", "cure"),
    [
        (
            [PUT._replace(key=str(n)) for n in range(129)],
            TooManyOperationsError,
            "txn-ops",
        ),
        ([PUT._replace(value=bytes(1_600_000))], TooLargeError, "--max-request-bytes"),
        ([PUT._replace(value=bytes(2_200_000))], TooLargeError, "--max-request-bytes"),
        ([PUT._replace(lease=7)], LeaseGoneError, "new lease"),
        ([PUT, PUT], EtcdError, "duplicate key.*report a bug"),
        ([PUT._replace(key="")], EtcdError, "key is not provided.*report a bug"),
    ],
)
def test_a_refused_write(store, writes, error, cure):
    with pytest.raises(error, match=cure) as raised:
        store.commit(writes)

    assert raised.type is error


def test_a_revision_that_is_compacted_or_yet_to_come_is_gone(store, etcd):
    etcd.put("/key", "old")
    old = etcd.revision()
    etcd.put("/key", "new")
    etcd.compact()

    for revision in (old, old + 1000):
        with pytest.raises(RevisionGoneError):
            store.get(["/key"], revision)


def test_a_server_that_is_not_etcd_is_not_an_empty_etcd(keystone):
    store = Store(Client(EtcdSettings((keystone.url,)), gate=None))

    with pytest.raises(EtcdError, match="client port of etcd"):
        store.revision()


@pytest.mark.parametrize(
    ("status", "code", "message", "error"),
    [
        (503, 14, "etcdserver: no leader", EtcdUnavailableError),
        (503, 14, "etcdserver: leader changed", EtcdUnavailableError),
        (503, 14, "etcdserver: request timed out", EtcdUnavailableError),
        (500, 2, "context deadline exceeded", EtcdUnavailableError),
        (504, 4, "context deadline exceeded", EtcdUnavailableError),
        (503, 14, "connection error", EtcdUnavailableError),
        (429, 8, "etcdserver: too many requests", EtcdUnavailableError),
        # As etcd 3.6.14 says it. 3.4's reply is tested on a real learner.
        (400, 9, "etcdserver: rpc not supported for learner", EtcdUnavailableError),
        (400, 3, "etcdserver: revision of auth store is old", TokenError),
        (412, 9, "etcdserver: lease already exists", EtcdError),
    ],
)
def test_refusals_that_cannot_be_had_on_demand_in_either_shape(status, code, message, error):
    plain = {"code": code, "message": message}
    streamed = {"error": {"grpc_code": code, "http_code": status, "message": message}}

    assert type(refusal("url", status, json.dumps(plain).encode())) is error
    assert type(refusal("url", 200, json.dumps(streamed).encode())) is error
