"""A real PostgreSQL server."""

import os
import shutil
import signal
import tempfile
from pathlib import Path

from networking_calico.tests.rig.loopback import HOST, Port
from networking_calico.tests.rig.process import Daemon, run, system_program
from networking_calico.tests.rig.waiting import eventually

_SYSTEM_USER = "postgres"


class PostgreSQL(Daemon):
    """A server with one account, `user`, which may do anything. Its log is in `folder`."""

    def __init__(self, folder):
        self._port = Port()
        self.port = self._port.number
        self.user = "neutron"
        # It refuses to run as root, and another user can't enter `folder`.
        self._data = Path(tempfile.mkdtemp(prefix="calico-rig-postgresql-"))
        command = [
            *_program("postgres"),
            *("-D", self._data),
            f"--listen-addresses={HOST}",
            f"--port={self.port}",
            "--unix-socket-directories=",
            "--dynamic-shared-memory-type=mmap",
            "--fsync=off",
        ]
        super().__init__(command, Path(folder, "postgresql.log"), ready=self._answers)

    def url(self, database="postgres"):
        return f"postgresql+psycopg2://{self.user}@{HOST}:{self.port}/{database}"

    def launch(self):
        if not any(self._data.iterdir()):
            if os.geteuid() == 0:
                shutil.chown(self._data, _SYSTEM_USER)
            options = ["--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
            run(*_program("initdb"), *options, f"--username={self.user}", self._data, cwd="/")
        super().launch()

    def close(self):
        # Its children leave the process group. On this signal it ends them at once, and waits.
        if self.running:
            self.resume()
            self.send_signal(signal.SIGQUIT)
            eventually(lambda: not self.running)
        super().close()
        self._port.release()
        shutil.rmtree(self._data)

    def _answers(self):
        return "ready to accept connections" in self.log_of_this_run()


def _program(name):
    """Return the start of a command line. Debian keeps these programs off PATH."""
    versions = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    path = versions[-1] if versions else system_program(name)
    as_user = ["setpriv", f"--reuid={_SYSTEM_USER}", f"--regid={_SYSTEM_USER}", "--clear-groups"]
    return [*as_user, path] if os.geteuid() == 0 else [path]
