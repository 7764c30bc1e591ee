"""The columns that we read of Neutron's tables. A test checks them against Neutron's models."""

from sqlalchemy.sql.expression import TableClause, and_, column, exists, table

from networking_calico.model.addresses import UNDELEGATED_PREFIX

EVERYONE = "*"  # as the target of a share


def _table(name: str, columns: str) -> TableClause:
    # Without types, values come back as the driver gives them, with no work per row.
    return table(name, *map(column, columns.split()))


attributes = _table("standardattributes", "id created_at")

networks = _table("networks", "id name admin_state_up")
segments = _table("networksegments", "network_id network_type")
network_shares = _table("networkrbacs", "object_id target_project")
pool_prefixes = _table("subnetpoolprefixes", "subnetpool_id cidr")
pool_shares = _table("subnetpoolrbacs", "object_id target_project")
subnets = _table(
    "subnets",
    "id name project_id network_id cidr gateway_ip enable_dhcp ipv6_ra_mode ipv6_address_mode "
    "subnetpool_id standard_attr_id",
)
routes = _table("subnetroutes", "subnet_id destination nexthop")
dns_servers = _table("dnsnameservers", "subnet_id address order")

groups = _table("securitygroups", "id name project_id stateful")
rules = _table(
    "securitygrouprules",
    "id security_group_id direction ethertype protocol port_range_min port_range_max "
    "remote_ip_prefix remote_group_id remote_address_group_id project_id",
)
address_groups = _table("address_groups", "id project_id")
group_addresses = _table("address_associations", "address_group_id address")

ports = _table(
    "ports",
    "id name project_id network_id mac_address admin_state_up status device_id device_owner "
    "standard_attr_id",
)
bindings = _table("ml2_port_bindings", "port_id host profile status vif_type")
has_active_status = bindings.c.status == "ACTIVE"
is_active_binding = and_(bindings.c.port_id == ports.c.id, has_active_status)
binding_levels = _table("ml2_port_binding_levels", "port_id host driver")
allocations = _table("ipallocations", "port_id ip_address subnet_id")
address_pairs = _table("allowedaddresspairs", "port_id ip_address")
port_security = _table("portsecuritybindings", "port_id port_security_enabled")
port_groups = _table("securitygroupportbindings", "port_id security_group_id")
port_dns = _table("portdnses", "port_id dns_name current_dns_domain")
floating_ips = _table(
    "floatingips",
    "id project_id fixed_port_id fixed_ip_address floating_ip_address floating_port_id router_id "
    "status",
)
allocations_with_floating_ips = allocations.outerjoin(
    floating_ips, floating_ips.c.floating_port_id == allocations.c.port_id
)
port_has_address = exists().where(
    allocations.c.port_id == ports.c.id,
    ~exists().where(subnets.c.id == allocations.c.subnet_id, subnets.c.cidr == UNDELEGATED_PREFIX),
)

port_qos = _table("qos_port_policy_bindings", "port_id policy_id")
network_qos = _table("qos_network_policy_bindings", "network_id policy_id")
bandwidth_limits = _table(
    "qos_bandwidth_limit_rules", "qos_policy_id direction max_kbps max_burst_kbps"
)
packet_rate_limits = _table("qos_packet_rate_limit_rules", "qos_policy_id direction max_kpps")

routers = _table("routers", "id admin_state_up")
router_routes = _table("routerroutes", "router_id")
gateway_qos = _table("qos_router_gw_policy_bindings", "router_id")
floating_ip_qos = _table("qos_fip_policy_bindings", "fip_id")
port_forwardings = _table("portforwardings", "floatingip_id internal_neutron_port_id")
dhcp_options = _table("extradhcpopts", "port_id")

agents = _table("agents", "agent_type host heartbeat_timestamp")
