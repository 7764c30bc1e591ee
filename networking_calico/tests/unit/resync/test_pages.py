from networking_calico.resync.pages import PAGE_SIZE, Work
from networking_calico.resync.scope import TARGET_KIND_OF, TargetKind, ids_in, scope_of
from networking_calico.tests.unit.samples import KEYSPACE

PORTS = [f"p{number:05}" for number in range(2 * PAGE_SIZE)]


def pages_of(scope, policy_bytes=None):
    ids = {phase: ids_in(scope, kind) for phase, kind in TARGET_KIND_OF.items()}
    return list(Work(ids, ids_in(scope, TargetKind.KEY)).pages(KEYSPACE, policy_bytes or {}))


def keys(*texts):
    return scope_of(TargetKind.KEY, texts)


def test_every_target_is_in_one_page_and_a_port_shares_it_with_its_keys():
    old_keys = {port: KEYSPACE.port_keys(port, "vm", "old-host") for port in PORTS}
    scope = scope_of(TargetKind.PORT, PORTS) | keys(*set().union(*old_keys.values()))

    pages = pages_of(scope)

    assert [len(ids_in(page, TargetKind.PORT)) for page in pages] == [PAGE_SIZE, PAGE_SIZE]
    for page in pages:
        own = (old_keys[port] for port in ids_in(page, TargetKind.PORT))
        assert ids_in(page, TargetKind.KEY) == set().union(*own)


def test_a_policy_is_written_before_every_port_and_deleted_after():
    group, stale_policy = scope_of(TargetKind.GROUP, ["new"]), keys(KEYSPACE.policy("gone").key)

    first, _, last = pages_of(scope_of(TargetKind.PORT, PORTS) | group | stale_policy)

    assert (group <= first, stale_policy <= last) == (True, True)


def test_large_policies_make_short_pages():
    groups = [f"g{number}" for number in range(10)]

    pages = pages_of(scope_of(TargetKind.GROUP, groups), dict.fromkeys(groups, 1_500_000))

    assert list(map(len, pages)) == [4, 4, 2]
