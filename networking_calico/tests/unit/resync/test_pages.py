from networking_calico.mirror import TYPES
from networking_calico.mirror.groups import GROUP
from networking_calico.mirror.ports import PORT
from networking_calico.model.plan import KEY, ids_in, scope_of
from networking_calico.reconciler.scope import PAGE_SIZE, Work
from networking_calico.tests.unit.samples import KEYSPACE

PORTS = [f"p{number:05}" for number in range(2 * PAGE_SIZE)]


def pages_of(scope, sizes=None):
    ids = {each: ids_in(scope, each.target_kind) for each in TYPES}
    return list(Work(ids, ids_in(scope, KEY)).pages(KEYSPACE, sizes or {}))


def keys(*texts):
    return scope_of(KEY, texts)


def test_every_target_is_in_one_page_and_a_port_shares_it_with_its_keys():
    old_keys = {port: KEYSPACE.port_keys(port, "vm", "old-host") for port in PORTS}
    scope = scope_of(PORT, PORTS) | keys(*set().union(*old_keys.values()))

    pages = pages_of(scope)

    assert [len(ids_in(page, PORT)) for page in pages] == [PAGE_SIZE, PAGE_SIZE]
    for page in pages:
        own = (old_keys[port] for port in ids_in(page, PORT))
        assert ids_in(page, KEY) == set().union(*own)


def test_a_policy_is_written_before_every_port_and_deleted_after():
    group, stale_policy = scope_of(GROUP, ["new"]), keys(KEYSPACE.policy("gone").key)

    first, _, last = pages_of(scope_of(PORT, PORTS) | group | stale_policy)

    assert (group <= first, stale_policy <= last) == (True, True)


def test_large_policies_make_short_pages():
    groups = [f"g{number}" for number in range(10)]

    pages = pages_of(scope_of(GROUP, groups), dict.fromkeys(scope_of(GROUP, groups), 1_500_000))

    assert list(map(len, pages)) == [4, 4, 2]
