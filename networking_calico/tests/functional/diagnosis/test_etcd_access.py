"""`calico-neutron status` on an etcd that a stranger may, or may not, use.

Each etcd listens on loopback. Some advertise another address, to which nothing connects.
"""

import pytest

from networking_calico.health import driver, etcd
from networking_calico.health.etcd import is_loopback, open_urls
from networking_calico.health.output import Level
from networking_calico.tests.functional.diagnosis.conftest import Healthy
from networking_calico.tests.rig.certificates import make_certificates
from networking_calico.util.errors import UnavailableError

PUBLIC_URL = "http://192.0.2.1:2379"


def access(healthy):
    code, document = healthy.ask_json("status")
    [check] = (each for each in document["checks"] if each["name"] == "etcd access")
    assert code == (check["status"] == "warning")
    return check


def test_an_open_etcd_is_a_warning_until_it_asks_for_a_password(site_with_own_etcd, capsys):
    healthy = Healthy(site_with_own_etcd(flags=[f"--advertise-client-urls={PUBLIC_URL}"]), capsys)
    healthy.site.configure(calico={"etcd_username": "neutron", "etcd_password": "secret"})

    warned = access(healthy)
    healthy.etcd.enable_auth("neutron", "secret")

    assert warned["status"] == "warning"
    assert PUBLIC_URL in warned["summary"]
    assert "firewall" in warned["cure"]
    assert access(healthy)["status"] == "ok"


@pytest.mark.parametrize(("asks", "status"), [(True, "ok"), (False, "warning")])
def test_our_certificate_counts_only_if_etcd_asks_for_it(
    site_with_own_etcd, folder, capsys, monkeypatch, asks, status
):
    tls = make_certificates(folder)
    healthy = Healthy(site_with_own_etcd(tls=tls, client_certificates=asks), capsys)
    healthy.site.configure(
        calico=dict(zip(("etcd_cert_file", "etcd_key_file"), tls.client, strict=True))
    )
    assert access(healthy)["status"] == "ok"

    monkeypatch.setattr(etcd, "is_loopback", lambda _host: False)

    assert access(healthy)["status"] == status


def test_silence_does_not_pass_for_a_refusal(site):
    settings = site.prepare().backends.settings.etcd
    site.etcd.kill()

    with pytest.raises(UnavailableError):
        open_urls(settings)
    assert driver.etcd_access([]).level is Level.WARNING


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("localhost", True),
        ("127.0.0.2", True),
        ("::1", True),
        ("192.0.2.1", False),
        ("0.0.0.0", False),
    ],
)
def test_which_hosts_are_loopback(host, expected):
    assert is_loopback(host) is expected
