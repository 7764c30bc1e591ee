"""``core_plugin = calico``: ML2 set up for Calico, with routers and floating IPs."""

from neutron.conf.plugins.ml2 import config as ml2_config
from neutron.db import dns_db, l3_db
from neutron.plugins.ml2 import plugin as ml2
from neutron_lib.api.definitions import dhcpagentscheduler, l3
from oslo_config import cfg
from oslo_log import log

from networking_calico.config import files

LOG = log.getLogger(__name__)


class CalicoPlugin(ml2.Ml2Plugin, l3_db.L3_NAT_db_mixin, dns_db.DNSDbMixin):
    """Routers exist only so that floating IPs can be associated; nothing implements them."""

    # Neutron looks these up under the name of the plugin's own class.
    __native_pagination_support = True
    __native_sorting_support = True

    # Calico's DHCP agents serve their own hosts, and are never scheduled.
    _supported_extension_aliases = [  # noqa: RUF012 - Neutron copies it, and needs a list
        *(
            each
            for each in ml2.Ml2Plugin._supported_extension_aliases
            if each != dhcpagentscheduler.ALIAS
        ),
        l3.ALIAS,
    ]

    def __init__(self) -> None:
        _configure_ml2(cfg.CONF)
        super().__init__()


def _configure_ml2(conf: cfg.ConfigOpts) -> None:
    ml2_config.register_ml2_plugin_opts(conf)
    conf.set_override("mechanism_drivers", ["calico"], "ml2")
    conf.set_override("type_drivers", ["local", "flat"], "ml2")
    # Neutron 28 renamed this option.
    renamed = "project_network_types" in conf.ml2
    conf.set_override(
        "project_network_types" if renamed else "tenant_network_types", ["local"], "ml2"
    )
    files.keep_extension_drivers(conf)
    if losses := files.ml2_conf_losses(conf):
        LOG.warning("%s", losses)
    conf.set_override("extension_drivers", _with_qos(conf.ml2.extension_drivers), "ml2")
    conf.set_override("service_plugins", _with_qos(conf.service_plugins))


def _with_qos(names: list[str]) -> list[str]:
    has_qos = any(name == "qos" or name.endswith(".QoSPlugin") for name in names)
    return list(names) if has_qos else [*names, "qos"]
