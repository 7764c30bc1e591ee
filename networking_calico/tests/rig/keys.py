"""Calico's keys where no region is set, and its labels, written out apart from the product's."""

V3 = "/calico/resources/v3/projectcalico.org"
ENDPOINTS = f"{V3}/workloadendpoints/openstack/"
MIGRATIONS = f"{V3}/livemigrations/openstack/"
POLICIES = f"{V3}/networkpolicies/openstack/ossg.default."
NETWORK_SETS = f"{V3}/networksets/openstack-address-groups/no-region."
SUBNETS = "/calico/dhcp/v2/no-region/subnet/"
CLUSTER_INFORMATION = f"{V3}/clusterinformations/default"
FELIX_CONFIGURATION = f"{V3}/felixconfigurations/default"
WAITING_KEY = "/calico/openstack/v2/no-region/neutron_waiting"
ELECTION_KEY = "/calico/openstack/v2/no-region/neutron_election"
MARKER_KEY = "/calico/openstack/v2/no-region/neutron_marker"
PAIR_KEY = "/calico/openstack/v2/no-region/neutron_pair"

NETWORK_NAME = "projectcalico.org/openstack-network-name"
PROJECT_NAME = "projectcalico.org/openstack-project-name"


def endpoint_name(host, device_id, port_id):
    return "-".join(part.replace("-", "--") for part in (host, "openstack", device_id, port_id))
