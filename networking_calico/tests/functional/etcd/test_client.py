"""Failover, unanswered calls, large replies and rotated certificates."""

import shutil
import sys

import pytest

from networking_calico.config.settings import EtcdSettings
from networking_calico.etcd.client import Client
from networking_calico.etcd.errors import EtcdUnavailableError, LeaseGoneError
from networking_calico.tests.rig.certificates import make_certificates
from networking_calico.tests.rig.etcd import Etcd
from networking_calico.tests.rig.loopback import HOST, Port

EVERY_KEY = {"key": "AA==", "range_end": "AA=="}
PUT = {"key": "a2V5", "value": "dmFsdWU="}  # key: value


@pytest.fixture
def closed_url():
    port = Port()
    yield f"http://{HOST}:{port.number}"
    port.release()


def test_a_learner_that_is_listed_first_is_passed_over(folder, caplog):
    with Etcd(folder) as etcd:
        learner = etcd.add_learner()

        Client(EtcdSettings((learner.url, *etcd.urls)), gate=None).call("kv/put", PUT)

        assert etcd.get("key") == "value"
    assert "not supported for learner" in caplog.text


def test_a_call_that_timed_out_is_unanswered_though_another_member_took_it(folder, etcd):
    with Etcd(folder) as silent:
        client = Client(EtcdSettings((*silent.urls, *etcd.urls), timeout=2), gate=None)
        silent.pause()

        client.call("kv/put", PUT)

    assert etcd.get("key") == "value"
    assert client.unanswered == 1


def test_a_call_that_a_member_without_a_quorum_failed_is_unanswered(folder):
    with Etcd(folder, members=2) as etcd:
        client = Client(EtcdSettings((etcd.urls[0],)), gate=None)
        etcd.members[1].kill()

        with pytest.raises(EtcdUnavailableError, match="quorum"):
            client.call("kv/put", PUT)

    assert client.unanswered == 1


def test_a_call_that_was_never_sent_or_was_refused_is_not_unanswered(etcd, closed_url):
    client = Client(EtcdSettings((closed_url, *etcd.urls)), gate=None)

    client.call("kv/put", PUT)
    with pytest.raises(LeaseGoneError):
        client.call("kv/put", PUT | {"lease": 7})

    assert client.unanswered == 0


def test_a_stream_that_breaks_is_an_error_and_not_a_silence(etcd, connect):
    results = connect(etcd).stream("watch", {"create_request": EVERY_KEY})
    assert next(results)["created"]

    etcd.kill()

    with pytest.raises(EtcdUnavailableError, match="broke in the middle of a reply"):
        next(results)


def test_a_large_reply_is_read_in_large_pieces(etcd, connect):
    """Beside a busy thread, each read of the socket waits 5 ms for the interpreter's lock."""
    for number in range(8):
        etcd.put(str(number), bytes(1_000_000))
    client, reads = connect(etcd), []

    def note_reads(_frame, event, function):
        if event == "c_call" and function.__name__ == "recv_into":
            reads.append(function)

    sys.setprofile(note_reads)
    try:
        reply = client.call("kv/range", EVERY_KEY)
    finally:
        sys.setprofile(None)

    assert len(reply["kvs"]) == 8
    # The reply has 10 MB. Reads of 10 KB would be over 1,000, and loopback's packets are 170.
    assert 0 < len(reads) < 400


@pytest.fixture
def secure_etcd(folder):
    """It has TLS files of its own, which a test may replace."""
    with Etcd(folder, tls=make_certificates(folder / "tls"), client_certificates=True) as etcd:
        yield etcd


@pytest.fixture
def secure_client(secure_etcd, connect, folder):
    """It has been answered once, and reads copies of the TLS files from `folder`."""
    copies = {
        option: shutil.copy(folder / "tls" / name, folder)
        for option, name in [
            ("ca_file", "ca.crt"),
            ("cert_file", "client.crt"),
            ("key_file", "client.key"),
        ]
    }
    client = connect(secure_etcd, **copies)
    client.call("kv/range", EVERY_KEY)
    return client


def test_a_new_ca_and_certificate_are_used_with_no_restart(secure_etcd, secure_client, folder):
    new = make_certificates(folder / "tls")
    secure_etcd.restart()
    with pytest.raises(EtcdUnavailableError, match="its certificate is not trusted"):
        secure_client.call("kv/put", PUT)

    shutil.copy(new.ca, folder)
    with pytest.raises(EtcdUnavailableError) as raised:
        secure_client.call("kv/put", PUT)
    assert "not trusted" not in str(raised.value)

    for path in new.client:
        shutil.copy(path, folder)
    secure_client.call("kv/put", PUT)

    assert secure_etcd.get("key") == "value"


def test_half_of_a_new_key_pair_leaves_the_old_pair_in_use(
    secure_etcd, secure_client, folder, caplog
):
    shutil.copy(make_certificates(folder / "next").client.cert, folder)
    secure_etcd.restart()

    secure_client.call("kv/put", PUT)
    secure_client.call("kv/put", PUT)

    assert secure_etcd.get("key") == "value"
    assert caplog.text.count("Still using the TLS files") == 1


def test_no_ca_but_the_configured_one_is_trusted(secure_etcd, connect, folder, monkeypatch):
    """requests would add the CAs of its own bundle."""
    monkeypatch.setattr("requests.adapters.DEFAULT_CA_BUNDLE_PATH", str(folder / "tls/ca.crt"))
    client = connect(secure_etcd, ca_file=make_certificates(folder / "stranger").ca)

    with pytest.raises(EtcdUnavailableError, match="its certificate is not trusted"):
        client.call("kv/range", EVERY_KEY)
