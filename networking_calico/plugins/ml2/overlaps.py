"""``[calico] refuse_overlapping_subnets``."""

import ipaddress
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from neutron_lib import exceptions
from oslo_log import log

from networking_calico.sources import schema

LOG = log.getLogger(__name__)


class OverlappingSubnetError(exceptions.Conflict):
    # The other subnet may be another tenant's, so only the log names it.
    message = (
        "%(cidr)s overlaps a subnet of another network. This cloud routes all networks in one "
        "address space, so choose another range."
    )


def refuse_if_overlapping(session: "sa.orm.Session", subnet: Mapping[str, Any]) -> None:
    """The lock makes the second of two requests at once wait, and see the first one's subnet."""
    subnets = schema.subnets.c
    others = sa.select(subnets.id, subnets.cidr).where(subnets.network_id != subnet["network_id"])
    new = ipaddress.ip_network(subnet["cidr"], strict=False)
    # A subnet that waits for prefix delegation has the placeholder ::/64.
    if new.version == 6 and new.network_address.is_unspecified:
        return
    for other_id, cidr in session.execute(others.with_for_update()):
        if new.overlaps(ipaddress.ip_network(cidr, strict=False)):
            LOG.info("Refusing a subnet %s, which overlaps subnet %s (%s)", new, other_id, cidr)
            raise OverlappingSubnetError(cidr=subnet["cidr"])  # type: ignore[no-untyped-call]
