"""Waiting for a condition, in place of sleeping."""

import time

POLL_SECONDS = 0.05
# A check may be a request to Neutron, so a long wait must not repeat it at full speed.
LONGEST_POLL_SECONDS = 0.5


def eventually(check, timeout=30):
    """Call `check` until it returns something truthy, and return that.

    An AssertionError means "not yet"; any other exception ends the wait at once.
    """
    __tracebackhide__ = True
    started = time.monotonic()
    while True:
        try:
            result = check()
        except AssertionError as error:
            reason = error
        else:
            if result:
                return result
            reason = AssertionError(f"the check returned {result!r}")
        if (waited := time.monotonic() - started) >= timeout:
            raise AssertionError(f"Gave up after {timeout} s: {reason}") from reason
        time.sleep(min(max(POLL_SECONDS, waited / 4), LONGEST_POLL_SECONDS))
