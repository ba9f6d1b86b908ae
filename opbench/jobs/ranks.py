"""Runs a training job as several ranks: forks this node's, and ends them all once any has ended.

They are forked when the samples have been read, so a node holds those once.
"""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import wait

import psutil
import torch

from ..core.errors import FAULTS, Failure, failure_of, traceback_of
from ..data.dataset import Pairs
from ..processes.job import send_progress
from ..processes.workers import Worker, WorkerDied
from ..training.devices import set_up
from ..training.engine.split_step import SplitStep
from ..training.engine.splitting import Obstacle
from ..training.fit import batches_of
from ..training.ranks import LOOPBACK, Ranks, loopback_listener
from ..training.timing.crowding import fellow_ranks
from .build import builder_of, device_for
from .calls import Train
from .inspect import traits_of

# Waits for the other ranks. A process that has called it can fork no more.
Meet = Callable[[], Ranks]

_OBSTACLES: dict[Obstacle, str] = {
    "interaction": "its samples affect one another, and not only through batch norm",
    "extra_loss": "its extra_loss is not seen to be a sum or a mean over the samples",
    "state": "each part of a batch changes its model or its loss for the next",
    "generator": "it draws from a random generator of its own",
    "hook": "it has a hook on a weight's gradient",
    "random_layers": "chance decides which of its batch norm layers run",
    "unknown": "it could not be shown that its batches may be split",
}


def unsplit_text(subject: object, obstacle: Obstacle) -> str:
    """The warning that a run which was given several ranks uses only the first."""
    return (
        f"{subject} trains on one rank, because {_OBSTACLES[obstacle]}. Splitting its batches "
        "could change its result."
    )


def run_ranks(job: Train, training: Pairs, lead: Callable[[Meet], None] | None) -> Failure | None:
    """Run this node's ranks, of which rank 0 calls `lead`. Returns how one failed, if any did."""
    node, each = job.node, len(job.devices)
    listens = node.host == LOOPBACK and not node.number
    listener = loopback_listener(node.port) if listens else None
    port = listener.getsockname()[1] if listener else node.port
    threads, parent = max(1, torch.get_num_threads() // each), psutil.Process()

    def met(rank: int) -> Ranks:
        ranks = Ranks(rank, job.ranks, node.host, port, listener)
        # By now all have been forked. Their work is no other program's, and spoils no time.
        fellow_ranks[:] = set(parent.children(recursive=True)) - {psutil.Process()}
        return ranks

    def work(rank: int, device: torch.device) -> Failure | None:
        torch.set_num_threads(threads)
        meet = partial(met, rank)
        return lead(meet) if lead and not rank else _follow(job, training, device, meet)

    with ExitStack() as stack:
        workers = {}
        for rank, name in enumerate(job.devices, start=node.number * each):
            life = partial(work, rank, torch.device(name))
            workers[rank] = Worker(life, on_progress=send_progress)
            stack.callback(workers[rank].stop)
        while not (ended := [rank for rank, worker in workers.items() if worker.done]):
            wait([end for worker in workers.values() for end in worker.connections])
            for worker in workers.values():
                worker.receive()
        try:
            return workers[ended[0]].result()
        except WorkerDied as death:
            print(f"{job}, rank {ended[0]}: {death}", file=sys.stderr)
            return death.failure


def _follow(job: Train, training: Pairs, device: torch.device, meet: Meet) -> Failure:
    """The life of a rank that does not lead. It writes nothing, and ends with the leader."""
    try:
        traits, _ = traits_of(job.run, training.first, device, probed=False)
        set_up(device, tuned=job.engine == "tuned")
        ranks = meet()
        with builder_of(job.run) as builder:
            model = builder.model()
            samples = builder.training_samples(training, device_for(model, device))
            step = builder.first_step(model, samples, job.engine, traits, ranks)
            if isinstance(step, SplitStep):
                step.follow(job.run.seed, partial(batches_of, step, job.run.seed))
        while True:
            ranks.order(0)
    except FAULTS as error:
        print(traceback_of(job, error), end="", file=sys.stderr)
        return failure_of(error)
