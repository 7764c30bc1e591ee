"""What the command prints, logs and leaves behind."""

import contextlib
import importlib.metadata
import json
import os
import re
import stat
from pathlib import Path

import pytest

from networking_calico.commands.console import DEFAULT_CONFIG_FILE
from networking_calico.tests.functional.resync.deployment import UNKNOWN_ID, counts, the_one_line
from networking_calico.tests.rig.command import calico_resync
from networking_calico.tests.rig.conf import write_conf
from networking_calico.tests.rig.keys import ENDPOINTS, POLICIES, SUBNETS

FIELDS = ["scope", "phases", "started_at", "finished_at", "total_ms", "ok", "error"]
PHASE_FIELDS = [
    *("total_ms", "etcd_read_ms", "neutron_read_ms", "compare_ms", "create_ms"),
    *("etcd_items", "neutron_items", "correct", "updated", "deleted", "created"),
]


def logged(text, level):
    return re.findall(rf" {level} networking_calico\S* \[-\] (Resync .*)", text)


def test_stdout_is_the_result_with_its_fields_in_order(site):
    site.seed()

    outcome = site.command()

    result = outcome.result
    assert (outcome.returncode, result["ok"], result["error"]) == (0, True, None)
    assert list(result) == [*FIELDS, "warnings", "dry_run"]
    assert json.dumps(result["scope"]) == (
        '{"all": true, "networks": [], "subnets": [], "ports": [], "security_groups": [], '
        '"include_sgs_for_ports": false}'
    )
    assert list(result["phases"]) == ["subnets", "policy", "endpoints"]
    for phase in result["phases"].values():
        assert list(phase) == PHASE_FIELDS
        assert {type(number) for number in phase.values()} == {int}
        assert phase["create_ms"] <= phase["total_ms"] <= result["total_ms"]
    for field in ("started_at", "finished_at"):
        assert re.fullmatch(r"[-\d]{10}T[:\d]{8}\.\d{6}\+00:00", result[field])
    assert result["started_at"] < result["finished_at"]


def test_each_change_is_one_line_and_each_phase_has_a_summary(synced):
    subnet, endpoint = SUBNETS + synced.cloud.subnets[0], synced.key_of(0)
    synced.etcd.delete(subnet)
    synced.etcd.put_many({endpoint: "{\n", POLICIES + UNKNOWN_ID: {}})

    *changes, subnets, policy, endpoints = logged(synced.command().stderr, "INFO")

    assert changes == [
        f"Resync creating Subnet {subnet} in etcd",
        (
            f"Resync updating WorkloadEndpoint {endpoint.removeprefix(ENDPOINTS)} in etcd: "
            f"old={{\\n, new={synced.etcd.raw(endpoint).decode()}"
        ),
        f"Resync deleting NetworkPolicy ossg.default.{UNKNOWN_ID} from etcd",
    ]
    assert re.fullmatch("Resync phase subnets .* created=1", subnets)
    assert re.fullmatch("Resync phase policy .* deleted=1 .*", policy)
    assert re.fullmatch("Resync phase endpoints .* updated=1 .*", endpoints)


def test_debug_logs_what_is_correct_and_no_password(synced, mariadb):
    log_file = synced.folder / "resync.log"
    synced.configure(calico={"etcd_username": "neutron", "etcd_password": "etcd-secret"})

    outcome = synced.command("--debug", "--log-file", log_file)

    assert (outcome.result["ok"], outcome.stderr) == (True, "")
    log = log_file.read_text()
    assert len(logged(log, "DEBUG")) == 2 + 3 + 4
    for password in ("etcd-secret", mariadb.password, synced.keystone.password):
        assert password not in log + outcome.stdout


def test_a_log_file_that_cannot_be_opened_does_not_stop_a_repair(synced):
    synced.configure(DEFAULT={"log_dir": synced.folder / "missing"})

    outcome = synced.command()

    assert outcome.result["ok"]
    assert "the log file can't be opened" in outcome.stderr


@pytest.mark.parametrize("option", ["use_journal", "publish_errors"])
def test_a_log_destination_that_only_neutron_has_does_not_stop_a_repair(synced, option):
    synced.configure(DEFAULT={option: True, "transport_url": "no-such-bus:/"})

    outcome = synced.command()

    assert outcome.result["ok"]
    assert len(logged(outcome.stderr, "INFO")) == 3


