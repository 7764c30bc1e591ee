"""Run as a program: prints the milliseconds that Neutron's own calls take to make ports ACTIVE.

Its arguments are neutron.conf and the ports' IDs. It loads the driver, but none of its workers.
"""

import concurrent.futures
import sys
import time

from neutron import manager
from neutron.common import config
from neutron.db import provisioning_blocks
from neutron_lib import context
from neutron_lib.callbacks import resources
from oslo_config import cfg


def complete(port_id):
    block = (port_id, resources.PORT, provisioning_blocks.L2_AGENT_ENTITY)
    provisioning_blocks.provisioning_complete(context.get_admin_context(), *block)


if __name__ == "__main__":
    config.register_common_config_options()
    config.init(["--config-file", sys.argv[1]])
    config.setup_logging()
    manager.init()
    started = time.perf_counter()
    with concurrent.futures.ThreadPoolExecutor(cfg.CONF.calico.num_port_status_threads) as pool:
        list(pool.map(complete, sys.argv[2:]))
    print((time.perf_counter() - started) * 1000)
