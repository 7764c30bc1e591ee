"""With no flags, the commands read the files that Neutron's services read."""

import pytest
from oslo_config import cfg

from networking_calico.commands import configuration
from networking_calico.commands.console import ConfigSources
from networking_calico.config import files
from networking_calico.health.config import review_files
from networking_calico.health.output import Level
from networking_calico.tests.rig.conf import write_conf
from networking_calico.util.errors import InputError

MAIN = "etc/neutron/neutron.conf"
ML2 = "etc/neutron/plugins/ml2/ml2_conf.ini"
SERVER_DROP_IN = "etc/neutron/server.conf.d/a.conf"
DEFAULT_DROP_IN = "etc/neutron/neutron.conf.d/a.conf"
DEBIAN = ["usr/share/neutron-common/plugin_guess_func", "etc/init.d/neutron-periodic-workers"]
UBUNTU = ["etc/init.d/neutron-server"]
RDO = [
    "usr/share/neutron/neutron-dist.conf",
    "usr/share/neutron/server/a.conf",
    MAIN,
    "etc/neutron/plugin.ini",
    "etc/neutron/conf.d/common/a.conf",
    "etc/neutron/conf.d/neutron-server/a.conf",
]


def load(root):
    return configuration.load_conf(ConfigSources("test", files.read_by_the_services(root), []))


def problems(root):
    return review_files(load(root)).problems


@pytest.fixture
def debian(tmp_path):
    """Debian's files, just after core_plugin was changed."""
    for name in (*DEBIAN, SERVER_DROP_IN):
        write_conf(tmp_path / name, {})
    write_conf(tmp_path / MAIN, {"DEFAULT": {"core_plugin": "calico"}})
    write_conf(tmp_path / ML2, {"ml2": {"extension_drivers": "port_security, dns,qos"}})
    return tmp_path


@pytest.mark.parametrize(
    ("core_plugin", "others", "read"),
    [
        ("ml2", [*DEBIAN, DEFAULT_DROP_IN], [MAIN, SERVER_DROP_IN, ML2]),
        ("neutron.plugins.ml2.plugin.Ml2Plugin", DEBIAN, [MAIN, SERVER_DROP_IN, ML2]),
        ("calico", [*DEBIAN, DEFAULT_DROP_IN, ML2], [MAIN, SERVER_DROP_IN]),
        ("calico", [*DEBIAN, ML2], [DEFAULT_DROP_IN, MAIN]),
        ("calico", UBUNTU, [DEFAULT_DROP_IN, MAIN, ML2]),
        ("calico", UBUNTU, [MAIN, SERVER_DROP_IN, ML2]),
        ("calico", [ML2, DEFAULT_DROP_IN], RDO),
        ("calico", [], [MAIN, ML2, DEFAULT_DROP_IN]),
        ("calico", [], [MAIN]),
    ],
)
def test_each_layout_is_read_in_its_services_order(tmp_path, core_plugin, others, read):
    for name in (*others, *read):
        sections = {"DEFAULT": {"core_plugin": core_plugin}, "section": {"layer": name}}
        write_conf(tmp_path / name, sections)

    conf = load(tmp_path)

    conf.register_opt(cfg.MultiStrOpt("layer"), "section")
    assert conf.section.layer == read


def test_a_missing_neutron_conf_is_an_error(tmp_path):
    write_conf(tmp_path / SERVER_DROP_IN, {})

    with pytest.raises(InputError, match=f"Failed to find some config files: .*/{MAIN}"):
        load(tmp_path)


def test_a_folder_that_cant_be_listed_is_an_error(tmp_path):
    write_conf(tmp_path / MAIN, {})
    (tmp_path / SERVER_DROP_IN).parent.touch()

    with pytest.raises(InputError, match=r"can't read .*/server\.conf\.d: Not a directory"):
        load(tmp_path)


@pytest.mark.parametrize("name", [MAIN, SERVER_DROP_IN, ML2])
def test_a_file_that_doesnt_parse_is_named_without_its_secret(debian, name):
    (debian / name).write_text("[calico]\netcd_password hunter2\n")

    with pytest.raises(InputError, match=f"can't parse .*/{name}, line 2") as raised:
        load(debian)

    assert "hunter2" not in str(raised.value)


def test_the_extension_drivers_outlive_the_change_of_core_plugin(debian):
    assert load(debian).ml2.extension_drivers == ["port_security", "dns", "qos"]
    assert problems(debian) == []


def test_drivers_that_are_set_win_and_what_is_lost_is_named(debian):
    write_conf(debian / SERVER_DROP_IN, {"ml2": {"extension_drivers": "port_security"}})

    [problem] = problems(debian)

    assert load(debian).ml2.extension_drivers == ["port_security"]
    assert problem.level == Level.WARNING
    assert "no effect: the extension driver dns. " in problem.text


def test_a_calico_option_that_is_left_behind_is_named_until_the_file_is_linked(debian):
    write_conf(debian / ML2, {"calico": {"etcd_host": "elsewhere"}})

    [problem] = problems(debian)
    assert "no effect: [calico] etcd_host. " in problem.text

    (debian / SERVER_DROP_IN).with_name("ml2.conf").symlink_to(debian / ML2)
    assert problems(debian) == []


def test_an_option_on_which_debians_services_would_disagree_is_named(debian):
    write_conf(debian / MAIN, {"calico": {"etcd_host": "old", "etcd_port": 2379}})
    write_conf(debian / SERVER_DROP_IN, {"calico": {"etcd_host": "new", "etcd_port": 2379}})

    [problem] = problems(debian)

    assert problem.level == Level.WARNING
    assert problem.text.startswith("[calico] etcd_host differs between")


def test_a_left_out_file_that_nothing_is_taken_from_may_be_broken(debian):
    write_conf(debian / SERVER_DROP_IN, {"ml2": {"extension_drivers": "port_security"}})
    (debian / ML2).write_text("nonsense\n")

    [problem] = problems(debian)

    assert problem.level == Level.WARNING
    assert f"can't parse {debian / ML2}" in problem.text


@pytest.mark.parametrize("name", ["CALICO", "calico.", "calico  # checked"])
def test_a_core_plugin_that_neutron_cant_load_is_critical(debian, name):
    write_conf(debian / MAIN, {"DEFAULT": {"core_plugin": name}})

    [problem] = problems(debian)

    assert problem.level == Level.CRITICAL
    assert f"core_plugin is {name!r}, which Neutron can't load" in problem.text
