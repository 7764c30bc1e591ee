"""The side of `trap` that runs inside Neutron."""

import contextlib
import os
import threading
from pathlib import Path

from neutron_lib.services import base
from oslo_config import cfg

from networking_calico.pending.processor import Processor
from networking_calico.pending.table import PendingTable
from networking_calico.pending.takers import Hooks
from networking_calico.reconciler import reconciler
from networking_calico.reconciler.reconciler import Reconciliation
from networking_calico.tests.functional.driver import trap


class _Caught(BaseException):
    """Passes every handler of the product's by, as a kill would."""


class TrapPlugin(base.ServicePluginBase):
    supported_extension_aliases = ()

    def __init__(self):
        super().__init__()
        self._folder = Path(cfg.CONF.state_path)
        self._thread = threading.local()
        self._wrap(Hooks, "_process", self._in_hook)
        self._wrap(
            PendingTable, "take_due", lambda take, *args: [] if self._point() else take(*args)
        )
        for owner, step, point in (
            (Processor, "write", trap.BEFORE_READ),
            (reconciler, "write_steps", trap.BEFORE_WRITE),
            (Reconciliation, "finish", trap.BEFORE_CHECK),
            (Processor, "settle", trap.BEFORE_ROWS_GO),
        ):
            self._wrap(owner, step, lambda call, *args, point=point: self._at(point, call, *args))

    @classmethod
    def get_plugin_type(cls):
        return "trap"

    def get_plugin_description(self):
        return __doc__

    def _wrap(self, owner, name, wrapper):
        original = getattr(owner, name)
        setattr(owner, name, lambda *args: wrapper(original, *args))

    def _point(self):
        with contextlib.suppress(FileNotFoundError):
            return (self._folder / trap.POINT_FILE).read_text()

    def _in_hook(self, run, *args):
        self._thread.is_hook = True
        with contextlib.suppress(_Caught):
            run(*args)

    def _at(self, point, call, *args):
        if getattr(self._thread, "is_hook", False) and self._point() == point:
            with (self._folder / trap.CAUGHT_FILE).open("a") as caught:
                caught.write(f"{os.getpid()}\n")
            raise _Caught
        return call(*args)
