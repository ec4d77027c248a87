"""Joining a cluster of workers."""

import contextlib
import faulthandler
import ipaddress
import json
import os
import socket
import time

import tensorflow as tf

from tfrl.core.settings import Positive, checked

Address = tuple[str, int]

_GRACE_SECONDS = 30
_STDERR = 2
_LAST_PORT = 65_535


def multi_worker_strategy(*, timeout: float = 120.0) -> tf.distribute.MultiWorkerMirroredStrategy:
    """A `MultiWorkerMirroredStrategy` for the cluster in `TF_CONFIG` that does not wait for ever.

    Call it before any other TensorFlow operation. TensorFlow's cluster ports listen on every interface, without
    authentication: use a network that you trust.

    Args:
        timeout: The seconds to wait for the other workers to start, and later for each of their answers.

    Raises:
        TimeoutError: If some worker has not made this same call in time.
    """
    timeout = checked("timeout", timeout, Positive)
    addresses, own = _read_config()
    _meet(addresses, own, timeout)
    # In case a worker dies just now. TensorFlow holds the GIL while it waits, so only a watchdog in C can end that.
    faulthandler.dump_traceback_later(timeout + _GRACE_SECONDS, exit=True, file=_STDERR)
    try:
        options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=timeout)
        return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    finally:
        faulthandler.cancel_dump_traceback_later()


def _read_config() -> tuple[list[Address], int]:
    """The addresses of all workers, the chief's first, and this worker's place among them."""
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        cluster = config["cluster"]
        task = config["task"]
        names = [*cluster.get("chief", ()), *cluster.get("worker", ())]
        # As a dict, since a list would take a negative index.
        names_by_index = dict(enumerate(cluster[task["type"]]))
        own = names.index(names_by_index[task["index"]])
        if len(set(names)) < len(names):
            raise ValueError("two workers have one address")
        return [_address(name) for name in names], own
    except (KeyError, IndexError, ValueError, TypeError, AttributeError) as error:
        raise ValueError(
            f"TF_CONFIG is missing or malformed ({error!r}). Set it on each worker to JSON such as "
            '{"cluster": {"worker": ["host1:7000", "host2:7000"]}, "task": {"type": "worker", "index": 0}}.'
        ) from None


def _address(name: str) -> Address:
    host, _, port = name.rpartition(":")
    if ":" in host and not host.startswith("["):
        raise ValueError(f"an IPv6 address needs brackets, as in [{host}]:{port}")
    if not (host and 0 < int(port) <= _LAST_PORT):
        raise ValueError(f"{name} is not a host with a port from 1 to {_LAST_PORT}")
    return host.strip("[]"), int(port)


def _in_words(address: Address) -> str:
    host, port = address
    if ":" in host:
        return f"[{host}]:{port}"
    return f"{host}:{port}"


def _listen(address: Address) -> socket.socket:
    """A server that the other workers reach at this address."""
    host, port = address
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if _is_loopback(host):
        return socket.create_server(address, family=family)
    # What a name stands for on the other machines is not known here, not even whether it is IPv4 or IPv6.
    if socket.has_dualstack_ipv6():
        return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
    return socket.create_server(("", port), family=family)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _meet(addresses: list[Address], own: int, timeout: float) -> None:
    """Waits until all workers are running. They meet at the chief's port, before TensorFlow takes it over."""
    deadline = time.monotonic() + timeout
    if own == 0:
        absent = _receive(addresses, deadline)
    elif _report(addresses[0], own, deadline):
        absent = []
    else:  # Only the chief knows who is missing.
        absent = [each for each in addresses if each != addresses[own]]
    if absent:
        raise TimeoutError(
            f"Not all workers started within {timeout:g} s. Check {', '.join(map(_in_words, absent))}: each "
            "needs its own index in TF_CONFIG, and must be able to reach the others."
        )


def _receive(addresses: list[Address], deadline: float) -> list[Address]:
    """The chief's part. Returns the workers that have not reported."""
    guests = []
    awaited = {_greeting(number): address for number, address in enumerate(addresses) if number}
    with contextlib.ExitStack() as stack:
        with _listen(addresses[0]) as server:
            while awaited and (left := deadline - time.monotonic()) > 0:
                with contextlib.suppress(OSError):
                    server.settimeout(left)
                    guest, _ = server.accept()
                    stack.enter_context(guest)
                    guest.settimeout(min(left, 5))
                    if awaited.pop(guest.recv(64), None):
                        guests.append(guest)
        if not awaited:
            for guest in guests:
                guest.sendall(_greeting(0))
    return list(awaited.values())


def _report(chief: Address, own: int, deadline: float) -> bool:
    """Another worker's part. Returns whether the chief said that all are there."""
    while (left := deadline - time.monotonic()) > 0:
        with contextlib.suppress(OSError), socket.create_connection(chief, timeout=left) as connection:
            connection.sendall(_greeting(own))
            if connection.recv(64) == _greeting(0):
                return True
        time.sleep(0.2)
    return False


def _greeting(number: int) -> bytes:
    return f"tfrl worker {number}\n".encode()
