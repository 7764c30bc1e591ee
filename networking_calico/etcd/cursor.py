"""Which range to ask for next, when a prefix is read in pages.

For each page etcd walks its index to the end of the range, whatever the limit. Always asking for
"the rest" would take minutes for a million keys. Nearer ends spare most of that walk if the keys
are spread over many hosts, and about half if they are on one. It still grows faster than the keys.
"""

from typing import NamedTuple

_NARROW_RANGE_ABOVE_PAGES = 8


class Cursor(NamedTuple):
    """Ask from ``start`` to the first of ``ends``. The ranges adjoin, so no key is passed over."""

    start: bytes
    ends: tuple[bytes, ...]  # in order; the last is that of the whole prefix

    @classmethod
    def over(cls, prefix: bytes) -> "Cursor":
        return cls(prefix, (end_of(prefix),))

    def after_range(self) -> "Cursor | None":
        """None when the whole prefix has been read."""
        return Cursor(self.ends[0], self.ends[1:]) if len(self.ends) > 1 else None

    def after_page(self, first: bytes, last: bytes, pages_in_range: float) -> "Cursor":
        """For a page that did not reach the range's end, given its first and last keys."""
        # What a page's keys have in common is likely to be the start of some more pages' keys.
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
