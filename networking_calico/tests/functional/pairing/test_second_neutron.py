"""Two running Neutrons on one etcd: production, and one on a copy of its database."""

import contextlib
import re

from networking_calico.tests.functional.driver.cloud import LONG_LIVED_AGENTS, Cloud
from networking_calico.tests.functional.pairing.conftest import check
from networking_calico.tests.rig.conf import merge_sections
from networking_calico.tests.rig.keys import ELECTION_KEY, MARKER_KEY
from networking_calico.tests.rig.neutron import Neutron
from networking_calico.tests.rig.waiting import eventually


def test_the_copy_never_writes_or_leads_even_while_production_is_down(
    folder, database, spare_database, etcd, capsys
):
    with contextlib.ExitStack() as stack:

        def start(name, own_database):
            own = {"calico": {"elector_name": name, "startup_resync": "always"}}
            sections = merge_sections(LONG_LIVED_AGENTS, own)
            neutron = Neutron(folder / name, own_database, etcd, overrides=sections, api_workers=1)
            return Cloud(stack.enter_context(neutron), etcd, own_database)

        def row(cloud):
            return cloud.database.execute("SELECT * FROM calico_markers")[0]

        production = start("production", database)
        production.bring_up_hosts()
        network, group = production.network(), production.api.create("security_group", name="web")
        rule = production.api.create(
            "security_group_rule", security_group_id=group["id"], direction="ingress"
        )
        spare_database.replace_rows(production.backup())
        newer = production.vm_port(network)
        dumped_at = spare_database.execute("SELECT serial FROM calico_markers")[0]["serial"]
        eventually(lambda: row(production)["serial"] > dumped_at + 1)

        copy = start("staging", spare_database)
        # It may first say only that production leads, which it would not remember.
        known_as_copy = r"writes nothing: another Neutron, on production:\d+, has been at work"
        eventually(lambda: re.search(known_as_copy, copy.neutron.log()), 60)
        copys_group = copy.api.create("security_group", name="staging")
        pair = check("pair", copy.neutron.conf_path, capsys)
        assert pair["status"] == "critical"
        assert "on production" in pair["summary"]
        assert "no worker" not in check("pending", copy.neutron.conf_path, capsys)["summary"]

        etcd.stop()
        production.api.delete("security_group_rule", rule["id"])
        production.neutron.stop()
        etcd.start()
        marker = etcd.raw(MARKER_KEY)
        eventually(lambda: etcd.raw(ELECTION_KEY) is None, 60)  # Production's lease runs out.
        seen_at = row(copy)["worker_seen_at"]
        eventually(lambda: row(copy)["worker_seen_at"] > seen_at + 10, 90)
        assert etcd.raw(MARKER_KEY) == marker
        assert etcd.raw(ELECTION_KEY) is None

        production.neutron.start()
        eventually(lambda: production.policy(group)["spec"]["ingress"] == [], 60)
        eventually(lambda: (etcd.raw(ELECTION_KEY) or b"").startswith(b"production"), 60)
        assert production.endpoints(newer)
        assert copy.policy(copys_group) is None
        assert copy.pending()
        assert "is now the leader" not in copy.neutron.log()
        assert row(production)["resets"] == 0
        assert "older" not in production.neutron.log()
