"""Two real MariaDB servers: a primary, and an asynchronous replica that can be promoted."""

from networking_calico.tests.rig.database import MariaDBDatabases
from networking_calico.tests.rig.mariadb import MariaDB
from networking_calico.tests.rig.process import DaemonGroup
from networking_calico.tests.rig.waiting import eventually

_NAME = "neutron"
_USER = "unprivileged"


class Replicated(DaemonGroup):
    """`primary` and `standby` are databases with Neutron's tables. A failover swaps them."""

    def __init__(self, folder):
        flags = ["--log-bin=binlog", "--binlog-format=row", "--sync-binlog=0"]
        super().__init__(
            MariaDB(folder / f"mariadb-{number}", [*flags, f"--server-id={number}"], "secret")
            for number in (1, 2)
        )

    def start(self):
        super().start()
        self.primary, self.standby = map(_prepared, self.daemons)

    def url_on_port(self, port):
        """As Neutron's user does, this one lacks the right to write to a read-only server."""
        url = self.primary.engine.url.set(username=_USER, port=port)
        return url.render_as_string(hide_password=False)

    def replicate(self):
        """Make the standby a replica of the primary, whatever it held before."""
        source, standby = self.primary.server, self.standby
        standby.server.start()
        standby.execute("STOP SLAVE")
        standby.execute("SET GLOBAL read_only = 1")
        _end_connections(standby)
        with source.connect() as connection, connection.cursor() as cursor:
            cursor.execute("FLUSH TABLES WITH READ LOCK")
            rows, (file, position) = self.primary.rows(), self._position()
        standby.replace_rows(rows)
        standby.execute(
            "CHANGE MASTER TO master_host = :host, master_port = :port, master_user = :user, "
            "master_password = :password, master_log_file = :file, master_log_pos = :position",
            host=source.host,
            port=source.port,
            user=source.user,
            password=source.password,
            file=file,
            position=position,
        )
        standby.execute("START SLAVE")

    def stop_replicating(self):
        """The replica gets all that has been committed so far. Whatever follows is lost."""
        file, position = self._position()
        wait = "SELECT MASTER_POS_WAIT(:file, :position, 60) AS events"
        [waited] = self.standby.execute(wait, file=file, position=position)
        assert waited["events"] not in (None, -1), self.standby.execute("SHOW SLAVE STATUS")
        self.standby.execute("STOP SLAVE")
        self.standby.execute("RESET SLAVE ALL")

    def await_loss(self):
        """Return once the replica lacks enough of the marker's advances for that to show."""

        def count(database):
            return database.execute("SELECT serial FROM calico_markers")[0]["serial"]

        eventually(lambda: count(self.primary) > count(self.standby) + 1, 60)

    def make_read_only(self):
        self.primary.execute("SET GLOBAL read_only = 1")

    def promote(self):
        """Returns the new primary's port."""
        self.primary, self.standby = self.standby, self.primary
        self.primary.execute("SET GLOBAL read_only = 0")
        return self.primary.server.port

    def _position(self):
        [status] = self.primary.execute("SHOW MASTER STATUS")
        return status["File"], status["Position"]


def _prepared(server):
    database = MariaDBDatabases(server).create(name=_NAME)
    account = f"'{_USER}'@'{server.host}'"
    database.execute(f"CREATE USER {account} IDENTIFIED BY '{server.password}'")
    database.execute(f"GRANT ALL ON {_NAME}.* TO {account}")
    return database


def _end_connections(database):
    """One that a fault has left in a transaction would hold its locks."""
    database.execute(f"KILL USER '{_USER}'")
