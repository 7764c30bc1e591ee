from networking_calico.pairing.state import DatabaseState, Side
from networking_calico.pairing.verdicts import restart_felix


def test_felix_is_not_to_be_restarted_on_an_etcd_that_is_still_unrepaired():
    repaired = DatabaseState(rewound_at=1)
    unrepaired = repaired._replace(unrepaired=Side.ETCD)

    assert "Wait until a resync" in restart_felix(unrepaired)
    assert "Wait" not in restart_felix(repaired)
