"""A server process and its children, which cannot outlive the process that started them."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from networking_calico.tests.rig.server import Server
from networking_calico.tests.rig.waiting import eventually

START_TIMEOUT = 120
LOG_TAIL_LINES = 40

# Kills a process group once its input has a line or ends. The kernel ends the input when we die,
# so this works even after a SIGKILL, and on a paused group.
_REAPER = 'read _; kill -KILL "-$0" 2>/dev/null'


class DaemonError(RuntimeError):
    """A daemon did not start or stop as asked."""


def system_program(name):
    """Find a program, also in the sbin folders that an ordinary user's PATH lacks."""
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin:/usr/local/sbin")
    if path is None:
        raise FileNotFoundError(f"{name} is not installed; tools/test installs it")
    return path


def script(name):
    """Return the path of a script in the running interpreter's virtualenv."""
    return Path(sys.executable).with_name(name)


def run(*command, **options):
    """Run a command to its end and return its output; a failure quotes what it printed."""
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if done.returncode:
        raise RuntimeError(f"{command[0]} exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


class Daemon(Server):
    """Runs `command` in a process group of its own, appending its output to `log_path`.

    `ready` is polled after each launch until it returns true. `env` adds to our environment.
    """

    def __init__(self, command, log_path, ready=lambda: True, env=None):
        self.command = [str(word) for word in command]
        self.log_path = Path(log_path)
        self.paused = False
        self._ready = ready
        self._env = env or {}
        self._process = None
        self._reaper = None
        self._log_start = 0

    @property
    def pid(self):
        return self._process.pid

    @property
    def running(self):
        return self._process is not None and self._process.poll() is None

    def start(self):
        """Bring the daemon to where it answers, whether it was stopped, paused or running."""
        self.launch()
        self.wait_until_ready()

    def launch(self):
        """Start without waiting, so that several daemons can come up side by side."""
        if self.running:
            self.resume()
            return
        self.kill()
        self.log_path.parent.mkdir(parents=True, exist_ok=True)
        with self.log_path.open("ab") as log:
            self._log_start = log.tell()
            self._process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.log_path.parent,
                env={**os.environ, **self._env},
                start_new_session=True,
            )
        self._reaper = subprocess.Popen(
            ["sh", "-c", _REAPER, str(self.pid)], stdin=subprocess.PIPE, start_new_session=True
        )

    def wait_until_ready(self):
        def ready():
            if not self.running:
                raise self._error(f"exited {self._process.returncode} while starting")
            return self._ready()

        try:
            eventually(ready, START_TIMEOUT)
        except AssertionError:
            raise self._error(f"was not ready after {START_TIMEOUT} s") from None

    def stop(self, timeout=60):
        """Stop cleanly, as a service manager would: SIGTERM to the main process alone."""
        try:
            if self.running:
                self.resume()
                self.send_signal(signal.SIGTERM)
                self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise self._error(f"was still running {timeout} s after SIGTERM") from None
        finally:
            self.kill()

    def kill(self):
        """End the whole group at once, as a power cut would."""
        if self._reaper is not None:
            self._reaper.communicate(b"\n")
            self._process.wait()
            self._reaper = None
        self.paused = False

    def close(self):
        self.kill()

    def pause(self):
        """Freeze the whole group: its ports still accept connections, but nothing answers."""
        os.killpg(self.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        self.paused = True

    def resume(self):
        if self.paused:
            os.killpg(self.pid, signal.SIGCONT)
            self.paused = False

    def send_signal(self, number):
        """Signal the main process alone."""
        self._process.send_signal(number)

    def log(self):
        """Return all that the daemon has logged, over all of its runs."""
        return self._log_from(0)

    def log_of_this_run(self):
        return self._log_from(self._log_start)

    def _log_from(self, offset):
        if not self.log_path.exists():
            return ""
        return self.log_path.read_bytes()[offset:].decode(errors="replace")

    def _error(self, problem):
        tail = "\n".join(self.log_of_this_run().splitlines()[-LOG_TAIL_LINES:])
        name = Path(self.command[0]).name
        return DaemonError(f"{name} {problem}. The end of {self.log_path}:\n{tail}")


class DaemonGroup(Server):
    """Daemons that are started, stopped and paused together."""

    def __init__(self, daemons):
        self.daemons = list(daemons)

    def start(self):
        for daemon in self.daemons:
            daemon.launch()
        for daemon in self.daemons:
            daemon.wait_until_ready()

    def stop(self):
        for daemon in self.daemons:
            daemon.stop()

    def restart(self):
        self.stop()
        self.start()

    def kill(self):
        for daemon in self.daemons:
            daemon.kill()

    def close(self):
        for daemon in self.daemons:
            daemon.close()

    def pause(self):
        for daemon in self.daemons:
            if daemon.running:
                daemon.pause()

    def resume(self):
        for daemon in self.daemons:
            daemon.resume()

    def log(self):
        """Return all that the daemons have logged, one after the other."""
        return "".join(daemon.log() for daemon in self.daemons)
