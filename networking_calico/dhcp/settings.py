"""The agent's options in ``[DEFAULT]``. They have Neutron's names, defaults and meanings."""

import dataclasses
from pathlib import Path

from oslo_config import cfg

from networking_calico.config.settings import read_option
from networking_calico.util.errors import InputError

INFINITE = -1


@dataclasses.dataclass(frozen=True)
class AgentSettings:
    host: str
    state_path: Path
    dns_domain: str = "openstacklocal"
    lease_seconds: int = 86400
    renewal_seconds: int = 0  # 0 leaves it to dnsmasq, as for the next
    rebinding_seconds: int = 0
    broadcasts_replies: bool = False
    extra_conf: Path | None = None
    upstream_servers: tuple[str, ...] = ()
    uses_resolv_conf: bool = False
    log_folder: Path | None = None


def load_agent_settings(conf: cfg.ConfigOpts) -> AgentSettings:
    """``conf`` must already know ``host``, ``state_path`` and ``dns_domain``."""
    known = [
        cfg.IntOpt("dhcp_lease_duration", default=AgentSettings.lease_seconds, min=INFINITE),
        cfg.IntOpt("dhcp_renewal_time", default=0, min=0),
        cfg.IntOpt("dhcp_rebinding_time", default=0, min=0),
        cfg.BoolOpt("dhcp_broadcast_reply", default=False),
        cfg.StrOpt("dnsmasq_config_file"),
        cfg.ListOpt("dnsmasq_dns_servers", default=[]),
        cfg.BoolOpt("dnsmasq_local_resolv", default=False),
        cfg.StrOpt("dnsmasq_base_log_dir"),
    ]
    conf.register_opts(known)
    names = ["host", "state_path", "dns_domain", *(each.dest for each in known)]
    values = {name: read_option(conf, "DEFAULT", name) for name in names}
    values |= {each.dest: each.default for each in known if values[each.dest] is None}
    for name in ("host", "state_path"):
        if not values[name]:
            raise InputError(f"[DEFAULT] {name} is empty; give it a value, or leave it out")

    def path(name: str) -> Path | None:
        # dnsmasq leaves the working directory.
        return Path(values[name]).absolute() if values[name] else None

    return AgentSettings(
        host=values["host"],
        state_path=Path(values["state_path"]).absolute(),
        dns_domain=(values["dns_domain"] or "").strip("."),
        lease_seconds=values["dhcp_lease_duration"],
        renewal_seconds=values["dhcp_renewal_time"],
        rebinding_seconds=values["dhcp_rebinding_time"],
        broadcasts_replies=values["dhcp_broadcast_reply"],
        extra_conf=path("dnsmasq_config_file"),
        upstream_servers=tuple(each.strip("\"'") for each in values["dnsmasq_dns_servers"] if each),
        uses_resolv_conf=values["dnsmasq_local_resolv"],
        log_folder=path("dnsmasq_base_log_dir"),
    )
