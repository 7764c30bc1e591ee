"""The ``[calico]`` options, checked once into frozen settings."""

import dataclasses
import ipaddress
import re
import socket
import urllib.parse
from collections.abc import Callable
from typing import Any

from oslo_config import cfg

from networking_calico.config import options
from networking_calico.model.addresses import Network
from networking_calico.model.keys import Keyspace
from networking_calico.model.qos import DirectionOptions, QosOptions
from networking_calico.util.errors import InputError

_REGION = re.compile(r"[a-z0-9]([-a-z0-9]{0,44}[a-z0-9])?")
_AGENT_DOWN_SECONDS = 75  # Neutron's default
_DNS_EXTENSION_DRIVERS = {
    "dns",
    "dns_domain_keywords",
    "dns_domain_ports",
    "subnet_dns_publish_fixed_ip",
}


@dataclasses.dataclass(frozen=True)
class EtcdSettings:
    urls: tuple[str, ...]
    timeout: float = 60
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    username: str | None = None
    password: str | None = dataclasses.field(default=None, repr=False)


@dataclasses.dataclass(frozen=True)
class Settings:
    etcd: EtcdSettings
    keyspace: Keyspace
    qos: QosOptions
    dns_domain: str | None  # None when no dns extension driver is on
    uses_network_sets: bool
    tenant_ranges: tuple[Network, ...]
    refuses_overlaps: bool
    has_security_groups: bool
    agent_down_time: int
    startup_resync: bool
    recovery_resync: bool
    max_delete_percent: int
    elector_name: str
    status_threads: int
    compaction_period: int  # in seconds; 0 is off
    compaction_min_revisions: int


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """For oslo-config-generator."""
    return [("calico", options.calico_options())]


class BadOptionsError(InputError):
    """Its message is the first of the ``faults``."""

    def __init__(self, faults: list[str]) -> None:
        super().__init__(faults[0])
        self.faults = faults


def load_settings(conf: cfg.ConfigOpts) -> Settings:
    """``conf`` must already know Neutron's ``dns_domain`` and ``[ml2] extension_drivers``."""
    faults: list[str] = []

    def checked(read: Callable[..., Any], *args: object) -> Any:
        """None after a fault, so that the other options are still checked."""
        try:
            return read(*args)
        except InputError as error:
            faults.append(str(error))
            return None

    known = _register(conf)
    # Reading a deprecated option is also what makes oslo.config log its notice.
    values = {option.dest: checked(read_option, conf, "calico", option.dest) for option in known}
    values |= {each.dest: each.default for each in known if values[each.dest] in (None, "")}

    if region := values["openstack_region"]:
        checked(check_region, region, "[calico] openstack_region")
    drivers = checked(read_option, conf, "ml2", "extension_drivers")
    has_dns = _DNS_EXTENSION_DRIVERS.intersection(drivers or ())
    checked(_check_credentials, conf)
    urls = checked(_etcd_urls, values)
    dns_domain = (checked(read_option, conf, "DEFAULT", "dns_domain") or "") if has_dns else None
    ranges = tuple(checked(_tenant_range, each) for each in _members(values["tenant_ranges"]))
    has_security_groups = checked(_has_security_groups, conf)
    agent_down_time = checked(_agent_down_time, conf)
    if faults:
        raise BadOptionsError(list(dict.fromkeys(faults)))
    return Settings(
        etcd=EtcdSettings(
            urls=urls,
            timeout=values["etcd_timeout"],
            ca_file=values["etcd_ca_cert_file"],
            cert_file=values["etcd_cert_file"],
            key_file=values["etcd_key_file"],
            username=values["etcd_username"],
            password=values["etcd_password"],
        ),
        keyspace=Keyspace(region),
        qos=QosOptions(_qos_options(values, "ingress"), _qos_options(values, "egress")),
        dns_domain=dns_domain,
        uses_network_sets=values["address_groups"].lower() == "networksets",
        tenant_ranges=ranges,
        refuses_overlaps=values["refuse_overlapping_subnets"],
        has_security_groups=has_security_groups,
        agent_down_time=agent_down_time,
        startup_resync=values["startup_resync"].lower() == "always",
        recovery_resync=(values["recovery_resync"] or values["startup_resync"]).lower() == "always",
        max_delete_percent=values["resync_max_delete_percent"],
        elector_name=values["elector_name"] or socket.gethostname(),
        status_threads=values["num_port_status_threads"],
        compaction_period=values["etcd_compaction_period_mins"] * 60,
        compaction_min_revisions=values["etcd_compaction_min_revisions"],
    )


def _register(conf: cfg.ConfigOpts) -> list[cfg.Opt]:
    known = options.calico_options()
    # Once a deprecated option has logged its notice, oslo.config refuses to register it again.
    conf.register_group(cfg.OptGroup("calico"))
    conf.register_opts([each for each in known if each.dest not in conf.calico], "calico")
    return known


def read_again(conf: cfg.ConfigOpts) -> cfg.ConfigOpts:
    """Parse the files of ``conf`` into a new object, where our declarations clash with nobody's."""
    # Only the command line tells in which order files and folders were given, and the last wins.
    sources: list[str] = []
    words = iter(conf._args or [])
    for word in words:
        flag, has_value, path = word.partition("=")
        # argparse takes any unambiguous start of a flag.
        if flag.startswith(("--config-f", "--config-d")):
            sources.append(f"{flag}={path if has_value else next(words)}")
    own = cfg.ConfigOpts()
    own.register_opts(options.neutron_options())
    own(
        sources,
        default_config_files=conf.default_config_files,
        default_config_dirs=conf.default_config_dirs,
    )
    return own


