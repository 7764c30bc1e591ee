"""Fills a database with a cloud of any size, far sooner than Neutron's API could."""

import collections
import dataclasses
import ipaddress
import itertools
import json
import random
import uuid

FIRST_ADDRESS = ipaddress.IPv4Address("10.0.0.0")
SPARE_ADDRESSES = 1000
PORTS_PER_LOAD = 10_000
CREATED_AT = "2026-01-01 00:00:00"


@dataclasses.dataclass
class Cloud:
    """What `seed` made: lists of IDs, host names, and the projects as `Keystone` takes them.

    Ports are dealt out in turn, so port `n` is on `hosts[n % len(hosts)]`, and likewise for
    networks and projects. Its `device_id` is `devices[n]`.
    """

    projects: dict
    hosts: list
    networks: list
    subnets: list
    groups: list
    ports: list
    devices: list


def seed(
    database,
    ports,
    *,
    networks=6,
    groups=40,
    rules_per_group=8,
    groups_per_port=2,
    projects=5,
    hosts=100,
):
    """Add bound, ACTIVE VM ports, on shared networks of one subnet each, to a cleared database.

    The same arguments give the same cloud. Neutron's API can show and change all of it.
    """
    generator = random.Random(0)

    def new_id():
        return str(uuid.UUID(int=generator.getrandbits(128), version=4))

    def new_ids(count):
        return [new_id() for _ in range(count)]

    cloud = Cloud(
        projects={
            project.replace("-", ""): {"name": f"project-{number}", "parent_id": "default"}
            for number, project in enumerate(new_ids(projects))
        },
        hosts=[f"compute-{number}" for number in range(hosts)],
        networks=new_ids(networks),
        subnets=new_ids(networks),
        groups=new_ids(groups),
        ports=new_ids(ports),
        devices=new_ids(ports),
    )
    rows = _Rows(database, cloud, new_id)
    for number in range(networks):
        rows.add_network(number)
        rows.add_subnet(number)
    for number in range(groups):
        rows.add_group(number, rules_per_group)
    for number in range(ports):
        if number % PORTS_PER_LOAD == 0:
            rows.flush()
        rows.add_port(number)
        rows.add_address(number)
        rows.add_binding(number)
        rows.add_memberships(number, min(groups_per_port, groups))
    rows.flush()
    return cloud


def add_address_group(database, group, address_group, addresses):
    """Make every rule of a security group name a new address group."""
    [last] = database.execute("SELECT MAX(id) AS id FROM standardattributes")
    attributes = last["id"] + 1
    database.load(
        {
            "standardattributes": [{"id": attributes, "resource_type": "address_groups"}],
            "address_groups": [{"id": address_group, "standard_attr_id": attributes}],
            "address_associations": [
                {"address_group_id": address_group, "address": each} for each in addresses
            ],
        }
    )
    database.execute(
        "UPDATE securitygrouprules SET remote_address_group_id = :id, remote_group_id = NULL, "
        "remote_ip_prefix = NULL WHERE security_group_id = :own",
        id=address_group,
        own=group,
    )


def many_addresses(count):
    return [f"{ipaddress.IPv4Address('100.64.0.0') + number}/32" for number in range(count)]


def _dealt(items, number):
    return items[number % len(items)]


def _mac(first_octet, number):
    return f"{first_octet}:16:3e:{number.to_bytes(3, 'big').hex(':')}"


