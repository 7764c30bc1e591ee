"""``calico-resync`` and ``calico-neutron``, with the set-up that they share."""

import sys


def keep_eventlet_out() -> None:
    """Block the import of eventlet. Older oslo libraries load it if they can, which is slow."""
    sys.modules.setdefault("eventlet", None)  # type: ignore[arg-type]
