"""Ctrl-C and SIGTERM."""

import contextlib
import signal
import threading
from collections.abc import Iterator

_GRACE_SECONDS = 3


@contextlib.contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """A signal sets the event, so that no further request is sent to etcd.

    If the work is stuck on a silent server, a second signal or the end of the grace time raises
    ``KeyboardInterrupt`` in the main thread. An ordinary exception could be caught by whatever
    code it lands in, and be taken for a fault of that code.
    """
    stop = threading.Event()

    def handle(_number: int, _frame: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()
        signal.alarm(_GRACE_SECONDS)

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield stop
    finally:
        end_grace_time()
        for number, handler in previous.items():
            signal.signal(number, handler)


def end_grace_time() -> None:
    """Cancel the alarm once the work has stopped, so that it can't interrupt the report."""
    signal.alarm(0)
