"""What an operator is told about drift, in the log and by ``calico-neutron status``."""

from networking_calico.drift.table import Problems, Some
from networking_calico.model.text import printable

_LONGEST_KEY = 500

_PREVIEW = "preview with 'calico-resync --dry-run --format text', and run calico-resync"
_RUN_A_RESYNC = (
    "run calico-resync. Keys are repaired unasked only while a server with [calico] "
    "recovery_resync = always is up, and can write to etcd"
)
_STOP_THE_WRITER = (
    "stop that writer, or make it agree with Neutron. It may be a deployment tool, another driver, "
    "or a Neutron server with other options"
)


def named(some: Some) -> str:
    shown = ", ".join(printable(key[:_LONGEST_KEY]) for key in some.keys)
    others = some.total - len(some.keys)
    return f"{shown} and {others} more" if others else shown


def unrepaired(problems: Problems) -> list[tuple[str, str]]:
    """Each sort of key that stays wrong, with its cure."""
    sorts = (
        (problems.overdue, "keys that differ from Neutron", _RUN_A_RESYNC),
        (
            problems.in_use,
            "endpoints of no Neutron port, kept because Felix reports their VMs up",
            f"find out whose VMs those are. To cut them off, {_PREVIEW}",
        ),
        (
            problems.kept,
            "keys of no Neutron object, kept because there have been so many",
            f"check that no other cloud uses this region. Then {_PREVIEW}",
        ),
    )
    return [(f"{what}: {named(some)}", cure) for some, what, cure in sorts if some.total]


def fight(some: Some) -> tuple[str, str]:
    return f"a fight with another writer, which keeps changing {named(some)}", _STOP_THE_WRITER
