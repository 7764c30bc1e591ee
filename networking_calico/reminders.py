"""Rate-limit log messages about a condition that persists."""

import threading

import cachetools

_MOST_CONDITIONS = 1000


class Reminders:
    """Safe to share between threads."""

    def __init__(self, seconds: float = 600) -> None:
        self._lock = threading.Lock()
        self._said: cachetools.TTLCache[object, bool] = cachetools.TTLCache(
            _MOST_CONDITIONS, seconds
        )

    def is_due(self, *condition: object) -> bool:
        """True at most once in ``seconds`` for each condition."""
        with self._lock:
            is_due = condition not in self._said
            self._said.setdefault(condition, True)
        return is_due