def read_option(conf: cfg.ConfigOpts, group: str, name: str) -> Any:
    """An option's value, or an error that names the option."""
    try:
        return (conf if group == "DEFAULT" else conf[group])[name]
    except (
        cfg.NoSuchOptError,
        cfg.NoSuchGroupError,
        cfg.TemplateSubstitutionError,
        RecursionError,
    ):
        # oslo.config's own message would quote the text after the '$', perhaps of a password.
        raise InputError(
            f"[{group}] {name} holds a '$' that names no option known here; write '$$' for a "
            "dollar sign, or the option's value itself"
        ) from None
    except ValueError as error:
        reason = str(error).rpartition(" is not valid: ")[2]
        raise InputError(f"[{group}] {name} is not valid: {reason}") from None


def _has_security_groups(conf: cfg.ConfigOpts) -> bool:
    option = cfg.BoolOpt("enable_security_group", default=True)
    # Inside Neutron, Neutron has declared it.
    if "securitygroup" not in conf or option.dest not in conf.securitygroup:
        conf.register_opt(option, "securitygroup")
    return read_option(conf, "securitygroup", option.dest) is not False


def _agent_down_time(conf: cfg.ConfigOpts) -> int:
    option = cfg.IntOpt("agent_down_time", default=_AGENT_DOWN_SECONDS)
    # Neutron has declared it by the time that it loads ML2.
    if option.dest not in conf:
        conf.register_opt(option)
    return int(read_option(conf, "DEFAULT", option.dest) or _AGENT_DOWN_SECONDS)


def _members(listed: list[str]) -> list[str]:
    """oslo.config takes quotes off a whole list, but not off its members."""
    return [member.strip("\"'") for member in listed if member]


def _tenant_range(text: str) -> Network:
    """Refuse host bits: 10.1.0.0/8 may be a typo for /16, and would grant far more."""
    try:
        return ipaddress.ip_network(text)
    except ValueError as error:
        raise InputError(
            f"[calico] tenant_ranges: {error}; give prefixes such as 10.64.0.0/12, with commas "
            "between them"
        ) from None


def _qos_options(values: dict[str, Any], direction: str) -> DirectionOptions:
    return DirectionOptions(
        burst_bits=values[f"{direction}_burst_bits"],
        minburst_bytes=values[f"{direction}_minburst_bytes"],
        burst_packets=values[f"{direction}_burst_packets"],
        max_connections=values[f"max_{direction}_connections_per_port"],
    )


def check_region(region: str, source: str) -> None:
    if not _REGION.fullmatch(region):
        raise InputError(
            f"{source} must be a lower-case DNS label of at most 46 characters, not {region!r}"
        )


def _check_credentials(conf: cfg.ConfigOpts) -> None:
    """This reads the options again, so that one which can't be read is not taken for unset."""

    def is_set(name: str) -> bool:
        return bool(read_option(conf, "calico", name))

    if is_set("etcd_key_file") and not is_set("etcd_cert_file"):
        raise InputError("[calico] etcd_key_file is set, but etcd_cert_file is not")
    if is_set("etcd_username") != is_set("etcd_password"):
        raise InputError("[calico] etcd_username and etcd_password must be set together")


def _etcd_urls(values: dict[str, Any]) -> tuple[str, ...]:
    has_tls_files = values["etcd_ca_cert_file"] or values["etcd_cert_file"]
    scheme = "https" if has_tls_files else values["etcd_scheme"].lower()
    listed = _members(values["etcd_endpoints"])
    option = "etcd_endpoints" if listed else "etcd_host"
    endpoints = listed or [values["etcd_host"]]
    # Check this first: later errors quote an endpoint, which could hold part of a password.
    if any("@" in endpoint for endpoint in endpoints):
        raise InputError(
            f"[calico] {option} can't hold a login; use etcd_username and etcd_password"
        )
    return tuple(_etcd_url(option, each, scheme, values["etcd_port"]) for each in endpoints)


def _etcd_url(option: str, endpoint: str, scheme: str, port: int) -> str:
    """Complete a host, a ``host:port`` or a URL."""
    text = endpoint
    if "://" not in text:
        is_bare_ipv6 = text.count(":") > 1 and "[" not in text
        text = f"{scheme}://[{text}]" if is_bare_ipv6 else f"{scheme}://{text}"
    invalid = InputError(f"[calico] {option}: {endpoint!r} is not a host, a host:port or a URL")
    try:
        url = urllib.parse.urlsplit(text)
        host, port = url.hostname or "", port if url.port is None else url.port
    except ValueError:
        raise invalid from None
    if url.scheme not in ("http", "https") or url.path.strip("/") or url.query or url.fragment:
        raise invalid
    if not (port and re.fullmatch(r"[-\w.:%]+", host)):
        raise invalid
    if url.scheme == "http" and scheme == "https":
        raise InputError(f"[calico] {option}: {endpoint!r} is plain http, but TLS is configured")
    return f"{url.scheme}://[{host}]:{port}" if ":" in host else f"{url.scheme}://{host}:{port}"
