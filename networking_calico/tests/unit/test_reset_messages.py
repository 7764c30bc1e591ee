from networking_calico.recovery import messages
from networking_calico.recovery.marker_row import Side, State


def test_felix_is_not_to_be_restarted_on_an_etcd_that_is_still_unrepaired():
    repaired = State(rewound_at=1)
    unrepaired = repaired._replace(unrepaired=Side.ETCD)

    assert "Wait until a resync" in messages.restart_felix(unrepaired)
    assert "Wait" not in messages.restart_felix(repaired)
