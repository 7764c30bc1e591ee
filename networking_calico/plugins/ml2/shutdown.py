"""A last call before one of Neutron's processes ends cleanly."""

import atexit
from collections.abc import Callable
from typing import Any

from neutron_lib.callbacks import events, registry, resources


def on_stop(call: Callable[[], None]) -> None:
    """WSGI servers run exit handlers. Neutron's own workers skip them, but are stopped."""

    def worker_started(_resource: str, _event: str, trigger: Any, payload: Any) -> None:
        # The trigger is the worker or, on older releases, one of its methods. Neutron publishes
        # no event for a worker's stop.
        worker = getattr(trigger, "__self__", trigger)
        if isinstance(worker, type) or not hasattr(worker, "stop"):
            return
        stop = worker.stop

        def stop_and_call(*args: Any, **kwargs: Any) -> None:
            stop(*args, **kwargs)
            call()

        worker.stop = stop_and_call

    atexit.register(call)
    registry.subscribe(worker_started, resources.PROCESS, events.AFTER_INIT)
