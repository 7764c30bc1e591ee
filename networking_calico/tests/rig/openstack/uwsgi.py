"""An OpenStack API under uWSGI."""

import configparser
import os
import sys

import requests

from networking_calico.tests import CHECKOUT
from networking_calico.tests.rig.conf import write_conf
from networking_calico.tests.rig.loopback import HOST, Port, http_session
from networking_calico.tests.rig.process import Daemon, system_program

# A proxy in the environment must not come between the services.
NO_PROXY = {"no_proxy": HOST}


def shipped(name):
    """The sections of a file that we give to operators."""
    parser = configparser.ConfigParser(interpolation=None, default_section="")
    parser.read_string((CHECKOUT / "etc/neutron" / name).read_text())
    return {section: dict(parser[section]) for section in parser.sections()}


class Uwsgi(Daemon):
    """Runs our shipped uWSGI file on a free port. `env` is the one variable that it sets."""

    def __init__(self, folder, env, **overrides):
        self._port = Port()
        self.url = f"http://{HOST}:{self._port.number}"
        options = {
            **shipped("neutron-api-uwsgi.ini")["uwsgi"],
            "virtualenv": sys.prefix,
            "env": env,
            "http-socket": f"{HOST}:{self._port.number}",
            **overrides,
        }
        self._processes = int(options["processes"])
        ini = write_conf(folder / "uwsgi.ini", {"uwsgi": options})
        command = [system_program("uwsgi"), "--ini", ini]
        # Neutron's WSGI workers leave marker files in TMPDIR.
        environment = {**NO_PROXY, "TMPDIR": os.fspath(folder)}
        super().__init__(command, folder / "api.log", self._answers, environment)

    def close(self):
        super().close()
        self._port.release()

    def _answers(self):
        if self.log_of_this_run().count("WSGI app 0 ") < self._processes:
            return False
        try:
            with http_session() as session:
                return session.get(self.url, timeout=5).status_code < 500
        except requests.RequestException:
            return False
