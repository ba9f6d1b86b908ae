"""A process that has imported torch, and nothing of a user's, from which workers are forked.

multiprocessing's own server would import the caller's script in every worker. This one starts with
torch alone, and each request names what else to import before the fork.

macOS has no server. Apple's frameworks may abort in a fork of a process that has used them, and a
descriptor that is closed while it is being sent may be lost. So each worker starts afresh there.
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
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from ..core.errors import InputError

# Ctrl-C reaches the whole process group, and the command alone is to act on it.
_START = (
    "import json, signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    "sys.path[:] = json.loads(sys.argv[2]); "
    f"import {__name__} as server; getattr(server, sys.argv[1])(*map(int, sys.argv[3:]))"
)
STARTS_AFRESH = sys.platform == "darwin"
_LONGEST_REQUEST = 2**16


def _launched(main: Callable[..., None], descriptors: Sequence[int]) -> subprocess.Popen:
    """A new Python process that calls a function of this module with these descriptors."""
    if not hasattr(os, "fork"):
        raise InputError("workers need a system that can fork: use WSL, or else --debug")
    arguments = [main.__name__, json.dumps(absolute_path()), *map(str, descriptors)]
    # Otherwise the order of a set of names would differ from one command to the next.
    environment = {"PYTHONHASHSEED": "0", **os.environ}
    if STARTS_AFRESH:
        # A worker still forks once, to try a user's model, and torch then asks Metal for a GPU.
        environment.setdefault("OBJC_DISABLE_INITIALIZE_FORK_SAFETY", "YES")
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _START, *arguments],
        stdin=subprocess.DEVNULL,
        pass_fds=descriptors,
        env=environment,
    )


@cache
def _server(owner: int) -> tuple[subprocess.Popen, socket.socket]:
    """The server and its socket. Each `owner` process has its own, which only it can wait for."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = _launched(serve, [theirs.fileno()])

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


def start() -> None:
    """Start the server unless it runs, without waiting for its imports."""
    if not STARTS_AFRESH and _server(os.getpid())[0].poll() is not None:
        _server.cache_clear()
        _server(os.getpid())


def request_worker(descriptors: Sequence[int], modules: Iterable[str]) -> None:
    """Ask for a worker that talks through these descriptors, and finds these modules imported."""
    if STARTS_AFRESH:
        threading.Thread(target=_launched(serve_one, descriptors).wait, daemon=True).start()
        return
    start()
    request = json.dumps([str(Path.cwd()), sorted(modules)])
    socket.send_fds(_server(os.getpid())[1], [request.encode()], descriptors)


def serve_one(channel: int, lifeline: int) -> None:
    """Supervise a single worker, which is forked before torch is imported."""
    from .workers import supervise

    supervise(channel, lifeline, unneeded=[])
    os._exit(0)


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
