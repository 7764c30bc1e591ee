"""``calico-neutron status`` as a backend of Neutron's /healthcheck."""

import threading
from typing import Any

import cachetools
from oslo_config import cfg
from oslo_middleware.healthcheck import pluginbase

from networking_calico.config.settings import load_settings
from networking_calico.db.database import Database, engine_from
from networking_calico.health import output
from networking_calico.health.checks import examine
from networking_calico.health.facts import DEADLINE_SECONDS
from networking_calico.health.output import Health, Level

# The URL needs no login, so a flood of requests must not become a flood of queries.
_CACHE_SECONDS = 5


class CalicoHealthcheck(pluginbase.HealthcheckBaseExtension):
    """Fails when any check is critical. The reply has only the checks' names, and no details."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._lock = threading.Lock()
        self._latest: cachetools.TTLCache[None, Health] = cachetools.TTLCache(1, _CACHE_SECONDS)

    def healthcheck(self, server_port: int) -> Any:
        with self._lock:
            if (health := self._latest.get(None)) is None:
                health = self._latest[None] = _examine(cfg.CONF)
        return pluginbase.HealthcheckResult(health.level < Level.CRITICAL, output.headline(health))


def _examine(conf: cfg.ConfigOpts) -> Health:
    engine = engine_from(conf, timeout=DEADLINE_SECONDS)
    try:
        # The files are not reviewed: anyone could then make us try a login at Keystone.
        return examine(load_settings(conf), Database(engine))
    finally:
        engine.dispose()
