"""A real MariaDB server, or MySQL in its place."""

import os
import secrets
from pathlib import Path

import pymysql

from networking_calico.tests.rig.loopback import HOST, Port
from networking_calico.tests.rig.process import Daemon, run, system_program

# The data need not survive a power cut, and a schema of 200 tables is made much sooner without
# a file and several syncs for each.
_FAST = (
    "--innodb-flush-method=nosync",
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-doublewrite=0",
    "--innodb-file-per-table=0",
    "--innodb-buffer-pool-size=1G",
)


class MariaDB(Daemon):
    """A server with one account, `user`, which may do anything. `flags` are for mariadbd."""

    _PROGRAM = "mariadbd"
    _OWN_SETTINGS = ("--debug-no-sync",)

    def __init__(self, folder, flags=(), password=None):
        self._folder = Path(folder)
        self._port = Port()
        self.host = HOST
        self.port = self._port.number
        self.user = "neutron"
        self.password = password or secrets.token_hex(8)
        self._settings = [
            "--no-defaults",
            f"--datadir={self._folder / 'data'}",
            f"--tmpdir={self._folder}",
            *(["--user=root"] if os.geteuid() == 0 else []),
            *_FAST,
            *self._OWN_SETTINGS,
        ]
        command = [
            system_program(self._PROGRAM),
            *self._settings,
            f"--bind-address={self.host}",
            f"--port={self.port}",
            # Relative to the data folder, since a socket's path is limited to 107 bytes.
            "--socket=mariadb.sock",
            f"--init-file={self._folder / 'account.sql'}",
            "--skip-name-resolve",
            "--max-connections=500",
            "--character-set-server=utf8mb3",
            *flags,
        ]
        super().__init__(command, self._folder / "mariadb.log", ready=self._answers)

    def url(self, database=""):
        return f"mysql+pymysql://{self.user}:{self.password}@{self.host}:{self.port}/{database}"

    def connect(self):
        return pymysql.connect(
            ssl_disabled=True,
            host=self.host,
            port=self.port,
            user=self.user,
            password=self.password,
        )

    def client_command(self, *args):
        """Return a command line on which the `mariadb` client logs in to this server."""
        return [
            system_program("mariadb"),
            "--no-defaults",
            f"--host={self.host}",
            f"--port={self.port}",
            f"--user={self.user}",
            f"--password={self.password}",
            *args,
        ]

    def launch(self):
        if not (self._folder / "data").exists():
            self._install()
        super().launch()

    def close(self):
        super().close()
        self._port.release()

    def _install(self):
        self._folder.mkdir(parents=True, exist_ok=True)
        account = f"'{self.user}'@'{self.host}'"
        (self._folder / "account.sql").write_text(
            f"CREATE USER IF NOT EXISTS {account} IDENTIFIED BY '{self.password}';\n"
            f"GRANT ALL ON *.* TO {account} WITH GRANT OPTION;\n"
        )
        self._make_data_folder()

    def _make_data_folder(self):
        run(system_program("mariadb-install-db"), *self._settings, "--skip-test-db")

    def _answers(self):
        try:
            self.connect().close()
        except pymysql.OperationalError:
            return False
        return True


class MySQL(MariaDB):
    """With GTIDs on, since they forbid some statements."""

    _PROGRAM = "mysqld"
    _OWN_SETTINGS = (
        "--gtid-mode=ON",
        "--enforce-gtid-consistency",
        "--sync-binlog=0",
        # This second protocol would listen on a fixed port of every address.
        "--mysqlx=OFF",
    )

    def _make_data_folder(self):
        run(system_program(self._PROGRAM), *self._settings, "--initialize-insecure")
