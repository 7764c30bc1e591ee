"""Bad input gets one clear line, shows no password and deletes nothing."""

import codecs

import pytest

from networking_calico.tests.functional.resync.deployment import the_one_line
from networking_calico.tests.rig.command import calico_resync
from networking_calico.util.errors import InputError

SECRET = "hunter2"


@pytest.fixture
def guarded(synced):
    """A cloud whose etcd the test must leave as it is."""
    revision = synced.etcd.revision()
    yield synced
    synced.etcd.start()
    assert synced.etcd.revision() == revision


def refusal(site):
    """The message, whether it comes before the run or from it."""
    try:
        result = site.resync()
    except InputError as error:
        return str(error)
    assert (result["ok"], result["phases"]) == (False, {})
    return result["error"]


def test_a_missing_config_file_is_named(folder):
    outcome = calico_resync("--config-file", folder / "missing.conf")

    assert (outcome.returncode, outcome.stdout) == (2, "")
    assert f"Failed to find some config files: {folder}/missing.conf" in the_one_line(outcome)


def test_a_misspelt_flag_is_refused(guarded):
    outcome = guarded.command("--dry")

    assert outcome.returncode == 2
    assert "unrecognized arguments: --dry" in the_one_line(outcome)


@pytest.mark.parametrize(
    ("section", "option", "value"),
    [
        ("calico", "etcd_timeout", "soon"),
        ("DEFAULT", "debug", "maybe"),
        ("DEFAULT", "use_stderr", "maybe"),
        ("database", "connection", None),
    ],
)
def test_a_bad_option_exits_2_and_is_named(guarded, section, option, value):
    guarded.configure(**{section: {option: value}})

    outcome = guarded.command()

    assert (outcome.returncode, outcome.stdout) == (2, "")
    assert option in the_one_line(outcome)


@pytest.mark.parametrize(
    ("section", "options", "words"),
    [
        ("calico", {"openstack_region": "East"}, "openstack_region"),
        ("calico", {"etcd_username": "u", "etcd_password": f"a${SECRET}"}, "etcd_password"),
        ("calico", {"etcd_ca_cert_file": "/dev/null"}, "etcd_ca_cert_file"),
        ("calico", {"etcd_cert_file": "/dev/null"}, "etcd_cert_file"),
        ("database", {"connection": SECRET}, "not a database URL"),
        ("database", {"connection": "sqlite:////dev/null/neutron"}, "SQLite"),
        ("keystone_authtoken", {"auth_type": "pasword"}, "pasword"),
        ("keystone_authtoken", {"auth_url": None}, "auth_url"),
        ("keystone_authtoken", {"password": f"a${SECRET}"}, "password"),
    ],
)
def test_an_unusable_option_is_named(guarded, section, options, words):
    guarded.configure(**{section: options})

    message = refusal(guarded)

    assert words in message
    assert SECRET not in message


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("mysql+pymysql://neutron:{secret}@{server}/{name}", "Access denied"),
        ("mysql+pymysql://neutron:a@{server}/{secret}@{server}/{name}", "%40"),
        ("mysql+pymysql://neutron:{password}@{server}/", "names no database"),
        ("mysql+pymysql://neutron:{password}@{server}/nova", "Unknown database"),
        ("mysql+pymysql://neutron:{password}@{server}/{name}?colour=blue", "colour"),
        ("mysql+pymysql://neutron:{password}@{server}/{name}?ssl_ca=/dev/null/ca", "connect"),
        ("mysql+pymysql://neutron:{password}@{server}/{name}?read_timeout=soon", "parameters"),
        ("mysequel://neutron:{password}@{server}/{name}", "scheme"),
    ],
)
def test_a_wrong_database_url_is_explained_without_its_password(guarded, mariadb, url, words):
    server, name = f"{mariadb.host}:{mariadb.port}", guarded.database.name
    url = url.format(secret=SECRET, password=mariadb.password, server=server, name=name)
    guarded.configure(database={"connection": url})

    message = refusal(guarded)

    assert words in message
    assert SECRET not in message
    assert mariadb.password not in message


@pytest.mark.parametrize("databases", ["mariadb_databases", "sqlite_databases"])
def test_a_database_without_neutrons_tables_is_no_empty_cloud(guarded, databases, request):
    guarded.configure(database={"connection": request.getfixturevalue(databases).scratch().url})

    outcome = guarded.command()

    assert (outcome.returncode, outcome.result["ok"]) == (1, False)
    assert "has no Neutron tables" in the_one_line(outcome)


def test_an_unreachable_database_is_named_and_debug_shows_no_password(guarded, mariadb):
    mariadb.stop()

    outcome, debugged = guarded.command(), guarded.command("--debug")

    assert outcome.returncode == 1
    assert "can't connect to Neutron's database" in the_one_line(outcome)
    assert mariadb.password not in debugged.stdout + debugged.stderr
    assert "Traceback" not in debugged.stderr


def test_an_unreachable_etcd_is_named_and_check_calls_that_a_failure(guarded):
    guarded.etcd.stop()

    outcome = guarded.command("--check")

    assert outcome.returncode == 1
    assert f"etcd at {guarded.etcd.urls[0]}: Connection refused" in the_one_line(outcome)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"[calico]\netcd_password {SECRET}\n".encode(), "line 2"),
        (f"etcd_password = {SECRET}\n".encode(), "line 1"),
        (b"[calico\n", "line 1"),
        (b"[calico]\n# caf\xe9\n", "save it as UTF-8"),
        (codecs.BOM_UTF8 + b"[calico]\n", "byte order mark"),
        ("[calico]\n".encode("utf-16"), "save it as UTF-8"),
    ],
    ids=["no equals sign", "no section", "open bracket", "latin-1", "BOM", "UTF-16"],
)
def test_a_file_that_cannot_be_parsed_is_named_with_the_cause(guarded, content, cause):
    path = guarded.folder / "more.conf"
    path.write_bytes(content)

    with pytest.raises(InputError, match=cause) as raised:
        guarded.resync("--config-file", str(path))

    assert str(path) in str(raised.value)
    assert SECRET not in str(raised.value)


def test_a_file_that_the_locale_cannot_read_points_at_the_locale(guarded):
    guarded.configure(calico={"elector_name": "café"})

    outcome = guarded.command(env={"LC_ALL": "C", "PYTHONUTF8": "0"})

    assert outcome.returncode == 2
    assert "use a UTF-8 locale" in the_one_line(outcome)
