"""A process that has imported torch, and nothing of a user's, from which workers are forked.

multiprocessing's own server would import the caller's script in every worker. This one starts with
torch alone, and each request names what else to import before the fork.
"""

import atexit
import gc
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from ..core.errors import InputError

# Ctrl-C reaches the whole process group, and the command alone is to act on it.
_START = (
    "import json, signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    "sys.path[:] = json.loads(sys.argv[2]); "
    f"import {__name__} as server; server.serve(int(sys.argv[1]))"
)
_LONGEST_REQUEST = 2**16


@cache
def _server(owner: int) -> tuple[subprocess.Popen, socket.socket]:
    """The server and its socket. Each `owner` process has its own, which only it can wait for."""
    if not hasattr(os, "fork"):
        raise InputError("workers need a system that can fork: use WSL, or else --debug")
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, str(theirs.fileno()), json.dumps(absolute_path())],
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            # Otherwise the order of a set of names would differ from one command to the next.
            env={"PYTHONHASHSEED": "0", **os.environ},
        )

    @atexit.register
    def stop() -> None:
        # The server ends when its socket closes, but not while it is still importing.
        if os.getpid() == owner:
            process.kill()
            process.wait()
            ours.close()

    return process, ours


def absolute_path() -> list[str]:
    """`sys.path` in a form that holds in any current folder."""
    return [os.path.abspath(entry) for entry in sys.path]  # noqa: PTH100 (links stay as they are)


def start() -> socket.socket:
    """Start the server unless it runs, and return its socket without waiting for its imports."""
    if _server(os.getpid())[0].poll() is not None:
        _server.cache_clear()
    return _server(os.getpid())[1]


def request_worker(descriptors: Sequence[int], modules: Iterable[str]) -> None:
    """Ask for a worker that talks through these descriptors, and finds these modules imported."""
    request = json.dumps([str(Path.cwd()), sorted(modules)])
    socket.send_fds(start(), [request.encode()], descriptors)


def serve(descriptor: int) -> None:
    """The server's main loop: fork a supervised worker for each request."""
    _preload(["torch", f"{__package__}.workers"])
    from .workers import supervise

    # Their supervisors report how workers end, so nothing waits for those.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    with socket.socket(fileno=descriptor) as requests:
        while (request := socket.recv_fds(requests, _LONGEST_REQUEST, 2))[1]:
            (directory, modules), descriptors = json.loads(request[0]), request[1]
            # Some imports ask for the current folder, and the one it started in may be gone.
            with suppress(OSError):
                os.chdir(directory)
            _preload(modules)
            forked(partial(supervise, descriptors[0], descriptors[1], unneeded=[requests]))
            for end in descriptors:
                os.close(end)
    os._exit(0)


def forked(action: Callable[[], object]) -> int:
    """Run an action in a child process, which then exits. Returns the child's number."""
    if child := os.fork():
        return child
    status = 1
    try:
        action()
        status = 0
    finally:
        os._exit(status)


def _preload(modules: Iterable[str]) -> None:
    """Import modules, and run nothing: a fork cannot use its parent's thread pools or GPU."""
    for name in modules:
        with suppress(Exception):  # The job that needs the module will say what is wrong.
            importlib.import_module(name)
    # Otherwise each worker's garbage collector would touch, and so copy, every page.
    gc.freeze()
