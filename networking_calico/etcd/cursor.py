"""Which range to ask for next, when a prefix is read in pages.

For each page, etcd walks its index to the end of the range, whatever the limit. Always asking for
"the rest" would take minutes for a million keys, so the cursor narrows the range. That saves most
of the walk if the keys are on many hosts, and half if on one. The cost is still more than linear.
"""

from typing import NamedTuple

_NARROW_RANGE_ABOVE_PAGES = 8


class Cursor(NamedTuple):
    """The next range is from ``start`` to ``ends[0]``. Ranges adjoin, so no key is skipped."""

    start: bytes
    ends: tuple[bytes, ...]  # in order; the last is that of the whole prefix

    @classmethod
    def over(cls, prefix: bytes) -> "Cursor":
        return cls(prefix, (end_of(prefix),))

    def after_range(self) -> "Cursor | None":
        """Move on to the next range. None when the whole prefix has been read."""
        return Cursor(self.ends[0], self.ends[1:]) if len(self.ends) > 1 else None

    def after_page(self, first: bytes, last: bytes, pages_in_range: float) -> "Cursor":
        """Move past a page that stopped short of the range's end, given its first and last key."""
        # End the range with this page's common prefix, which the next few pages probably share.
        shared = first
        while not last.startswith(shared):
            shared = shared[:-1]
        nearer = end_of(shared)
        narrows = pages_in_range > _NARROW_RANGE_ABOVE_PAGES and nearer < self.ends[0]
        return Cursor(last + b"\0", (nearer, *self.ends) if narrows else self.ends)


def end_of(prefix: bytes) -> bytes:
    """The first key after all those with this prefix."""
    *same, last = prefix.rstrip(b"\xff")
    return bytes([*same, last + 1])
