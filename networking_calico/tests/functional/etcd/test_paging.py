"""Reading a prefix in pages."""

import itertools

from networking_calico.config.settings import EtcdSettings
from networking_calico.etcd.client import Client
from networking_calico.etcd.store import Store


def test_narrowed_ranges_give_every_key_once_as_of_the_revision(etcd):
    tails = itertools.product(b"\0a\xfe\xff", repeat=4)
    keys = [b"/p/" + bytes(tail) for tail in tails]
    etcd.put_many(dict.fromkeys([b"/p.", *keys, b"/p0"], "value"))
    client = Client(EtcdSettings(tuple(etcd.urls)), gate=None)
    call, ends = client.call, set()
    client.call = lambda method, request: ends.add(request["range_end"]) or call(method, request)

    pages = Store(client).scan("/p/", etcd.revision(), page_size=5)
    found = list(next(pages))
    etcd.wipe()
    found += itertools.chain(*pages)

    assert [key.encode(errors="surrogateescape") for key in found] == keys
    assert len(ends) > 3
