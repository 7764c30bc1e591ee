"""The report for a person, in a pipe and on a terminal."""

import contextlib
import os
import pty
import re

import pytest

from networking_calico.tests.rig.keys import ENDPOINTS

ESCAPE = "\x1b["


@contextlib.contextmanager
def on_a_terminal(site, *flags, no_color=""):
    """Yield a function that reads the screen until some text shows, or the command ends."""
    screen, terminal = pty.openpty()
    shown = bytearray()

    def read(until=None):
        # Linux ends a terminal's output with an error.
        with contextlib.suppress(OSError):
            while not (until and until.encode() in shown):
                shown.extend(os.read(screen, 4096))
        return shown.decode()

    env = {**os.environ, "NO_COLOR": no_color}
    with site.started(*flags, stdout=terminal, stderr=terminal, env=env):
        os.close(terminal)
        yield read
    os.close(screen)


@pytest.fixture
def drifted(synced):
    synced.update_port(0, mac_address="fa:16:3e:99:99:99")
    return synced


def test_text_has_the_changes_the_warnings_and_a_table(drifted):
    drifted.update_port(1, device_id="a/b")

    text = drifted.command("--dry-run", "--format", "text").stdout

    name = drifted.key_of(0).removeprefix(ENDPOINTS)
    assert f"would update WorkloadEndpoint {name}: spec.mac\n" in text
    assert f"warning: port {drifted.cloud.ports[1]}: " in text
    assert re.search(r"(?m)^endpoints +3 +4 +2 +0 +1 +1 +\d+$", text)
    assert ESCAPE not in text


def test_text_on_a_terminal_is_coloured_and_not_repeated_by_the_log(drifted):
    with on_a_terminal(drifted, "--format", "text") as read:
        screen = read()

    assert f"{ESCAPE}33mupdated" in screen
    assert "Resync updating" not in screen


def test_no_color_turns_the_colour_off(drifted):
    with on_a_terminal(drifted, "--format", "text", no_color="1") as read:
        screen = read()

    assert "updated WorkloadEndpoint" in screen
    assert ESCAPE not in screen


def test_a_long_run_shows_its_progress_on_a_terminal(synced):
    with synced.database.reads_held_up(), on_a_terminal(synced) as read:
        assert "Reading etcd: 9 keys" in read(until="9 keys")


def test_a_preview_as_text_says_each_thing_once_even_in_a_pipe(drifted):
    drifted.update_port(1, device_id="a/b")

    outcome = drifted.command("--dry-run", "--format", "text")

    assert outcome.stdout.count("warning: ") == 1
    assert outcome.stderr == ""
