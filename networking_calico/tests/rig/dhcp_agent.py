"""A real calico-dhcp-agent, and its dnsmasqs."""

import contextlib
from pathlib import Path

from networking_calico.tests.rig.conf import merge_sections, write_conf
from networking_calico.tests.rig.process import Daemon, run, script


class Agent(Daemon):
    """`enter` is the start of a command line that runs on its host. `close` cleans up after it."""

    def __init__(self, folder, host, etcd, enter=()):
        self.state_path = folder / "state"
        self.conf_path = folder / "dhcp-agent.conf"
        own = {"host": host, "state_path": self.state_path}
        self._sections = {"DEFAULT": own, "calico": etcd.options}
        self.configure({})
        super().__init__(
            [*enter, script("calico-dhcp-agent"), "--config-file", self.conf_path],
            folder / "dhcp-agent.log",
            lambda: "Serving the VMs of host" in self.log_of_this_run(),
        )

    def configure(self, overrides):
        """Rewrite its config for the next start. These overrides replace the last call's."""
        write_conf(self.conf_path, merge_sections(self._sections, overrides))

    def dnsmasqs(self):
        """The pid of each that is running, by its file's name."""
        found, flag = {}, f"--conf-file={self.state_path}/calico-dhcp/"
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                for word in path.read_text(errors="replace").split("\0"):
                    if word.startswith(flag):
                        found[Path(word).stem] = int(path.parent.name)
        return found

    def clean_up(self):
        run(*self.command, "--clean-up")

    def close(self):
        super().close()
        if self.dnsmasqs():
            self.clean_up()
