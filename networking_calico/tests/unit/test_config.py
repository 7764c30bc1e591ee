import importlib.metadata
import socket
import traceback

import pytest
from oslo_config import cfg
from oslo_log import versionutils

from networking_calico.config.options import calico_options
from networking_calico.config.settings import EtcdSettings, load_settings
from networking_calico.model.qos import DirectionOptions
from networking_calico.util.errors import InputError

DEPRECATED = ["resync_interval_secs", "resync_max_interval_secs"]


@pytest.fixture
def parse(tmp_path):
    """Parse a neutron.conf whose first section is [calico]."""

    def parse(*lines, newline="\n"):
        path = tmp_path / "neutron.conf"
        path.write_bytes(newline.join(["[calico]", *lines, ""]).encode())
        conf = cfg.ConfigOpts()
        conf.register_opt(cfg.StrOpt("dns_domain", default="openstacklocal"))
        conf.register_opt(cfg.ListOpt("extension_drivers", default=[]), "ml2")
        conf([], default_config_files=[str(path)], default_config_dirs=[], use_env=False)
        return conf

    return parse


@pytest.fixture
def load(parse):
    return lambda *lines, **format_: load_settings(parse(*lines, **format_))


@pytest.mark.parametrize(
    "lines",
    [
        [],
        [f"{each.name} =" for each in calico_options() if not getattr(each.type, "choices", None)],
    ],
    ids=["absent", "empty"],
)
def test_options_without_a_value_have_their_defaults(load, lines):
    settings = load(*lines)

    assert settings.etcd == EtcdSettings(("http://127.0.0.1:2379",), timeout=60)
    assert settings.keyspace.namespace == "openstack"
    assert settings.qos.ingress == settings.qos.egress == DirectionOptions(4294967296, 0, 5, 0)
    assert settings.tenant_ranges == ()
    assert settings.refuses_overlaps
    assert settings.startup_resync
    assert settings.max_delete_percent == 50
    assert settings.elector_name == socket.gethostname()
    assert settings.status_threads == 4
    assert (settings.compaction_period, settings.compaction_min_revisions) == (3600, 1000)


def test_a_file_with_crlf_and_quotes_means_the_same(load):
    lines = 'etcd_host = "etcd.test"', "etcd_port = '4001' ", 'openstack_region = "east"'

    settings = load(*lines, newline="\r\n")

    assert settings.etcd.urls == ("http://etcd.test:4001",)
    assert settings.keyspace.namespace == "openstack-region-east"


@pytest.mark.parametrize(("value", "on"), [("Never", False), ('"never"', False), ("ALWAYS", True)])
def test_startup_resync_may_be_in_any_case(load, value, on):
    assert load(f"startup_resync = {value}").startup_resync is on


def test_each_qos_option_reaches_its_own_direction(load):
    qos = load(
        "egress_burst_bits = 1",
        "egress_minburst_bytes = 2",
        "egress_burst_packets = 3",
        "max_egress_connections_per_port = 4",
    ).qos

    assert qos == (load().qos.ingress, DirectionOptions(1, 2, 3, 4))


@pytest.mark.parametrize(
    ("lines", "urls"),
    [
        (["etcd_host = ::1"], ["http://[::1]:2379"]),
        (["etcd_host = [::1]", "etcd_port = 1"], ["http://[::1]:1"]),
        (["etcd_scheme = HTTPS"], ["https://127.0.0.1:2379"]),
        (["etcd_ca_cert_file = ca.pem"], ["https://127.0.0.1:2379"]),
        (["etcd_cert_file = me.pem", "etcd_scheme = http"], ["https://127.0.0.1:2379"]),
        (
            ["etcd_host = unused", "etcd_endpoints = a, b:1, https://c/, [::1]:2, ::2,"],
            [
                "http://a:2379",
                "http://b:1",
                "https://c:2379",
                "http://[::1]:2",
                "http://[::2]:2379",
            ],
        ),
        (['etcd_endpoints = "a:1", "b:2"'], ["http://a:1", "http://b:2"]),
    ],
    ids=str,
)
def test_etcds_address_is_completed_into_urls(load, lines, urls):
    assert list(load(*lines).etcd.urls) == urls


def test_the_tls_files_and_the_login_are_passed_on(load):
    etcd = load(
        "etcd_ca_cert_file = ca",
        "etcd_cert_file = cert",
        "etcd_key_file = key",
        "etcd_username = neutron",
        "etcd_password = pa$$word",
    ).etcd

    assert (etcd.ca_file, etcd.cert_file, etcd.key_file) == ("ca", "cert", "key")
    assert (etcd.username, etcd.password) == ("neutron", "pa$word")
    assert "pa$word" not in repr(etcd)


