"""What the process from which commands are forked imports."""

import gc
import importlib

from networking_calico.commands.console import keep_unused_libraries_out

keep_unused_libraries_out()
for name in (
    "networking_calico.commands.neutron_run",
    "networking_calico.commands.resync_run",
    f"{__package__}.command",
    "pymysql",
):
    importlib.import_module(name)
gc.freeze()
