"""The columns that we read of Neutron's tables. A test checks them against Neutron's models.

Neutron stores a reference to another object as the request spelled it. MariaDB and MySQL accept
any spelling that their collation finds equal, such as upper case, but Python compares exactly. So
each reference is declared here, and is always read as its object's own ID.
"""

import re
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.expression import FunctionElement, TableClause, and_, column, exists, table

from networking_calico.model.addresses import UNDELEGATED_PREFIX
from networking_calico.model.felix import AGENT_TYPE

# The target of a share with every project. Compare it in Python: to SQL, "* " is equal too.
EVERYONE = "*"
# No ID that Neutron makes has such a character, so a reference with one is looked up.
_ODD = "[^-0-9a-z]"


class Reference(sa.TypeDecorator):  # type: ignore[type-arg]
    """A column with the ID of a row of ``parent``. A SELECT returns that row's own spelling."""

    impl = sa.String
    cache_ok = True

    def __init__(self, parent: str) -> None:
        super().__init__()
        self.parent = parent

    def column_expression(self, column: Any) -> Any:
        return _ParentsId(column, sa.literal_column(self.parent))


class _ParentsId(FunctionElement):  # type: ignore[type-arg]
    inherit_cache = True


@compiles(_ParentsId)
def _as_stored(element: Any, compiler: Any, **options: Any) -> str:
    """PostgreSQL and SQLite compare exactly, so a reference there has only one spelling."""
    return str(compiler.process(next(iter(element.clauses)), **options))


@compiles(_ParentsId, "mysql", "mariadb")
def _looked_up_if_odd(element: Any, compiler: Any, **options: Any) -> str:
    stored, parent = (compiler.process(each, **options) for each in element.clauses)
    is_odd = f"CAST({stored} AS BINARY) REGEXP _binary'{_ODD}'"
    parents_id = f"(SELECT parent.id FROM {parent} AS parent WHERE parent.id = {stored})"
    return f"IF({is_odd}, COALESCE({parents_id}, {stored}), {stored})"


def resolve_references(
    connection: "sa.Connection", of_table: TableClause, row: Mapping[str, Any]
) -> Mapping[str, Any]:
    """Do to a row that Neutron is writing what ``Reference`` does to one that we read."""
    resolved = dict(row)
    for each in of_table.c:
        text = row.get(each.name) if isinstance(each.type, Reference) else None
        if text and re.search(_ODD, text):
            ids = table(each.type.parent, column("id")).c.id  # type: ignore[attr-defined]
            found = connection.execute(sa.select(ids).where(ids == text)).scalar()
            resolved[each.name] = found or text
    return resolved


def _table(name: str, columns: str = "", **references: str) -> TableClause:
    """Each keyword names a column, and the table that it refers to."""
    # Without types, values come back as the driver gives them, with no work per row.
    typed = (column(each, Reference(parent)) for each, parent in references.items())
    return table(name, *map(column, columns.split()), *typed)


attributes = _table("standardattributes", "id created_at updated_at")

networks = _table("networks", "id name project_id admin_state_up")
segments = _table("networksegments", "network_type", network_id="networks")
network_shares = _table("networkrbacs", "target_project action", object_id="networks")
pools = _table("subnetpools", "id name project_id is_default")
pool_prefixes = _table("subnetpoolprefixes", "cidr", subnetpool_id="subnetpools")
pool_shares = _table("subnetpoolrbacs", "target_project", object_id="subnetpools")
subnets = _table(
    "subnets",
    "id name project_id cidr gateway_ip enable_dhcp ipv6_ra_mode ipv6_address_mode "
    "standard_attr_id",
    network_id="networks",
    subnetpool_id="subnetpools",
)
allocation_pools = _table("ipallocationpools", "first_ip last_ip", subnet_id="subnets")
routes = _table("subnetroutes", "destination nexthop", subnet_id="subnets")
dns_servers = _table("dnsnameservers", "address order", subnet_id="subnets")

groups = _table("securitygroups", "id name project_id stateful")
rules = _table(
    "securitygrouprules",
    "id direction ethertype protocol port_range_min port_range_max remote_ip_prefix project_id",
    security_group_id="securitygroups",
    remote_group_id="securitygroups",
    remote_address_group_id="address_groups",
)
address_groups = _table("address_groups", "id project_id")
group_addresses = _table("address_associations", "address", address_group_id="address_groups")

ports = _table(
    "ports",
    "id name project_id mac_address admin_state_up status device_id device_owner standard_attr_id",
    network_id="networks",
)
bindings = _table("ml2_port_bindings", "host profile status vif_type vnic_type", port_id="ports")
has_active_status = bindings.c.status == "ACTIVE"
is_active_binding = and_(bindings.c.port_id == ports.c.id, has_active_status)
binding_levels = _table("ml2_port_binding_levels", "host driver", port_id="ports")
allocations = _table("ipallocations", "ip_address", port_id="ports", subnet_id="subnets")
address_pairs = _table("allowedaddresspairs", "ip_address", port_id="ports")
port_security = _table("portsecuritybindings", "port_security_enabled", port_id="ports")
port_groups = _table(
    "securitygroupportbindings", port_id="ports", security_group_id="securitygroups"
)
port_dns = _table("portdnses", "dns_name current_dns_domain", port_id="ports")
dhcp_options = _table("extradhcpopts", "ip_version opt_name opt_value", port_id="ports")
floating_ips = _table(
    "floatingips",
    "id project_id fixed_ip_address floating_ip_address status",
    fixed_port_id="ports",
    floating_port_id="ports",
    floating_network_id="networks",
    router_id="routers",
)
allocations_with_floating_ips = allocations.outerjoin(
    floating_ips, floating_ips.c.floating_port_id == allocations.c.port_id
)
# An address in a subnet that waits for prefix delegation is only a placeholder.
is_real_allocation = ~exists().where(
    subnets.c.id == allocations.c.subnet_id, subnets.c.cidr == UNDELEGATED_PREFIX
)
port_has_address = exists().where(allocations.c.port_id == ports.c.id, is_real_allocation)

port_qos = _table("qos_port_policy_bindings", port_id="ports", policy_id="qos_policies")
network_qos = _table("qos_network_policy_bindings", network_id="networks", policy_id="qos_policies")
bandwidth_limits = _table(
    "qos_bandwidth_limit_rules", "direction max_kbps max_burst_kbps", qos_policy_id="qos_policies"
)
packet_rate_limits = _table(
    "qos_packet_rate_limit_rules", "direction max_kpps", qos_policy_id="qos_policies"
)

routers = _table("routers", "id admin_state_up")
router_routes = _table("routerroutes", router_id="routers")
gateway_qos = _table("qos_router_gw_policy_bindings", router_id="routers")
floating_ip_qos = _table("qos_fip_policy_bindings", fip_id="floatingips")
port_forwardings = _table(
    "portforwardings", floatingip_id="floatingips", internal_neutron_port_id="ports"
)

agents = _table("agents", "agent_type host heartbeat_timestamp")
is_felix = agents.c.agent_type == AGENT_TYPE


def is_disabled(parent: TableClause, reference: Any) -> Any:
    """Whether the network or the router that a column refers to is disabled."""
    return exists().where(parent.c.id == reference, parent.c.admin_state_up == sa.false())


port_is_enabled = and_(
    ports.c.admin_state_up == sa.true(), ~is_disabled(networks, ports.c.network_id)
)
