"""Keep the planned dnsmasq processes running.

They are daemons, and outlive the agent. All that is known of one is in two files: ``NAME.conf`` and
``NAME.pid``. So a new agent takes them over as they are, and restarts only those that differ.
"""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from networking_calico.dhcp.plan import Server, shared_lines
from networking_calico.dhcp.settings import AgentSettings
from networking_calico.util.errors import Error, InputError

_TIMEOUT_SECONDS = 10
# dnsmasq reads 1,024 bytes at a time, and would take the rest of a longer line for a new one.
_LONGEST_LINE = 1000


class Dnsmasqs:
    """Raises ``InputError`` if dnsmasq is missing, or refuses what the operator has configured."""

    def __init__(self, folder: Path, settings: AgentSettings) -> None:
        self._folder = folder
        self._program = shutil.which("dnsmasq") or shutil.which("/usr/sbin/dnsmasq") or ""
        if not self._program:
            raise InputError("dnsmasq is not installed")
        if refusal := self._refusal(list(shared_lines(settings, "test"))):
            raise InputError(
                f"dnsmasq refuses [DEFAULT] dnsmasq_config_file or dnsmasq_dns_servers: {refusal}"
            )
        extra = settings.extra_conf.read_bytes() if settings.extra_conf else b""
        # So that a restart of the agent applies a change to that file.
        self._heading = f"# Made by calico-dhcp-agent. Included text: {zlib.crc32(extra):08x}"
        self._texts: dict[Server, tuple[str, list[str]]] = {}  # each with what it leaves out

    def stop_unless(self, servers: Mapping[str, Server], problems: list[str]) -> None:
        """Stop each process that is not wanted, or not as it is."""
        self._texts = {each: self._texts.get(each) or self._text(each) for each in servers.values()}
        problems += (each for _, left_out in self._texts.values() for each in left_out)
        for conf in self._folder.glob("*.conf"):
            server = servers.get(conf.stem)
            if not server or conf.read_bytes() != self._texts[server][0].encode():
                _remove(conf)

    def start_missing(self, servers: Mapping[str, Server], problems: list[str]) -> None:
        """Call ``stop_unless`` first, because a new server may need an old one's address."""
        for name, server in servers.items():
            conf = self._folder / f"{name}.conf"
            pid_file = conf.with_suffix(".pid")
            if not _is_dnsmasq(_pid_in(pid_file), conf):
                conf.write_bytes(self._texts[server][0].encode())
                if failure := self._run(f"--conf-file={conf}", f"--pid-file={pid_file}"):
                    problems.append(f"can't start dnsmasq with {conf}: {failure}")

    def _text(self, server: Server) -> tuple[str, list[str]]:
        options, left_out = dict(server.options), []
        if options and self._refusal(list(options)):
            for line, title in server.options:
                if refusal := self._refusal([line]):
                    options.pop(line, None)
                    left_out.append(f"{title} is left out, because dnsmasq refuses it: {refusal}")
        return "\n".join([self._heading, *server.lines, *options, ""]), left_out

    def _refusal(self, lines: Sequence[str]) -> str:
        if any(len(line.encode()) > _LONGEST_LINE for line in lines):
            return "it is too long"
        refusal = self._run("--test", "--conf-file=-", text="\n".join([*lines, ""]))
        return refusal.removeprefix("dnsmasq: ").partition(" of stdin")[0]

    def _run(self, *flags: str, text: str = "") -> str:
        """Returns dnsmasq's complaint. A daemon is ready to serve when this returns without one."""
        try:
            ended = subprocess.run(
                [self._program, *flags],
                input=text.encode(),
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
                start_new_session=True,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Error(f"can't run dnsmasq: {error}") from None
        complaint = ended.stderr.decode(errors="replace").strip()
        return (complaint or f"exit code {ended.returncode}") if ended.returncode else ""


def stop_all(folder: Path) -> None:
    for conf in folder.glob("*.conf"):
        _remove(conf)


def stop(pid_file: Path, started_with: Path) -> None:
    """End the dnsmasq that wrote the file, if its command line names that path, and wait for it."""
    if not _is_dnsmasq(pid := _pid_in(pid_file), started_with):
        return
    # Check again with the handle open, so that the signal can't reach a later process.
    with contextlib.suppress(ProcessLookupError), os.fdopen(os.pidfd_open(pid), "rb") as handle:
        # SIGTERM also ends the children that serve TCP, which would keep its ports.
        for number, seconds in ((signal.SIGTERM, 1), (signal.SIGKILL, _TIMEOUT_SECONDS)):
            if _is_dnsmasq(pid, started_with):
                signal.pidfd_send_signal(handle.fileno(), number)
                select.select([handle], [], [], seconds)


def _remove(conf: Path) -> None:
    pid_file = conf.with_suffix(".pid")
    stop(pid_file, conf)
    pid_file.unlink(missing_ok=True)
    conf.unlink()


def _pid_in(pid_file: Path) -> int:
    try:
        return max(0, int(pid_file.read_text()))
    except (FileNotFoundError, ValueError):
        return 0


def _is_dnsmasq(pid: int, started_with: Path) -> bool:
    """A pid in a file may since have become another process's."""
    try:
        program, _, flags = Path(f"/proc/{pid}/cmdline").read_bytes().partition(b"\0")
    except (FileNotFoundError, ProcessLookupError):
        return False
    return program.endswith(b"dnsmasq") and bytes(started_with) in flags
