"""A real RabbitMQ."""

import secrets
import socket

from networking_calico.tests.rig.loopback import HOST, Port
from networking_calico.tests.rig.process import Daemon, DaemonGroup, system_program

# The rabbitmq-server on PATH is a wrapper that switches to the system's user and files.
_SERVER = "/usr/lib/rabbitmq/bin/rabbitmq-server"


class RabbitMQ(DaemonGroup):
    """`broker` is the Daemon to stop for an outage. `url` is a `transport_url`."""

    def __init__(self, folder):
        self._ports = amqp, distribution, epmd = Port(), Port(), Port()
        password = secrets.token_hex(8)
        self.url = f"rabbit://openstack:{password}@{HOST}:{amqp.number}/"
        folder.mkdir(parents=True)
        (folder / "plugins").write_text("[].\n")
        (folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = {HOST}:{amqp.number}\n"
            f"distribution.listener.interface = {HOST}\n"
            "default_user = openstack\n"
            f"default_pass = {password}\n"
        )
        env = {
            "HOME": str(folder),
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(epmd.number),
            "RABBITMQ_NODENAME": "rig@localhost",
            "RABBITMQ_DIST_PORT": str(distribution.number),
            "RABBITMQ_CONF_ENV_FILE": str(folder / "no-env.conf"),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder),
            # One scheduler that doesn't spin, so that the other servers get the CPU.
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none",
        }
        # Erlang would otherwise start an epmd of its own, which outlives us.
        self._epmd = Daemon(
            [system_program("epmd"), "-address", HOST, "-port", epmd.number],
            folder / "epmd.log",
            lambda: _listens(epmd),
        )
        self.broker = Daemon([_SERVER], folder / "broker.log", lambda: _listens(amqp), env)
        super().__init__([self.broker, self._epmd])

    def start(self):
        self._epmd.start()
        self.broker.start()

    def close(self):
        super().close()
        for port in self._ports:
            port.release()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port.number)) == 0
