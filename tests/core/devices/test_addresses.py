"""Workers' addresses. No socket is opened."""

import json
import socket

import pytest

from tfrl.core.devices import cluster


def set_workers(monkeypatch, workers, index=0):
    config = {"cluster": {"worker": workers}, "task": {"type": "worker", "index": index}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))


def test_addresses_of_both_families_are_read(monkeypatch):
    set_workers(monkeypatch, ["[::1]:7000", "127.0.0.1:7001", "localhost:7002"], index=2)
    assert cluster._read_config() == ([("::1", 7000), ("127.0.0.1", 7001), ("localhost", 7002)], 2)


@pytest.mark.parametrize(
    ("workers", "index", "cause"),
    [
        (["::1:7000"], 0, "needs brackets"),
        (["127.0.0.1:70000"], 0, "port from 1"),
        (["127.0.0.1:7000", "127.0.0.1:7000"], 1, "one address"),
        (["127.0.0.1:7000", "127.0.0.1:7001"], -1, "malformed"),
    ],
)
def test_a_cluster_that_cannot_meet_is_refused(monkeypatch, workers, index, cause):
    set_workers(monkeypatch, workers, index)
    with pytest.raises(ValueError, match=cause):
        cluster._read_config()


@pytest.mark.parametrize(
    ("host", "bound", "options"),
    [
        ("127.0.0.1", "127.0.0.1", {"family": socket.AF_INET}),
        ("0:0:0:0:0:0:0:1", "0:0:0:0:0:0:0:1", {"family": socket.AF_INET6}),
        ("2001:db8::1", "", {"family": socket.AF_INET6, "dualstack_ipv6": True}),
        ("chief.example", "", {"family": socket.AF_INET6, "dualstack_ipv6": True}),
    ],
)
def test_the_chief_listens_where_the_others_will_call(monkeypatch, host, bound, options):
    monkeypatch.setattr(socket, "has_dualstack_ipv6", lambda: True)
    monkeypatch.setattr(socket, "create_server", lambda address, **given: (address, given))
    assert cluster._listen((host, 7000)) == ((bound, 7000), options)
