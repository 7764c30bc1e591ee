"""A throw-away Debian system, and its services, started as systemd would start them."""

import re
import shlex
import socket
import subprocess
from pathlib import Path

from networking_calico.tests.rig.command import Outcome
from networking_calico.tests.rig.loopback import HOST
from networking_calico.tests.rig.process import Daemon, run, system_program

_ENVIRONMENT = ("PATH=/usr/sbin:/usr/bin", "LANG=C.UTF-8", "DEBIAN_FRONTEND=noninteractive")


class Host:
    """An overlay in memory on the system that tools/make-debian-folder keeps in `debian_folder`.

    Nothing is unmounted here: the mounts end with the namespace that tools/test-debian made.
    """

    def __init__(self, debian_folder, log_folder):
        if Path("/proc/net/route").read_text().splitlines()[1:]:
            raise RuntimeError("Debian's services listen on all addresses: run tools/test-debian")
        self._log_folder = log_folder
        self._daemons = []
        self._init_scripts = []
        scratch = debian_folder / "overlay"
        scratch.mkdir(exist_ok=True)
        run("mount", "-t", "tmpfs", "tmpfs", scratch)
        for name in ("upper", "work", "root"):
            (scratch / name).mkdir()
        self.root = scratch / "root"
        layers = "lowerdir=../root,upperdir=upper,workdir=work"
        run("mount", "-t", "overlay", "-o", layers, "overlay", self.root, cwd=scratch)
        run("mount", "-t", "proc", "proc", self.root / "proc")
        run("mount", "-t", "tmpfs", "tmpfs", self.root / "dev/shm")
        self.path("/etc/hosts").write_text(f"{HOST} localhost controller {socket.gethostname()}\n")
        # Nobody is there to answer.
        self.path("/etc/apt/apt.conf.d/yes").write_text('APT::Get::Assume-Yes "true";\n')

    def path(self, inside):
        return self.root / inside.lstrip("/")

    def shell(self, script):
        """Run lines as root, and return what they printed. The first that fails is an error."""
        return run(*self.command(script), stdin=subprocess.DEVNULL)

    def outcome_of(self, line):
        done = subprocess.run(self.command(line), capture_output=True, text=True, check=False)
        return Outcome(done.returncode, done.stdout, done.stderr)

    def start(self, service):
        unit = self.path(f"/usr/lib/systemd/system/{service}.service")
        if unit.exists():
            self._start_unit(service, unit.read_text())
        else:
            # This is all that the unit does which systemd generates for an init script.
            self._init_scripts.append(f"/etc/init.d/{service}")
            self.shell(f"/etc/init.d/{service} start")

    def stop_services(self):
        while self._daemons:
            self._daemons.pop().close()
        while self._init_scripts:
            self.shell(f"{self._init_scripts.pop()} stop")

    def logs(self):
        paths = [*self._log_folder.glob("*.out"), *self.path("/var/log/neutron").glob("*.log")]
        return {path.name: path.read_text(errors="replace") for path in paths}

    def _start_unit(self, service, unit):
        def values(key):
            return re.findall(rf"(?m)^{key}=(.*)", unit)

        [user], [group] = values("User"), values("Group")
        [folder], [start] = values("WorkingDirectory"), values("ExecStart")
        # With this, ExecStartPre runs as root.
        assert values("PermissionsStartOnly") == ["true"]
        self.shell("\n".join(values("ExecStartPre")))
        as_user = shlex.join(["setpriv", f"--reuid={user}", f"--regid={group}", "--init-groups"])
        command = self.command(f"cd {folder}; exec {as_user} {start}")
        self._daemons.append(Daemon(command, self._log_folder / f"{service}.out"))
        self._daemons[-1].launch()

    def command(self, script):
        chroot = system_program("chroot")
        return ["env", "-i", *_ENVIRONMENT, chroot, self.root, "bash", "-ec", script]
