"""The driver and the command read neutron.conf and its companions as Neutron does."""

import socket

import pytest
from oslo_config import cfg

from networking_calico.commands import configuration
from networking_calico.commands.resync import parse
from networking_calico.config.settings import read_again, read_option
from networking_calico.tests.rig.conf import write_conf

LAYERS = ("default.conf", "default.d/a.conf", "given.conf", "one.d/a.conf", "two.d/a.conf")


def from_the_command(*args):
    return configuration.load_conf(parse(list(args)).sources)


def from_inside_neutron(*args):
    neutrons = cfg.ConfigOpts()
    neutrons(list(args), default_config_files=[], default_config_dirs=[])
    return read_again(neutrons)


def value_of(conf, name):
    conf.register_opt(cfg.StrOpt(name), "section")
    return read_option(conf, "section", name)


@pytest.mark.parametrize(
    "args",
    [
        [],
        ["--config-file=given.conf"],
        ["--config-dir=one.d", "--config-dir=two.d"],
        ["--config-file=given.conf", "--config-dir=two.d", "--config-dir=one.d"],
        ["--config-dir=one.d", "--config-file=given.conf"],
        ["--config-dir", "two.d", "--config-file", "given.conf", "--config-dir", "one.d"],
        ["--config-file=default.conf", "--config-d", "one.d"],
    ],
)
def test_the_drivers_copy_has_neutrons_layers_in_neutrons_order(tmp_path, monkeypatch, args):
    monkeypatch.chdir(tmp_path)
    for layer in LAYERS:
        write_conf(layer, {"section": {"layer": layer}})
    neutrons = cfg.ConfigOpts()
    neutrons(args, default_config_files=["default.conf"], default_config_dirs=["default.d"])

    copy = read_again(neutrons)

    for conf in (neutrons, copy):
        conf.register_opt(cfg.MultiStrOpt("layer"), "section")
    assert copy.section.layer == neutrons.section.layer
    assert len(copy.section.layer) > 1


@pytest.mark.parametrize("load", [from_the_command, from_inside_neutron])
def test_a_value_may_name_neutrons_host_and_state_path(tmp_path, load):
    sections = {"DEFAULT": {"state_path": "/state"}, "section": {"file": "$state_path/$host"}}

    conf = load(f"--config-file={write_conf(tmp_path / 'neutron.conf', sections)}")

    assert value_of(conf, "file") == f"/state/{socket.gethostname()}"


def test_a_given_folder_overrides_the_commands_default_file(tmp_path, monkeypatch):
    default = write_conf(tmp_path / "neutron.conf", {"section": {"layer": "default", "own": "yes"}})
    write_conf(tmp_path / "given.d/a.conf", {"section": {"layer": "drop-in"}})
    monkeypatch.setattr(configuration, "DEFAULT_CONFIG_FILE", str(default))

    conf = from_the_command(f"--config-dir={tmp_path / 'given.d'}")

    assert value_of(conf, "layer") == "drop-in"
    assert value_of(conf, "own") == "yes"
