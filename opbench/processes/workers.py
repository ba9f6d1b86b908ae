"""A fresh process for one job. Whatever the job does to it, the command and other jobs go on.

A supervisor process stands between the two. It reports how the worker ended, and kills the worker
when the command closes its end of their connection, the lifeline, as it does by dying.
"""

import faulthandler
import io
import os
import pickle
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
from typing import Any, Generic, TypeVar

import psutil

from ..core.errors import CaptureFailed, Failed, Failure, InputError
from ..core.host import become_worker, cpu_quota, in_callers_process
from . import fork_server
from . import job as job_state
from .job import Job, progress_to

Result = TypeVar("Result")


class WorkerDied(Exception):
    """A worker ended without an outcome. The message says how."""

    @property
    def failure(self) -> Failure:
        return Failure(kind="died", message=str(self))


@dataclass(frozen=True)
class _Surroundings:
    """The command's state when it starts a worker. The server's own may be out of date."""

    directory: Path
    path: list[str]
    environment: dict[str, str]
    threads: int | None

    @classmethod
    def here(cls, threads: int | None = None) -> "_Surroundings":
        torch = sys.modules.get("torch")
        threads = threads or (torch.get_num_threads() if torch else None)
        return cls(Path.cwd(), fork_server.absolute_path(), dict(os.environ), threads)

    def adopt(self) -> None:
        os.chdir(self.directory)
        sys.path[:] = self.path
        os.environ.clear()
        os.environ.update(self.environment)
        use_threads(self.threads)


def use_threads(threads: int | None) -> None:
    """Give torch so many threads, or its usual number, but no more than a container allows."""
    import torch

    # torch counts the host's cores, of which a container may be allowed the time of a few.
    wanted, quota = threads or torch.get_num_threads(), cpu_quota()
    if threads or 0 < quota < wanted:
        torch.set_num_threads(min(wanted, quota or wanted))


class Worker(Generic[Result]):
    """A job in a process of its own.

    Inside another worker, the process is forked from that one, which must not have run a model.
    A job whose capture of a CUDA graph fails starts again in another process, and captures nothing.
    """

    def __init__(
        self,
        job: Callable[[], Result],
        *,
        threads: int | None = None,
        on_progress: Callable[[Any], None] | None = None,
    ) -> None:
        self._job, self._threads, self._on_progress = job, threads, on_progress
        self._start(None)

    def _start(self, failed_capture: str | None) -> None:
        self.done = False
        self._outcome: tuple[str, Any] | None = None
        self._supervisor: int | None = None
        job, forks_here = self._job, not in_callers_process()
        # A fork of this process has the job already, so the job need not be picklable.
        sent = None if forks_here else (_Surroundings.here(self._threads), job)
        message = pickle.dumps((sent, bool(self._on_progress), failed_capture))
        (self._channel, channel), (self._lifeline, lifeline) = Pipe(), Pipe()
        with channel, lifeline:
            ends = channel.fileno(), lifeline.fileno()
            if forks_here:
                self._supervisor = fork_server.forked(
                    partial(supervise, *ends, job=job, unneeded=self.connections)
                )
            else:
                fork_server.request_worker(ends, job.modules if isinstance(job, Job) else ())
        with suppress(OSError):  # If the worker has died already, the lifeline says so.
            self._channel.send_bytes(message)

    @property
    def connections(self) -> list[Connection]:
        return [end for end in (self._channel, self._lifeline) if not end.closed]

    def receive(self) -> None:
        """Pass on what the worker has printed or reported, and notice its end. Does not wait."""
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
            else:
                self._outcome = kind, content
        if ended:
            self._outcome = self._outcome or ("raise", WorkerDied(_ending(self._status())))
            self.stop()
            if isinstance(failure := self._outcome[1], CaptureFailed):
                self._start(str(failure))

    def _status(self) -> int | None:
        try:
            return self._lifeline.recv()
        except (EOFError, OSError):
            return None

    def stop(self) -> None:
        """End the worker, and wait until its locks and memory are gone."""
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

    def result(self) -> Result:
        """Wait for the job's result. Raises what the job raised, or `WorkerDied`."""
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


def isolated(job: Callable[[], Result]) -> Result:
    """Call a function in a fork of this worker, so that nothing it does can change this one."""
    return job() if in_callers_process() else Worker(job).result()


def supervise(
    channel: int, lifeline: int, *, unneeded: Sequence[Any], job: Callable[..., Any] | None = None
) -> None:
    """The supervisor's life: fork the worker, wait for its end, and report that on the lifeline."""
    # While this process held the parent's ends too, nobody would see them closed.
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


def _work(channel: Connection, job: Callable[[], Any] | None) -> None:
    """The worker's life: receive the job, call it, and send back its outcome."""
    become_worker()
    # A crash in compiled code then shows where the model was.
    faulthandler.enable(2, all_threads=False)
    lock = threading.Lock()

    def send(kind: str, content: Any) -> None:
        with lock:
            channel.send((kind, content))

    # Output goes through the command, whose streams a notebook or a progress bar may have taken.
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(
            _Forwarded(partial(send, name), number), "utf-8", "replace", line_buffering=True
        )
        for number, name in enumerate(("stdout", "stderr"), start=1)
    )
    sys.breakpointhook = _no_debugger
    try:
        sent, reports, job_state.failed_capture = pickle.loads(channel.recv_bytes())
        if sent:
            surroundings, job = sent
            surroundings.adopt()
        assert job
        with progress_to(partial(send, "progress") if reports else None):
            outcome = "return", job()
    except (InputError, OSError, KeyboardInterrupt, WorkerDied, CaptureFailed, Failed) as error:
        outcome = "raise", error
    except BaseException:
        outcome = "raise", RuntimeError(f"a worker raised:\n{traceback.format_exc()}")
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    send(*outcome)


def _no_debugger(*arguments: Any, **options: Any) -> None:
    raise RuntimeError("it reached breakpoint(), which needs --debug")


class _Forwarded(io.BufferedIOBase):
    """A stream that sends what is written to it to the command."""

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
