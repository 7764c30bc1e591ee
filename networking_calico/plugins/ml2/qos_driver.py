"""Tells Neutron's QoS plugin what Calico can enforce."""

from neutron_lib import constants
from neutron_lib.api.definitions import portbindings
from neutron_lib.db import constants as db_constants
from neutron_lib.services.qos import base
from neutron_lib.services.qos import constants as qos


class QosDriver(base.DriverBase):
    """Registers itself when the QoS plugin loads."""

    def __init__(self) -> None:
        any_amount = {"type:range": [0, db_constants.DB_INTEGER_MAX_VALUE]}
        any_direction = {"type:values": constants.VALID_DIRECTIONS}
        super().__init__(
            name="calico",
            vif_types=[portbindings.VIF_TYPE_TAP],
            vnic_types=[portbindings.VNIC_NORMAL],
            supported_rules={
                qos.RULE_TYPE_BANDWIDTH_LIMIT: {
                    qos.MAX_KBPS: any_amount,
                    qos.MAX_BURST: any_amount,
                    qos.DIRECTION: any_direction,
                },
                qos.RULE_TYPE_PACKET_RATE_LIMIT: {
                    qos.MAX_KPPS: any_amount,
                    qos.MAX_BURST_KPPS: {"type:range": [0, 0]},
                    qos.DIRECTION: any_direction,
                },
            },
            requires_rpc_notifications=False,
        )
