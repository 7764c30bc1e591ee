"""Expected faults. Each message names its cause, holds no secret and needs no traceback."""


class Error(Exception):
    """A failure that is not a bug in this package, such as an outage or a bad option."""


class InputError(Error):
    """An option or an argument is wrong."""


class UnavailableError(Error):
    """A server can't be reached or can't serve now. Trying later may work."""


class StoppedError(Error):
    """The work was asked to stop."""

    # Not set in __init__, because unpickling would pass the message back to it.
    def __str__(self) -> str:
        return "interrupted before the work was finished; run it again"
