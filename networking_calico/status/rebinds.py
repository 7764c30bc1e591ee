"""Take the pending rows that ask for a port's status to be checked after a rebind."""

import threading

from networking_calico import background
from networking_calico.errors import Error, UnavailableError
from networking_calico.model.targets import Target
from networking_calico.pending.processor import Processor
from networking_calico.pending.rows import Row
from networking_calico.pending.table import Share
from networking_calico.status.neutron_api import NeutronApi
from networking_calico.status.port_statuses import PortStatuses

# Few enough to be done before their lease runs out.
_ROWS_PER_BATCH = 20
_SECONDS_TO_REACH_NOVA = 2


class RebindTaker:
    """Has a thread of its own, because a status write blocks while the message bus is down."""

    def __init__(
        self,
        processor: Processor,
        statuses: PortStatuses,
        neutron: NeutronApi,
        stopping: threading.Event,
    ) -> None:
        self._processor = processor
        self._statuses = statuses
        self._seconds_until_sent = neutron.send_events_interval + _SECONDS_TO_REACH_NOVA
        self._stopping = stopping

    def step(self) -> None:
        """Work until nothing is due. Raises at an outage, which would stop the next batch too."""
        table = self._processor.table
        while not self._stopping.is_set() and (
            rows := table.take_due(Share.STATUS, _ROWS_PER_BATCH)
        ):
            errors: dict[Target, Error] = {}
            with_event, outage = [], None
            for target in dict.fromkeys(row.target for row in rows):
                own = [row for row in rows if row.target == target]
                try:
                    if outage:
                        raise outage
                    if self._statuses.check(target.id, is_repeat=any(row.attempts for row in own)):
                        with_event += own
                except Exception as fault:  # noqa: BLE001 - Neutron's errors have no common base
                    errors[target] = self._processor.as_error(fault, own)
                    outage = fault if isinstance(fault, UnavailableError) else None
            if with_event:
                background.start(self._finish_once_sent, with_event)
            others = [row for row in rows if row not in with_event]
            self._processor.settle(others, {target: str(error) for target, error in errors.items()})
            if outage:
                raise outage

    def _finish_once_sent(self, rows: list[Row]) -> None:
        """Keep the rows until Neutron has sent its queued events, so a crash causes a resend."""
        if not self._stopping.wait(self._seconds_until_sent):
            self._processor.settle(rows, {})
