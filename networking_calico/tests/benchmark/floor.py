"""How long it takes just to fetch what a full resync has to read, or to store what it writes."""

import base64
import concurrent.futures
import contextlib
import http.client
import json
import time
from urllib.parse import urlsplit

import etcd3gw

from networking_calico.tests.benchmark.meter import measure
from networking_calico.tests.rig.keys import ENDPOINTS

# Only the columns that a full resync reads, in sources/objects.py: any more would flatter it.
_COLUMNS = {
    "networks": "id name admin_state_up",
    "routers": "id admin_state_up",
    "subnets": "id network_id cidr gateway_ip enable_dhcp ipv6_ra_mode ipv6_address_mode",
    "subnetroutes": "subnet_id destination nexthop",
    "dnsnameservers": "subnet_id order address",
    "securitygroups": "id name stateful",
    "securitygrouprules": (
        "id security_group_id direction ethertype protocol port_range_min port_range_max"
        " remote_ip_prefix remote_group_id remote_address_group_id"
    ),
    "address_associations": "address_group_id address",
    "ports": "id project_id network_id mac_address device_id device_owner admin_state_up",
    "ml2_port_bindings": "port_id host profile status",
    "ipallocations": "port_id ip_address subnet_id",
    "allowedaddresspairs": "port_id ip_address",
    "portsecuritybindings": "port_id port_security_enabled",
    "securitygroupportbindings": "port_id security_group_id",
    "portdnses": "port_id dns_name current_dns_domain",
    "floatingips": (
        "fixed_port_id fixed_ip_address floating_ip_address router_id floating_network_id"
    ),
    "extradhcpopts": "port_id ip_version opt_name opt_value",
    "qos_port_policy_bindings": "port_id policy_id",
    "qos_network_policy_bindings": "network_id policy_id",
    "qos_bandwidth_limit_rules": "qos_policy_id direction max_kbps max_burst_kbps",
    "qos_packet_rate_limit_rules": "qos_policy_id direction max_kpps",
}


def floor_ms(etcd, database):
    """With the stock clients: dump our keys, then the rows, and discard the output."""
    selects = ";".join(_select(table, columns) for table, columns in _COLUMNS.items())
    commands = (
        etcd.ctl_command("get", "--prefix", "/calico/", "--command-timeout=10m"),
        database.server.client_command("--batch", "--quick", database.name, "--execute", selects),
    )
    total = 0
    for command in commands:
        reading = measure(command)
        if reading.returncode:
            raise RuntimeError(f"{command[0]} exited {reading.returncode}")
        total += reading.ms
    return total


def libraries_ms(etcd, database):
    """With etcd3gw and PyMySQL, in one process: the least that a resync in Python could take."""
    started, url = time.perf_counter(), urlsplit(etcd.urls[0])
    client = etcd3gw.client(url.hostname, url.port, api_path="/v3/")
    client.session.trust_env = False
    client.get_prefix("/calico/")
    with contextlib.closing(database.engine.raw_connection()) as connection:
        for table, columns in _COLUMNS.items():
            cursor = connection.cursor()
            cursor.execute(_select(table, columns))
            cursor.fetchall()
    return (time.perf_counter() - started) * 1000


def writes_ms(etcd, _database):
    """Write the endpoints again, from two connections, by requests that were prepared before."""
    puts = [put(key, value) for key, value in etcd.dump(ENDPOINTS).items()]
    bodies = [json.dumps({"success": puts[at : at + 125]}) for at in range(0, len(puts), 125)]
    etcd.delete_prefix(ENDPOINTS)
    etcd.compact()

    def write(own):
        with gateway(etcd) as send:
            for body in own:
                send(body)

    started = time.perf_counter()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(write, (bodies[::2], bodies[1::2])))
    return (time.perf_counter() - started) * 1000


def put(key, value):
    texts = {"key": key, "value": json.dumps(value, separators=(",", ":"))}
    return {"request_put": {k: base64.b64encode(v.encode()).decode() for k, v in texts.items()}}


@contextlib.contextmanager
def gateway(etcd):
    """Yield a function that sends a transaction, with a tenth of the CPU that requests needs."""
    url = urlsplit(etcd.urls[0])
    with contextlib.closing(http.client.HTTPConnection(url.hostname, url.port)) as connection:

        def send(body):
            connection.request("POST", "/v3/kv/txn", body.encode())
            if b'"succeeded":true' not in (reply := connection.getresponse().read()):
                raise RuntimeError(reply)

        yield send


def _select(table, columns):
    names = ", ".join(f"`{column}`" for column in columns.split())
    return f"SELECT {names} FROM `{table}`"