class _Rows:
    """Collects the rows that Neutron would have written for each object of a Cloud."""

    def __init__(self, database, cloud, new_id):
        self._database = database
        self._cloud = cloud
        self._new_id = new_id
        self._tables = collections.defaultdict(list)
        self._projects = list(cloud.projects)
        self._segments = [new_id() for _ in cloud.networks]
        self._ipam_subnets = [new_id() for _ in cloud.networks]
        self._host_bits = (len(cloud.ports) // len(cloud.networks) + SPARE_ADDRESSES).bit_length()
        [last] = database.execute("SELECT MAX(id) AS id FROM standardattributes")
        self._attribute_ids = itertools.count(last["id"] + 1)

    def flush(self):
        self._database.load(self._tables)
        self._tables.clear()

    def add_network(self, number):
        network, project = self._cloud.networks[number], _dealt(self._projects, number)
        self._add_resource(
            "networks",
            id=network,
            project_id=project,
            name=f"network-{number}",
            status="ACTIVE",
            admin_state_up=True,
            mtu=1500,
        )
        self._add_resource(
            "networksegments", id=self._segments[number], network_id=network, network_type="local"
        )
        self._add("networksecuritybindings", network_id=network, port_security_enabled=True)
        self._add(
            "networkrbacs",
            id=self._new_id(),
            object_id=network,
            project_id=project,
            target_project="*",
            action="access_as_shared",
        )

    def add_subnet(self, number):
        subnet, ipam_subnet = self._cloud.subnets[number], self._ipam_subnets[number]
        self._add_resource(
            "subnets",
            id=subnet,
            project_id=_dealt(self._projects, number),
            name=f"subnet-{number}",
            network_id=self._cloud.networks[number],
            ip_version=4,
            cidr=f"{self._address(number, 0)}/{32 - self._host_bits}",
            gateway_ip=self._address(number, 1),
            enable_dhcp=True,
        )
        pool = {"first_ip": self._address(number, 2), "last_ip": self._address(number + 1, -2)}
        self._add("ipallocationpools", id=self._new_id(), subnet_id=subnet, **pool)
        self._add("ipamsubnets", id=ipam_subnet, neutron_subnet_id=subnet)
        self._add("ipamallocationpools", id=self._new_id(), ipam_subnet_id=ipam_subnet, **pool)

    def add_group(self, number, rules):
        group, project = self._cloud.groups[number], _dealt(self._projects, number)
        self._add_resource(
            "securitygroups", id=group, project_id=project, name=f"group-{number}", stateful=True
        )
        for rule in range(rules):
            names_a_group = rule % 4 == 0
            self._add_resource(
                "securitygrouprules",
                id=self._new_id(),
                project_id=project,
                security_group_id=group,
                direction="egress" if rule % 4 == 3 else "ingress",
                ethertype="IPv4",
                protocol="udp" if rule % 2 else "tcp",
                port_range_min=1000 + rule,
                port_range_max=1000 + rule,
                remote_group_id=group if names_a_group else None,
                remote_ip_prefix=None if names_a_group else f"172.16.{rule % 256}.0/24",
            )

    def add_port(self, number):
        port = self._cloud.ports[number]
        self._add_resource(
            "ports",
            id=port,
            project_id=_dealt(self._projects, number),
            name=f"port-{number}",
            network_id=_dealt(self._cloud.networks, number),
            mac_address=_mac("fa", number),
            admin_state_up=True,
            status="ACTIVE",
            device_id=self._cloud.devices[number],
            device_owner="compute:nova",
            ip_allocation="immediate",
        )
        self._add("portsecuritybindings", port_id=port, port_security_enabled=True)

    def add_address(self, number):
        position, network = divmod(number, len(self._cloud.networks))
        address = self._address(network, 2 + position)
        self._add(
            "ipallocations",
            port_id=self._cloud.ports[number],
            ip_address=address,
            subnet_id=self._cloud.subnets[network],
            network_id=self._cloud.networks[network],
        )
        self._add(
            "ipamallocations",
            ip_address=address,
            status="ALLOCATED",
            ipam_subnet_id=self._ipam_subnets[network],
        )

    def add_binding(self, number):
        binding = {"port_id": self._cloud.ports[number], "host": _dealt(self._cloud.hosts, number)}
        self._add(
            "ml2_port_bindings",
            **binding,
            status="ACTIVE",
            vif_type="tap",
            vnic_type="normal",
            profile="",
            vif_details=json.dumps({"port_filter": True, "mac_address": _mac("fe", number)}),
        )
        self._add(
            "ml2_port_binding_levels",
            **binding,
            level=0,
            driver="calico",
            segment_id=_dealt(self._segments, number),
        )

    def add_memberships(self, number, groups):
        for offset in range(groups):
            self._add(
                "securitygroupportbindings",
                port_id=self._cloud.ports[number],
                security_group_id=_dealt(self._cloud.groups, number + offset),
            )

    def _address(self, network, offset):
        return str(FIRST_ADDRESS + (network << self._host_bits) + offset)

    def _add(self, table, **row):
        self._tables[table].append(row)

    def _add_resource(self, table, **row):
        attribute_id = next(self._attribute_ids)
        self._add(
            "standardattributes",
            id=attribute_id,
            resource_type=table,
            description="",
            revision_number=1,
            created_at=CREATED_AT,
            updated_at=CREATED_AT,
        )
        self._add(table, **row, standard_attr_id=attribute_id)
