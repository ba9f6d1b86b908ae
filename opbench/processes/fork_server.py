"""A process that has imported torch and the harness, and nothing of a user's, to fork workers from.

multiprocessing's own server would import the caller's script in every worker. This one starts with
torch alone, and each request names what else to import first, so a plan waits for what it uses.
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
def _server(owner: int) -> tuple[subprocess.Popen, socket.socket, set[str]]:
    """With the modules that it has been told of.

    One for each process that asks, since a fork of it could not wait for this one.
    """
    if not hasattr(os, "fork"):
        raise InputError("workers need a system that can fork: use WSL, or else --debug")
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, str(theirs.fileno()), json.dumps(absolute_path())],
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            # Or the order of a set of names would differ from one command to the next.
            env={"PYTHONHASHSEED": "0", **os.environ},
        )

    @atexit.register
    def stop() -> None:
        """It would notice by itself, but not while it is still importing."""
        if os.getpid() == owner:
            process.kill()
            process.wait()
            ours.close()

    return process, ours, set()


def absolute_path() -> list[str]:
    return [os.path.abspath(each) for each in sys.path]  # noqa: PTH100 (links stay as they are)


def start() -> socket.socket:
    """Returns at once, so that the caller can get on while the server imports."""
    if _server(os.getpid())[0].poll() is not None:
        _server.cache_clear()
    return _server(os.getpid())[1]


def request_worker(descriptors: Sequence[int], modules: set[str]) -> None:
    requests, told = start(), _server(os.getpid())[2]
    # Only the new ones, since a long request could arrive in pieces.
    request = json.dumps([str(Path.cwd()), sorted(modules - told)])
    socket.send_fds(requests, [request.encode()], descriptors)
    told.update(modules)


def serve(descriptor: int) -> None:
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
            for each in descriptors:
                os.close(each)
    os._exit(0)


def forked(action: Callable[[], object]) -> int:
    """Run it in a child that never returns to the caller's code, and give the child's number."""
    if child := os.fork():
        return child
    status = 1
    try:
        action()
        status = 0
    finally:
        os._exit(status)


def _preload(modules: Iterable[str]) -> None:
    """Imports alone. A fork cannot use thread pools or a GPU that its parent has started."""
    if not (missing := [name for name in modules if name not in sys.modules]):
        return
    # Importing makes many objects and little garbage.
    gc.disable()
    # neuraloperator spends half its import on wandb, if it finds it, for a trainer of its own.
    sys.modules["wandb"] = None  # type: ignore[assignment]
    for name in missing:
        with suppress(Exception):  # The run that needs it will say why.
            importlib.import_module(name)
    del sys.modules["wandb"]
    from ..plugins.sources import users_modules

    users_modules()
    # Or each worker's collector would touch, and so copy, every page.
    gc.freeze()
    gc.enable()
