"""``calico-resync`` and ``calico-neutron``, with the set-up that they share."""

import sys


def keep_eventlet_out() -> None:
    """Older oslo libraries import it wherever it is installed, which is slow and of no use."""
    sys.modules.setdefault("eventlet", None)  # type: ignore[arg-type]
