"""A fresh process for one job. Whatever the job does to it, the command and other jobs go on.

A supervisor stands between the two: it reports how the worker ended, and kills it once the command
lets go of the lifeline, as it does by dying.
"""

import faulthandler
import io
import os
import pickle
import pkgutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import psutil

from ..core.errors import CaptureFailed, InputError
from ..core.host import become_worker, in_callers_process
from ..study.executors.preloading import OPTIMISERS, pickled, worth_preloading
from . import fork_server

# The modules whose jobs make an optimiser.
_TRAINING = ("checks", "study.execution", "study.remeasuring")
# What workers have imported, which the server is to hold for later ones.
_imported: set[str] = set()


class WorkerDied(Exception):
    """The message says how, as in "its worker was killed by signal 9 (Killed)"."""


class Job:
    """A function of opbench's, with its arguments. By name, so that the command needs no torch."""

    def __init__(self, function: str, *arguments: Any, **options: Any) -> None:
        self.function, self.arguments, self.options = function, arguments, options

    def __call__(self, **options: Any) -> Any:
        function = pkgutil.resolve_name(f"opbench.{self.function}")
        return function(*self.arguments, **self.options, **options)

    @property
    def modules(self) -> set[str]:
        module = self.function.partition(":")[0]
        return {f"opbench.{module}", *[OPTIMISERS] * (module in _TRAINING)}


@dataclass(frozen=True)
class Surroundings:
    """What a worker takes from the command at the time, and not from the older server."""

    directory: Path
    path: list[str]
    environment: dict[str, str]
    threads: int | None

    @classmethod
    def here(cls, threads: int | None = None) -> "Surroundings":
        torch = sys.modules.get("torch")
        threads = threads or (torch.get_num_threads() if torch else None)
        return cls(Path.cwd(), fork_server.absolute_path(), dict(os.environ), threads)

    def adopt(self) -> None:
        os.chdir(self.directory)
        sys.path[:] = self.path
        os.environ.clear()
        os.environ.update(self.environment)
        if self.threads:
            sys.modules["torch"].set_num_threads(self.threads)


class Worker:
    """Inside a worker it is forked from that one, which must not have run any model yet.

    A job whose capture of a CUDA graph fails starts again in another process, and captures nothing.
    """

    def __init__(
        self,
        job: Callable[..., Any],
        *,
        threads: int | None = None,
        on_progress: Callable[[Any], None] | None = None,
    ) -> None:
        self._job, self._threads, self._on_progress = job, threads, on_progress
        self._start(job)

    def _start(self, job: Callable[..., Any]) -> None:
        self.done = False
        self._outcome: tuple[str, Any] | None = None
        self._supervisor: int | None = None
        message, modules = b"", set[str]()
        if in_callers_process():
            surroundings = Surroundings.here(self._threads)
            message, modules = pickled((surroundings, job, bool(self._on_progress)))
            modules |= _imported | (job.modules if isinstance(job, Job) else set())
        (self._channel, channel), (self._lifeline, lifeline) = Pipe(), Pipe()
        with channel, lifeline:
            if message:
                fork_server.request_worker([channel.fileno(), lifeline.fileno()], modules)
            else:
                ends = channel.fileno(), lifeline.fileno()
                self._supervisor = fork_server.forked(
                    partial(supervise, *ends, job=job, unneeded=self.connections)
                )
        with suppress(OSError):  # The lifeline will tell.
            self._channel.send_bytes(message)

    @property
    def connections(self) -> list[Connection]:
        return [each for each in (self._channel, self._lifeline) if not each.closed]

    def receive(self) -> None:
        """Pass on what it has printed, and notice its end."""
        ended = self._lifeline.poll()
        while not self._channel.closed and self._channel.poll():
            try:
                kind, content = self._channel.recv()
            except (EOFError, OSError):
                self._channel.close()
                break
            if kind in ("stdout", "stderr"):
                print(content, end="", file=getattr(sys, kind), flush=True)
            elif kind == "progress" and self._on_progress:
                self._on_progress(content)
            elif kind == "imported":
                _imported.update(content)
            else:
                self._outcome = kind, content
        if ended:
            self._outcome = self._outcome or ("raise", WorkerDied(_ending(self._status())))
            self.stop()
            if isinstance(failure := self._outcome[1], CaptureFailed):
                again = "training.engine.cuda_graphs:without_capture"
                self._start(Job(again, self._job, str(failure)))

    def _status(self) -> int | None:
        try:
            return self._lifeline.recv()
        except (EOFError, OSError):
            return None

    def stop(self) -> None:
        """Returns once the process is gone, and its locks and memory with it."""
        if not self._lifeline.closed:
            with suppress(OSError):
                self._lifeline.send(None)
                # A server that is still importing has no worker to wait for.
                self._lifeline.poll(2)
        self._channel.close()
        self._lifeline.close()
        if self._supervisor and not self.done:
            os.waitpid(self._supervisor, 0)
        self.done = True

    def result(self) -> Any:
        """Waits for it. Raises what the job raised, or `WorkerDied`."""
        try:
            while not self.done:
                wait(self.connections)
                self.receive()
        finally:
            self.stop()
        assert self._outcome
        kind, content = self._outcome
        if kind == "raise":
            raise content
        return content


