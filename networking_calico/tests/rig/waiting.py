"""Waiting for a condition, in place of sleeping."""

import time

POLL_SECONDS = 0.05


def eventually(check, timeout=30):
    """Call `check` until it returns something truthy, and return that.

    An AssertionError means "not yet"; any other exception ends the wait at once.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = check()
        except AssertionError as error:
            reason = error
        else:
            if result:
                return result
            reason = AssertionError(f"the check returned {result!r}")
        if time.monotonic() >= deadline:
            raise AssertionError(f"Gave up after {timeout} s: {reason}") from reason
        time.sleep(POLL_SECONDS)
