"""Locks work on a file system without flock."""

import errno
import fcntl
import os
import threading
from pathlib import Path

import pytest

from opbench.core import io as locks

pytestmark = pytest.mark.usefixtures("project")


def test_a_file_system_that_answers_524_gets_a_lease(monkeypatch):
    def unsupported(*_):
        raise OSError(524, "Unknown error 524")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with locks.locked(Path("study.lock")):
        assert Path("study.lock.lease").exists()


def test_without_flock_a_live_lock_is_waited_for_and_a_dead_hosts_is_taken(monkeypatch, capsys):
    def missing(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", missing)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.5)
    path, order = Path("study.lock").resolve(), []

    def second():
        with locks.locked(path):
            order.append("second")

    with locks.locked(path):
        (lease,) = Path().glob("*.lease")
        marker = lease.read_text()
        (waiting := threading.Thread(target=second)).start()
        waiting.join(timeout=3.5)
        order.append("first")
    waiting.join()
    assert order == ["first", "second"]
    assert f"holds {path}" in capsys.readouterr().out

    assert os.uname().nodename in marker
    lease.write_text(marker.replace(os.uname().nodename, "a-node-that-died"))
    second()
    assert len(order) == 3