def _ending(status: int | None) -> str:
    if status is None:
        return "its worker was lost"
    return (
        f"its worker was killed by signal {-status} ({signal.strsignal(-status)})"
        if status < 0
        else f"its worker ended with status {status}"
    )


def isolated(job: Callable[[], Any]) -> Any:
    """From inside a job: the result of another, whose traces do not reach this one's process."""
    return job() if in_callers_process() else Worker(job).result()


def supervise(
    channel: int, lifeline: int, *, unneeded: Sequence[Any], job: Callable[..., Any] | None = None
) -> None:
    """`unneeded` are the parent's ends. While this held them, nobody would see them closed."""
    for end in unneeded:
        end.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # A scheduler warns every process of a job with this one, and one answer is enough.
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    command = Connection(lifeline)
    worker = psutil.Process(fork_server.forked(lambda: _work(Connection(channel), job)))
    os.close(channel)

    def kill_when_let_go() -> None:
        command.poll(None)
        with suppress(psutil.Error):
            for process in [*worker.children(recursive=True), worker]:
                with suppress(psutil.Error):
                    process.kill()

    threading.Thread(target=kill_when_let_go, daemon=True).start()
    command.send(os.waitstatus_to_exitcode(os.waitpid(worker.pid, 0)[1]))


def _work(channel: Connection, job: Callable[..., Any] | None) -> None:
    become_worker()
    # A crash in compiled code then shows where the model was.
    faulthandler.enable(2, all_threads=False)
    lock = threading.Lock()

    def send(kind: str, content: Any) -> None:
        with lock:
            channel.send((kind, content))

    # Through the command, since a notebook or a progress bar may stand in for its streams.
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(
            _Forwarded(partial(send, name), number), "utf-8", "replace", line_buffering=True
        )
        for number, name in enumerate(("stdout", "stderr"), start=1)
    )
    sys.breakpointhook = _no_debugger
    try:
        message = channel.recv_bytes()
        if job is None:
            surroundings, job, reports = pickle.loads(message)
            surroundings.adopt()
            job = partial(job, on_progress=partial(send, "progress")) if reports else job
        outcome = "return", job()
    except (InputError, OSError, KeyboardInterrupt, WorkerDied, CaptureFailed) as error:
        outcome = "raise", error
    except BaseException:
        outcome = "raise", RuntimeError(f"a worker raised:\n{traceback.format_exc()}")
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    send("imported", worth_preloading())
    send(*outcome)


def _no_debugger(*arguments: Any, **options: Any) -> None:
    raise RuntimeError("it reached breakpoint(), which needs --debug")


class _Forwarded(io.BufferedIOBase):
    name = "<opbench worker>"

    def __init__(self, send: Callable[[str], None], descriptor: int) -> None:
        self._send, self._descriptor = send, descriptor

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def write(self, content: Any) -> int:
        self._send(bytes(content).decode(errors="replace"))
        return len(content)
