"""The ``[calico]`` options. The sample and the option reference are made from these."""

import socket
from typing import Any

from oslo_config import cfg, types

from networking_calico.model import qos


class _BooleanOrEmpty(types.Boolean):
    """As for every other option, no value means the default."""

    def __call__(self, value: Any) -> Any:
        return None if value == "" else super().__call__(value)


def calico_options() -> list[cfg.Opt]:
    return [
        *_etcd(),
        *_resync(),
        *_mapping(),
        *_jobs(),
        *_qos("ingress"),
        *_qos("egress"),
        *_without_effect(),
    ]


def neutron_options() -> list[cfg.Opt]:
    """Those of Neutron's ``[DEFAULT]`` that we read, or that a value may name with ``$``."""
    return [
        cfg.StrOpt("dns_domain", default="openstacklocal"),
        cfg.StrOpt("host", default=socket.gethostname()),
        cfg.StrOpt("state_path", default="/var/lib/neutron"),
    ]


def _etcd() -> list[cfg.Opt]:
    return [
        cfg.StrOpt("etcd_host", default="127.0.0.1", help="Name or IP address of etcd."),
        cfg.PortOpt("etcd_port", default=2379, min=1, help="Client port of etcd."),
        cfg.StrOpt(
            "etcd_scheme",
            default="http",
            choices=["http", "https"],
            ignore_case=True,
            help="Whether to speak TLS to etcd. Setting any TLS file implies https.",
        ),
        cfg.ListOpt(
            "etcd_endpoints",
            default=[],
            help="Members of the etcd cluster, used in place of etcd_host. When one fails, the "
            "next is tried. Each is a URL, a host:port or a host; etcd_scheme and etcd_port "
            "supply what is missing.",
        ),
        cfg.StrOpt(
            "etcd_ca_cert_file",
            help="CA certificates that etcd's certificate is checked against. Without this, the "
            "system's are used.",
        ),
        cfg.StrOpt("etcd_cert_file", help="Client certificate for etcd. It may also hold the key."),
        cfg.StrOpt("etcd_key_file", help="Unencrypted private key of the client certificate."),
        cfg.StrOpt("etcd_username", help="User name for etcd."),
        cfg.StrOpt("etcd_password", secret=True, help="Password for etcd."),
        cfg.IntOpt(
            "etcd_timeout",
            default=60,
            min=1,
            help="Seconds that a resync waits for an answer from etcd. Hooks and the elected jobs "
            "wait less.",
        ),
        cfg.StrOpt(
            "openstack_region",
            help="Name of this region, when several share one etcd: a lower-case DNS label of at "
            "most 46 characters. Felix and the DHCP agent must be given the same name.",
        ),
    ]


def _resync() -> list[cfg.Opt]:
    return [
        cfg.StrOpt(
            "startup_resync",
            default="always",
            choices=["always", "never"],
            ignore_case=True,
            help="Whether this server runs a full resync when it starts.",
        ),
        cfg.StrOpt(
            "recovery_resync",
            choices=["always", "never"],
            ignore_case=True,
            sample_default="<the value of startup_resync>",
            help="Whether this server repairs etcd unasked: keys that something else has changed, "
            "and everything after a wipe or a restore. One server with always is enough.",
        ),
        cfg.IntOpt(
            "resync_max_delete_percent",
            default=50,
            min=0,
            max=100,
            help="A full resync writes nothing if it would delete at least 50 keys and more than "
            "this percentage of ours, or at least 10 keys and all of ours. 100 turns the guard "
            "off, and that on repairs of drift too.",
        ),
    ]


def _mapping() -> list[cfg.Opt]:
    return [
        cfg.StrOpt(
            "address_groups",
            default="inline",
            choices=["inline", "networksets"],
            ignore_case=True,
            help="How an address group reaches Calico. inline copies its addresses into each rule "
            "that names it, which slows Felix when there are thousands. networksets makes it a "
            "NetworkSet, which the selectors of your own GlobalNetworkPolicies may then match. "
            "Give every server the same value, and then run a full resync.",
        ),
        cfg.ListOpt(
            "tenant_ranges",
            default=[],
            help="Prefixes, IPv4 and IPv6, within which any project may make subnets. Otherwise a "
            "project can take a subnet only from a subnet pool that is shared with everyone. "
            "Administrators and services are not limited. List only ranges that nothing outside "
            "the cloud uses, because a project can send from, and receive for, any address here.",
        ),
        cfg.Opt(
            "refuse_overlapping_subnets",
            type=_BooleanOrEmpty(),
            default=True,
            help="Whether to refuse a new subnet that overlaps one on another network. Calico "
            "routes all networks in one address space, so only one VM can have each address.",
        ),
    ]


def _jobs() -> list[cfg.Opt]:
    return [
        cfg.StrOpt(
            "elector_name",
            sample_default="<the host name>",
            help="This server's name in the election of the leader.",
        ),
        cfg.IntOpt(
            "num_port_status_threads",
            default=4,
            min=1,
            help="Threads with which the leader writes port statuses to Neutron.",
        ),
        cfg.IntOpt(
            "etcd_compaction_period_mins",
            default=60,
            min=0,
            help="Minutes between compactions of etcd; a large history is compacted sooner. 0 "
            "turns compaction off.",
        ),
        cfg.IntOpt(
            "etcd_compaction_min_revisions",
            default=1000,
            min=0,
            help="Revisions of etcd that a compaction keeps, unless the history is large.",
        ),
    ]


def _qos(direction: str) -> list[cfg.Opt]:
    return [
        cfg.IntOpt(
            f"max_{direction}_connections_per_port",
            default=0,
            help=f"Limit on each port's {direction} connections. 0 is no limit.",
        ),
        cfg.IntOpt(
            f"{direction}_burst_bits",
            default=qos.DEFAULT_BURST_BITS,
            help=f"Burst size of an {direction} bandwidth limit. 0 means the default.",
        ),
        cfg.IntOpt(
            f"{direction}_minburst_bytes",
            default=0,
            help=f"Burst size of an {direction} peak rate. 0 leaves it to Felix.",
        ),
        cfg.IntOpt(
            f"{direction}_burst_packets",
            default=qos.DEFAULT_BURST_PACKETS,
            help=f"Burst size of an {direction} packet rate limit. 0 means the default.",
        ),
    ]


def _without_effect() -> list[cfg.Opt]:
    reason = "There is no periodic resync. Run calico-resync when you want one."
    return [
        cfg.StrOpt(
            name, help="Has no effect.", deprecated_for_removal=True, deprecated_reason=reason
        )
        for name in ("resync_interval_secs", "resync_max_interval_secs")
    ]
