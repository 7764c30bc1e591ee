import pytest

from networking_calico.config.settings import EtcdSettings
from networking_calico.etcd.client import Client


@pytest.fixture
def connect():
    def client(etcd, **settings):
        return Client(EtcdSettings(urls=tuple(etcd.urls), **settings), gate=None)

    return client
