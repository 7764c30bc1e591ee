"""TLS, client certificates and logins."""

from pathlib import Path

import pytest

from networking_calico.model.keys import SETTINGS, Keyspace
from networking_calico.tests.functional.resync.deployment import before, counts, writes_to
from networking_calico.tests.rig.certificates import make_certificates
from networking_calico.tests.rig.keys import ENDPOINTS
from networking_calico.tests.rig.process import run

PASSWORD = "pässword-for-etcd"
LOGIN = {"etcd_username": "neutron", "etcd_password": PASSWORD}
QUICK_LOGINS = ["--bcrypt-cost=4"]


@pytest.fixture(scope="module")
def tls(session_folder):
    return make_certificates(session_folder / "resync-tls")


@pytest.fixture
def with_login(site_with_own_etcd):
    site = site_with_own_etcd(flags=QUICK_LOGINS)
    site.etcd.enable_auth("neutron", PASSWORD)
    site.configure(calico=LOGIN)
    site.seed()
    return site


def test_tls_trusts_the_configured_ca_whatever_the_environment_says(site_with_own_etcd, tls):
    site = site_with_own_etcd(tls=tls)
    stranger = make_certificates(site.folder / "stranger").ca
    proxy = site.keystone.url
    env = dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"), stranger)
    env |= {"https_proxy": proxy, "HTTPS_PROXY": proxy, "all_proxy": proxy, "no_proxy": ""}

    assert site.command(env=env).result["ok"]


def test_plain_http_ignores_a_proxy_variable(site, monkeypatch):
    monkeypatch.setenv("http_proxy", site.keystone.url)
    monkeypatch.setenv("no_proxy", "")

    assert site.resync()["ok"]


def test_https_alone_means_tls_and_no_variable_adds_a_ca(site_with_own_etcd, tls, monkeypatch):
    site = site_with_own_etcd(tls=tls)
    site.configure(calico={"etcd_scheme": "https", "etcd_ca_cert_file": None})
    monkeypatch.setenv("SSL_CERT_FILE", tls.ca)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", tls.ca)

    error = site.resync()["error"]

    assert "its certificate is not trusted" in error
    assert "etcd_ca_cert_file" in error


def test_plain_http_to_a_tls_port_points_at_the_scheme(site_with_own_etcd, tls):
    site = site_with_own_etcd(tls=tls)
    site.configure(calico={"etcd_ca_cert_file": None})

    assert "scheme" in site.resync()["error"]


def test_tls_to_a_plain_port_points_at_the_scheme(site):
    site.configure(calico={"etcd_scheme": "https"})

    assert "scheme" in site.resync()["error"]


def test_a_client_certificate_is_sent_from_two_files_or_from_one(site_with_own_etcd, tls):
    site = site_with_own_etcd(tls=tls, client_certificates=True)
    site.seed()
    site.heal()

    combined = site.folder / "combined.pem"
    combined.write_text("".join(Path(path).read_text() for path in tls.client))
    site.configure(calico={"etcd_cert_file": combined, "etcd_key_file": None})
    site.assert_in_sync()

    site.configure(calico={"etcd_cert_file": None})
    assert "etcd_cert_file" in site.resync()["error"]


def test_with_a_login_a_certificate_must_have_no_common_name(site_with_own_etcd, tls):
    site = site_with_own_etcd(tls=tls, client_certificates=True, flags=QUICK_LOGINS)
    site.etcd.enable_auth("neutron", PASSWORD)
    site.configure(calico=LOGIN)
    site.heal()

    cert, key = tls.named_client
    site.configure(calico={"etcd_cert_file": cert, "etcd_key_file": key})

    assert "a client certificate that has no CN" in site.resync()["error"]


def test_a_token_that_ends_in_mid_run_is_replaced(with_login):
    def end_the_token():
        # Setting a password ends the user's tokens at once, with the same reply as an expiry.
        command = with_login.etcd.ctl_command("user", "passwd", "neutron", "--interactive=false")
        run(*command, input=PASSWORD + "\n")

    resync = with_login.prepare()
    before(resync.store, "commit", end_the_token, writes_to(ENDPOINTS))

    assert counts(resync.run(), "created") == [2, 3, 4]
    assert "invalid auth token" in with_login.etcd.log()


def test_a_wrong_or_missing_login_is_named_and_no_password_is_shown(with_login):
    with_login.configure(calico={"etcd_password": "wrong-secret"})
    outcome = with_login.command("--debug")
    assert "authentication failed" in outcome.result["error"]
    assert "wrong-secret" not in outcome.stdout + outcome.stderr

    with_login.configure(calico=dict.fromkeys(LOGIN))
    assert "etcd wants a login" in with_login.resync()["error"]


def test_a_user_who_can_only_read_can_preview_and_is_told_what_a_repair_needs(with_login):
    with_login.etcd.ctl("role", "grant-permission", "neutron", "--prefix", "read", "/calico/")
    with_login.database.clear()
    with_login.seed(groups=1, rules_per_group=200)

    assert counts(with_login.resync("--dry-run"), "created") == [2, 1, 4]
    assert "read and write access to /calico/" in with_login.resync()["error"]


def test_a_login_is_harmless_while_etcd_wants_none(site):
    site.configure(calico=LOGIN)

    assert site.resync()["ok"]


def test_a_user_who_cannot_see_other_regions_can_rebuild_its_own(with_login):
    with_login.etcd.ctl("role", "revoke-permission", "neutron", "--prefix", "/calico/")
    for prefix in (
        *SETTINGS,
        Keyspace().drivers_prefix,
        *(area.prefix for area in Keyspace().areas),
    ):
        with_login.etcd.ctl("role", "grant-permission", "neutron", "--prefix", "readwrite", prefix)
    with_login.database.clear()
    with_login.seed(ports=10)

    assert counts(with_login.heal(), "created") == [2, 3, 10]
