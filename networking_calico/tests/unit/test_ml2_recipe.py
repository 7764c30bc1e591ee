"""The install page's options for plain ML2 are those of the installed release of Neutron."""

import re

from neutron.conf.plugins.ml2 import config as ml2_config
from oslo_config import cfg

from networking_calico.tests.debian import page
from networking_calico.tests.rig.conf import write_conf


def test_the_recipe_overrides_a_distributions_network_type(tmp_path):
    recipe = dict(re.findall(r"\$ml2 ml2 (\w+) (\S+)", page.block_with("core_plugin ml2")))
    path = write_conf(tmp_path / "ml2.ini", {"ml2": {"tenant_network_types": "vxlan"} | recipe})
    conf = cfg.ConfigOpts()
    ml2_config.register_ml2_plugin_opts(conf)

    conf([], default_config_files=[str(path)], default_config_dirs=[])

    [option] = {"project_network_types", "tenant_network_types"} & set(conf.ml2)
    assert conf.ml2[option] == ["local"]
    assert conf.ml2.type_drivers == ["local", "flat"]
    assert conf.ml2.mechanism_drivers == ["calico"]
