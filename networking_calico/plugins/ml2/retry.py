"""The loop that keeps a background job alive."""

from collections.abc import Callable

from oslo_log import log

from networking_calico.errors import Error, UnavailableError
from networking_calico.model.text import printable

LOG = log.getLogger(__name__)

_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_OUTAGE_PAUSE_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 60


def repeat(
    name: str, step: Callable[[], object], interval: float, wait: Callable[[float], bool]
) -> None:
    """Call ``step`` until ``wait`` returns true. After a failure, log it and back off.

    An outage may end at any moment, so it is tried again soon. Any other fault waits for an
    operator, and each try may be costly, so the pause grows to a minute.
    """
    pause, back_off = 0.0, _FIRST_PAUSE_SECONDS
    last_complaint = None
    while not wait(pause):
        try:
            step()
        except Exception as error:
            complaint = str(error) if isinstance(error, Error) else repr(error)
            if complaint != last_complaint:
                if not isinstance(error, Error):
                    LOG.exception("Calico's %s met a bug", name)
                LOG.warning("Calico's %s will try again: %s", name, printable(complaint))
            is_outage = isinstance(error, UnavailableError)
            pause = min(
                back_off, _LONGEST_OUTAGE_PAUSE_SECONDS if is_outage else _LONGEST_PAUSE_SECONDS
            )
            back_off, last_complaint = 2 * pause, complaint
        else:
            if last_complaint is not None:
                LOG.info("Calico's %s works again", name)
            pause, back_off, last_complaint = interval, _FIRST_PAUSE_SECONDS, None
