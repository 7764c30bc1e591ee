"""What an operator should know about a Neutron object."""

import enum
from typing import NamedTuple


class Code(enum.Enum):
    """The kind of notice. Code branches on this, never on the text of the reason."""

    WARNING = enum.auto()
    SHARED_CAUSE = enum.auto()  # one warning stands for many ports
    UNKNOWN_OBJECT = enum.auto()  # neither side knows what an operator has named
    BUG = enum.auto()  # the reason is a traceback, and the object keeps its keys
    UNSETTLED = enum.auto()  # a key was still changing after the last round


class Notice(NamedTuple):
    object_type: str
    id: str
    reason: str
    code: Code = Code.WARNING
    others: int = 0  # how many more ports share the cause

    @property
    def full_reason(self) -> str:
        return f"{self.reason} (and {self.others} more ports)" if self.others else self.reason

    def __str__(self) -> str:
        return f"{self.object_type.replace('_', ' ')} {self.id}: {self.full_reason}"