def test_later_config_files_and_folders_override_earlier_ones(site):
    site.seed()
    site.configure(calico={"openstack_region": "first"})
    second = {"calico": {"openstack_region": "second", "max_egress_connections_per_port": 7}}
    file = write_conf(site.folder / "second.conf", second)
    write_conf(site.folder / "conf.d/third.conf", {"calico": {"openstack_region": "third"}})

    site.command("--config-file", file, "--config-dir", site.folder / "conf.d")

    endpoints = site.etcd.dump(ENDPOINTS.replace("openstack/", "openstack-region-third/"))
    limits = [endpoint["spec"]["qosControls"] for endpoint in endpoints.values()]
    assert limits == [{"egressMaxConnections": 7}] * 4


def test_a_config_file_is_read_as_people_save_it(synced):
    host = f'"[::ffff:{synced.etcd.host}]"'
    options = {"etcd_host": host, "etcd_port": f"'{synced.etcd.port}'", "startup_resync": "Never"}
    synced.configure(calico=options)
    path = synced.write_conf()
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))

    assert counts(calico_resync("--config-file", path).result, "correct") == [2, 3, 4]


def test_output_replaces_a_file_and_keeps_its_mode(synced):
    path = synced.folder / "out" / "result.json"
    path.parent.mkdir()
    path.write_text("an older and much longer result" * 1000)
    path.chmod(0o600)

    outcome = synced.command("-o", path)

    assert (outcome.returncode, outcome.stdout) == (0, "")
    assert json.loads(path.read_text())["ok"]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert list(path.parent.iterdir()) == [path]


def test_output_that_cannot_be_written_fails_before_any_work(site):
    site.seed()

    for path in (site.folder / "missing" / "result.json", site.folder):
        outcome = site.command("--output", path)

        assert (outcome.returncode, site.etcd.count()) == (2, 0)
        assert str(path) in the_one_line(outcome)


def test_a_run_that_is_killed_leaves_the_older_output_whole(synced):
    path = synced.folder / "out" / "result.json"
    path.parent.mkdir()
    path.write_text("older")

    with synced.database.reads_held_up() as wait_for_reader, synced.started("-o", path):
        wait_for_reader()

    assert [each.read_text() for each in path.parent.iterdir()] == ["older"]


def test_a_result_that_finds_its_folder_gone_goes_to_stdout(synced):
    folder = synced.folder / "out"
    folder.mkdir()

    with contextlib.ExitStack() as stack:
        with synced.database.reads_held_up() as wait_for_reader:
            process = stack.enter_context(synced.started("-o", folder / "result.json"))
            wait_for_reader()
            folder.rmdir()
        stdout, stderr = process.communicate()

    assert (process.returncode, json.loads(stdout)["ok"]) == (1, True)
    assert "can't write the result" in stderr


def test_a_full_disk_under_stdout_is_a_failure_without_a_traceback(synced):
    with Path("/dev/full").open("w") as full, synced.started(stdout=full) as process:
        _, stderr = process.communicate()

    assert process.returncode == 1
    assert stderr.endswith("can't write the result to stdout: No space left on device\n")


def test_a_reader_that_has_had_enough_is_no_failure(synced):
    reading_end, writing_end = os.pipe()
    os.close(reading_end)

    with synced.started(stdout=writing_end) as process:
        os.close(writing_end)
        _, stderr = process.communicate()

    assert process.returncode == 0, stderr


def test_help_has_examples_and_the_exit_codes():
    text = calico_resync("--help").stdout

    assert "calico-resync --dry-run" in text
    assert DEFAULT_CONFIG_FILE in text
    assert re.findall(r"(?m)^  (\d)  ", text) == ["0", "1", "2", "3"]


def test_version_is_the_packages():
    version = importlib.metadata.version("networking-calico")

    assert calico_resync("--version").stdout == f"{version}\n"


def test_the_command_imports_no_large_library_that_it_has_no_use_for(synced):
    outcome = synced.command(env={"PYTHONVERBOSE": "1"})

    packages = set(re.findall(r"(?m)^import '(\w+)", outcome.stderr))
    assert outcome.result["ok"]
    assert "sqlalchemy" in packages
    assert not packages & {"neutron", "neutron_lib", "eventlet", "osprofiler", "pyparsing"}
