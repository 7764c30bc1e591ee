"""The one back-off, and the loop that keeps a background job alive."""

import threading
from collections.abc import Callable

from oslo_log import log

from networking_calico.errors import Error, UnavailableError
from networking_calico.model.text import printable

LOG = log.getLogger(__name__)

_FIRST_PAUSE_SECONDS = 0.5
# The back-off's cap during an outage is low, because the outage may end at any moment.
_LONGEST_OUTAGE_PAUSE_SECONDS = 5
# Any other error needs an operator, and each try may be costly, so its cap is higher.
_LONGEST_PAUSE_SECONDS = 60
_MOST_DOUBLINGS = 10


def back_off(failures: int, longest: float = _LONGEST_OUTAGE_PAUSE_SECONDS) -> float:
    """The seconds to wait after that many failures in a row."""
    return min(_FIRST_PAUSE_SECONDS * 2.0 ** min(failures - 1, _MOST_DOUBLINGS), longest)


def promptly(wait: Callable[[float], bool]) -> Callable[[float], bool]:
    """A ``wait`` for a job that must go on soon after any fault is cured, even an operator's."""
    return lambda pause: wait(min(pause, _LONGEST_OUTAGE_PAUSE_SECONDS))


def repeat(
    name: str, step: Callable[[], object], interval: float, wait: Callable[[float], bool]
) -> None:
    """Call ``step`` until ``wait`` returns true. After a failure, log it and back off."""
    pause, failures, last_complaint = 0.0, 0, None
    while not wait(pause):
        try:
            step()
        except Exception as error:
            complaint = str(error) if isinstance(error, Error) else repr(error)
            if complaint != last_complaint:
                if not isinstance(error, Error):
                    LOG.exception("Calico's %s met a bug", name)
                LOG.warning("Calico's %s will try again: %s", name, printable(complaint))
            failures, last_complaint = failures + 1, complaint
            if isinstance(error, UnavailableError):
                pause = back_off(failures)
            else:
                pause = back_off(failures, _LONGEST_PAUSE_SECONDS)
        else:
            if failures:
                LOG.info("Calico's %s works again", name)
            pause, failures, last_complaint = interval, 0, None


def until_done(name: str, step: Callable[[], object], wait: Callable[[float], bool]) -> None:
    """Like ``repeat``, but it ends as soon as ``step`` has succeeded."""
    done = threading.Event()

    def step_and_end() -> None:
        step()
        done.set()

    repeat(name, step_and_end, 0, lambda pause: done.is_set() or wait(pause))
