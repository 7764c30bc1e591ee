"""A real Galera cluster of two MariaDB nodes, both of which take writes."""

import contextlib
import secrets
import uuid
from pathlib import Path

from networking_calico.tests.rig.loopback import HOST, Port
from networking_calico.tests.rig.mariadb import MariaDB
from networking_calico.tests.rig.process import DaemonGroup

_PROVIDER = "/usr/lib/galera/libgalera_smm.so"


class Node(MariaDB):
    """`group_ports` has the port for replication of each node, by the node's UUID."""

    def __init__(self, folder, node_id, group_ports, password):
        self._id, self._members = node_id, list(group_ports)
        self._group_port = group_ports[node_id]
        address = f"{HOST}:{self._group_port.number}"
        peers = ",".join(f"{HOST}:{port.number}" for port in group_ports.values())
        provider_options = [
            f"gmcast.listen_addr=tcp://{address}",
            "gcache.size=16M",
            # A node that a busy machine starves must not be taken for dead.
            "evs.suspect_timeout=PT60S",
            "evs.inactive_timeout=PT120S",
        ]
        flags = [
            "--wsrep-on",
            f"--wsrep-provider={_PROVIDER}",
            f"--wsrep-provider-options={';'.join(provider_options)}",
            f"--wsrep-node-address={address}",
            f"--wsrep-cluster-address=gcomm://{peers}",
            "--wsrep-sst-method=skip",
            "--binlog-format=row",
            "--innodb-autoinc-lock-mode=2",
        ]
        super().__init__(folder, flags, password)

    @contextlib.contextmanager
    def held_behind(self):
        """Apply nothing that the other node commits, until the block ends."""
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute("FLUSH TABLES WITH READ LOCK")
            yield

    def waiting_reads(self):
        """Count the SELECTs under way. On a node held behind, they are waiting for it."""
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute("SHOW PROCESSLIST")
            return sum((row[7] or "").startswith("SELECT") for row in cursor.fetchall())

    def close(self):
        super().close()
        self._group_port.release()

    def _install(self):
        super()._install()
        data, founder = self._folder / "data", self._members[0]
        (data / "grastate.dat").write_text(f"version: 2.1\nuuid: {founder}\nseqno: 0\n")
        members = "".join(f"member: {member} 0\n" for member in self._members)
        (data / "gvwstate.dat").write_text(
            f"my_uuid: {self._id}\n#vwbeg\nview_id: 3 {founder} 1\nbootstrap: 0\n{members}#vwend\n"
        )

    def _answers(self):
        # Until then, a connection would get no greeting.
        return "Synchronized with group" in self.log_of_this_run() and super()._answers()


class Galera(DaemonGroup):
    """It can be started only once.

    The nodes begin as if a new cluster had just lost power. So neither needs a copy of the other's
    state, for which Galera's scripts would need rsync and a user other than root.
    """

    def __init__(self, folder):
        ports = {uuid.uuid4(): Port() for _ in range(2)}
        password = secrets.token_hex(8)
        self.nodes = [
            Node(Path(folder, f"node-{number}"), node_id, ports, password)
            for number, node_id in enumerate(ports)
        ]
        super().__init__(self.nodes)