@pytest.mark.parametrize("region", ["a", "east-1", "r" * 46])
def test_a_region_is_a_short_dns_label(load, region):
    assert load(f"openstack_region = {region}").keyspace.namespace == f"openstack-region-{region}"


@pytest.mark.parametrize(
    "line",
    [
        *(f"openstack_region = {bad}" for bad in ("East", "-a", "a-", "a.b", "a/b", "r" * 47)),
        *(f"etcd_endpoints = {bad}" for bad in ("ftp://a", "a/v3", "a:x", "a:0", "a b", "[::1")),
        "etcd_host = http://",
        "etcd_host = $etcd_host",
        "etcd_port = many",
        "etcd_port = 0",
        "etcd_scheme = ftp",
        "etcd_scheme =",
        "etcd_timeout = 0",
        "etcd_key_file = key.pem",
        "etcd_username = neutron",
        "etcd_password = secret",
        "startup_resync = sometimes",
        "resync_max_delete_percent = 101",
    ],
)
def test_a_bad_value_gets_one_line_that_names_its_option(load, line):
    with pytest.raises(InputError, match=rf"^\[calico\] .*{line.split()[0]}.*\Z"):
        load(line)


def test_a_plain_http_endpoint_is_refused_when_tls_is_configured(load):
    with pytest.raises(InputError, match="plain http"):
        load("etcd_ca_cert_file = ca.pem", "etcd_endpoints = https://a, http://b")


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        ("etcd_password = a$hunter2", "write '$$'"),
        ("etcd_password = a${hunter2}", "write '$$'"),
        ("etcd_password = a${hunter2.b}", "write '$$'"),
        ("etcd_host = http://me:hunter2@a", "use etcd_username"),
        ("etcd_endpoints = http://me:hunter2,b@a", "use etcd_username"),
    ],
)
def test_a_password_is_never_echoed(load, line, cure):
    with pytest.raises(InputError) as caught:
        load(line)

    assert cure in str(caught.value)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_password_that_is_refused_is_not_also_called_missing(load):
    with pytest.raises(InputError, match=r"write '\$\$'") as caught:
        load("etcd_username = neutron", "etcd_password = a$b")

    assert "together" not in str(caught.value)


@pytest.mark.parametrize("name", DEPRECATED)
def test_a_deprecated_option_takes_any_value_and_logs_a_notice(load, caplog, monkeypatch, name):
    # oslo.log gives each notice once in a process.
    monkeypatch.setattr(versionutils, "_deprecated_messages_sent", {})

    load(f"{name} = whatever")

    [notice] = caplog.messages
    assert f'"{name}" from group "calico" is deprecated' in notice


def test_one_configuration_can_be_loaded_twice(parse):
    conf = parse("resync_interval_secs = 60")

    assert load_settings(conf).etcd == load_settings(conf).etcd


def test_dns_names_are_on_with_exactly_those_of_neutrons_drivers_that_make_them(load):
    drivers = importlib.metadata.entry_points(group="neutron.ml2.extension_drivers").names

    def domain_with(driver):
        ml2 = f"extension_drivers = qos, {driver}"
        return load("[DEFAULT]", "dns_domain = cloud.example", "[ml2]", ml2).dns_domain

    assert {"dns", "port_security"} <= drivers
    for driver in drivers:
        assert domain_with(driver) == ("cloud.example" if "dns" in driver else None)


@pytest.mark.parametrize(
    "value", ["10.0.0.0/8,fd00::/8", '"10.0.0.0/8, FD00::/8"', "'10.0.0.0/8' , 'fd00::/8',"]
)
def test_tenant_ranges_may_be_spaced_or_quoted(load, value):
    ranges = load(f"tenant_ranges = {value}").tenant_ranges

    assert list(map(str, ranges)) == ["10.0.0.0/8", "fd00::/8"]


@pytest.mark.parametrize("value", ["10.1.0.0/8", "10.0.0.0/8 fd00::/8", "10.0.0.0-10.0.0.9", "all"])
def test_a_tenant_range_that_is_no_prefix_is_named(load, value):
    with pytest.raises(InputError, match=f"tenant_ranges: .*{value}"):
        load(f"tenant_ranges = {value}")
