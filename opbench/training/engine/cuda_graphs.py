"""The whole training step, captured once as a CUDA graph and replayed."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ...core.errors import CaptureFailed, summary_of
from ...core.host import in_callers_process
from ...core.recipe import Recipe
from ...core.record import Fallback
from ...data.batches import Batch, Samples, is_resident, sample_count, take
from ...objectives.objective import Objective
from ...processes import job
from ..model import Model
from ..randomness import random_state
from ..state.snapshot import Snapshot, preserved
from .step import Step

Action = Callable[[], None]


def _chain(error: BaseException | None) -> list[BaseException]:
    """An exception and those during whose handling it was raised, the earliest first."""
    return [*_chain(error.__context__), error] if error else []


@contextmanager
def _on_side_stream(device: torch.device) -> Iterator[None]:
    """Work on a new stream, as a capture needs. Trial steps must too, as autograd remembers it."""
    if device.type != "cuda":
        yield
        return
    torch.cuda.synchronize(device)
    try:
        with torch.cuda.stream(torch.cuda.Stream(device)):
            yield
    finally:
        torch.cuda.synchronize(device)


def capture_cuda_graph(action: Action) -> Action:
    """Capture `action`, and return the function that replays it. Only the warm-up runs it."""
    # The warm-up creates cuFFT plans, cached constants and Adam's state.
    for _ in range(3):
        action()
    # A capture that fails half way can leave the device unusable, so look for trouble first.
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
    try:
        action()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            action()
    except Exception as error:
        # Ending a broken capture raises too, and says only that something went wrong before.
        raise CaptureFailed(f"its capture failed: {summary_of(_chain(error)[0])}") from error
    return graph.replay


class GraphStep(Step):
    """Replays a graph for each batch size, or runs eagerly and says why in `fallback`."""

    def __init__(
        self,
        model: Model,
        objective: Objective,
        samples: Samples,
        recipe: Recipe,
        capture: Callable[[Action], Action] = capture_cuda_graph,
    ) -> None:
        super().__init__(model, objective, samples, recipe, "tuned", replayed=True)
        self._capture = capture
        # A graph reads fixed addresses, so streamed samples are copied into this one batch.
        self._stage: Batch | None = None
        if not is_resident(samples):
            self.resident = self._stage = take(samples, slice(recipe.batch_size))
        # For each batch size: the buffer of sample numbers that the graph reads, and its replay.
        self._graphs: dict[int, tuple[Tensor, Action]] = {}
        # Undoing a warm-up drops the caches that it filled, whose memory the graphs still read.
        self._caches: list[Snapshot] = []

    def prepare(self) -> None:
        if job.failed_capture:
            self._fall_back(job.failed_capture)
            return
        everything = torch.arange(sample_count(self.samples), device=self.device)
        # A short last batch has its own graph, since padding would change the loss.
        sizes = sorted({len(batch) for batch in everything.split(self.recipe.batch_size)})
        try:
            with _on_side_stream(self.device):
                for size in sizes:
                    self._add_graph([everything.roll(shift * size)[:size] for shift in range(4)])
        except (RuntimeError, CaptureFailed) as error:
            # On torch 2.11 a failed capture leaves the generator and the allocator broken, so that
            # undoing the trial step may have raised another exception.
            failure = next((link for link in _chain(error) if type(link) is CaptureFailed), None)
            if failure and not in_callers_process():
                raise CaptureFailed(*failure.args) from error
            self._fall_back(str(failure or summary_of(error)))
        else:
            self.engine = "graph"

    def release(self) -> None:
        self._graphs.clear()
        self._caches.clear()
        self.optimiser.clear_gradients()

    def replayable(self, batch: Tensor) -> None:
        batch = self._staged(batch)
        if len(batch) in self._graphs:
            buffer, replay = self._graphs[len(batch)]
            buffer.copy_(batch)
            replay()
        else:
            super().replayable(batch)

    def _fall_back(self, message: str) -> None:
        self.release()
        self.engine, self.fallback = "eager", Fallback(kind="capture", message=message)

    def _staged(self, batch: Tensor) -> Tensor:
        """Copy a streamed batch to the device, and return its samples' numbers in `resident`."""
        if self._stage is None:
            return batch
        for name, values in take(self.samples, batch).items():
            self._stage[name][: len(batch)] = values
        return torch.arange(len(batch), device=self.device)

    def _add_graph(self, batches: list[Tensor]) -> None:
        """Capture a step on the first batch, and check replays against eager steps on the rest."""
        buffer, trial = self._staged(batches[0]), batches[1:]
        expected = self._outcome(trial)
        with self._undone():
            before = random_state()
            replay = self._capture(lambda: Step.replayable(self, buffer))
            after = random_state()
            self._caches.append(warm := Snapshot(self.model))
            Step.replayable(self, buffer)
            counts = warm.changed_in_python()
        on_host = ["numpy", "python"] + (["torch"] if self.device.type == "cuda" else [])
        if any(before[name] != after[name] for name in on_host):
            raise RuntimeError("its step draws random numbers on the host")
        self._graphs[len(buffer)] = buffer, replay
        found = self._outcome(trial)
        # Adam magnifies rounding in gradients near zero, so updates get more room than losses.
        for wanted, got, tolerance in zip(expected, found, (1e-3, 5e-2), strict=True):
            if not (wanted - got).norm() <= tolerance * wanted.norm():
                raise RuntimeError("its replayed step differs from its eager step")
        if counts:
            raise RuntimeError("its step changes values in Python, which a replay would not")

    def _outcome(self, batches: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The losses of a few steps at a falling rate, and the change in weights and buffers."""

        def state() -> Tensor:
            tensors = (*self.model.parameters(), *self.model.buffers())
            return torch.cat([tensor.detach().flatten() for tensor in tensors])

        losses = []
        with self._undone():
            start = state()
            for index, batch in enumerate(batches):
                cycled = self.recipe.schedule == "one-cycle"
                self.optimiser.set_rate(0.5**index, 0.9 - 0.3 * index if cycled else None)
                self.loss_total.zero_()
                self.replayable(batch)
                losses.append(self.loss_total.clone())
            end = state()
            # An attention mask holds infinities, whose difference is not a number.
            return torch.stack(losses), torch.where(end == start, 0, end - start)

    @contextmanager
    def _undone(self) -> Iterator[None]:
        """Undo the trial steps taken inside. It restores in place, since graphs hold addresses."""
        moments = {name: value.clone() for name, value in self.tensors().items()}
        total = self.loss_total.clone()
        try:
            with preserved(self.model):
                yield
        finally:
            self.loss_total.copy_(total)
            for name, value in self.tensors().items():
                value.copy_(moments.get(name, torch.zeros_like(value)))
