"""Finds a run's fastest step plan on the CPU by timing candidates, if the run is long enough.

Times vary, so the choice is stored. A run that is resumed or repeated on this machine follows the
stored plan, and therefore rounds as it did before.
"""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from statistics import median

import torch
from torch import Tensor, nn

from ...core.errors import FAULTS
from ...core.host import in_callers_process
from ...core.io import can_store_choices, store_choice, stored_choice
from ...core.record import StepPlan
from ...data.batches import index_device, is_unequal, sample_count
from ..devices import device_name
from ..state.snapshot import Snapshot, preserved
from ..timing.timer import own_seconds
from ..traits import Traits
from .counter import OperationCounter
from .step import Step
from .step_plan import agree, compiled, has_exact_onednn, ignore_compiler_errors, sizes_to_try

# The steps that a run needs for oneDNN to be tried, and for all candidates. Trials take a tenth.
FEWEST_STEPS, FEWEST_STEPS_FOR_ALL = 80, 250
# A step that allocates fewer bytes spends its time in Python, which no plan speeds up.
FEWEST_BYTES = 8 * 2**20
# Two plans are compared in one round for every so many steps of the run, within these limits.
STEPS_FOR_A_ROUND, ROUNDS = 200, range(2, 8)
# Once a comparison has taken this long, the fewest rounds will do.
ENOUGH_SECONDS = 3.0
# In a hurry, one round will do once it has taken this long. A longer step is timed only once.
HURRIED_SECONDS = 0.2
# A bias before batch norm has a gradient of rounding errors alone, which grow with the grid.
NOISE = 3e-5
# How many times as fast a candidate must be to replace a plainer plan.
MARGIN = 1.03
# The time to compile, at the least and for each operator call, and the share of a run it may take.
COMPILE_SECONDS, COMPILE_SECONDS_A_CALL, COMPILE_SHARE = 15.0, 0.03, 0.04


def choose_step_plan(
    step: Step, traits: Traits, steps: int, run_key: str | None, *, hurried: bool = False
) -> None:
    """Set `step.step_plan` for a run of so many steps, and leave the model as it was.

    Without a `run_key`, the choice is neither looked up nor stored. Call this before a checkpoint
    is loaded, so that a stored plan is checked on the weights that it was chosen on. A `hurried`
    search, for a timing pass, has the same candidates and times each of them less often.
    """
    if step.engine != "tuned" or step.device.type != "cpu" or not traits.restorable:
        return
    name = ["step plan", run_key, device_name(step.device), torch.__version__]
    if steps < FEWEST_STEPS or (run_key and not can_store_choices()):
        return
    search = _Search(step, steps, hurried)
    counted_size = None if step.accumulates else traits.micro_batch
    with search.undone():
        stored = stored_choice(name) if run_key else None
        if not stored and search.counted.allocated_bytes >= FEWEST_BYTES:
            stored = search.fastest(counted_size).model_dump()
            stored = store_choice(name, stored) if run_key else stored
        plan = StepPlan(**stored) if stored else search.usual
        if (counted_size or step.batch_size) >= step.batch_size:
            # The plan may be from a release that could not tell that this batch must stay whole.
            plan = plan.replaced(micro_batch=None)
        # A stored plan may no longer work, as when the compiler has been removed.
        step.step_plan = plan if search.is_valid(plan) else search.usual
    if step.step_plan.compiled:
        ignore_compiler_errors()


class _Search:
    """Checks and times step plans by trial steps, which leave the weights as they are."""

    def __init__(self, step: Step, steps: int, hurried: bool = False) -> None:
        self.step, self.steps, self.usual = step, steps, step.step_plan
        self._hurried = hurried
        self.size = step.batch_size
        self.counted = OperationCounter()
        self._valid = {self.usual: True}
        # The time of one step under the plan that won last.
        self._seconds = 0.0
        self._counts_in_python = False

    @contextmanager
    def undone(self) -> Iterator[None]:
        """Warm the model up and count a step's work. At the end, undo every trial step."""
        total = self.step.loss_total.clone()
        try:
            with preserved(self.step.model), warnings.catch_warnings(action="ignore"):
                self.step.model.train()
                # A first pass may fill a cache.
                self._timed(self.usual)
                warm = Snapshot(self.step.model)
                with self.counted:
                    self._timed(self.usual)
                self._counts_in_python = warm.changed_in_python()
                yield
        finally:
            self.step.loss_total.copy_(total)
            self.step.optimiser.clear_gradients()

    def fastest(self, counted_size: int | None) -> StepPlan:
        best = self._faster(self.usual, self.usual.replaced(onednn=True))
        if self.steps >= FEWEST_STEPS_FOR_ALL and not is_unequal(self.step.samples):
            for way in self._ways_to_convolve():
                best = self._faster(best, best.replaced(convolutions=way))
            for sizes in sizes_to_try(counted_size or self.size, self.size):
                for size in sizes:
                    candidate = best.replaced(micro_batch=size if size < self.size else None)
                    best = self._faster(best, candidate)
                    if best != candidate:
                        break
            if self._repays_compiling(best):
                best = self._faster(best, best.replaced(convolutions=None, compiled=True))
        return best

    def _ways_to_convolve(self) -> Iterator[str]:
        kinds = nn.Conv1d, nn.Conv2d, nn.Conv3d
        layers = self.step.model.modules()
        sizes = [layer.kernel_size for layer in layers if isinstance(layer, kinds)]
        if any(math.prod(size) == 1 for size in sizes):
            yield "products"
        if any(len(size) > 1 for size in sizes):
            yield "channels_last"

    def _repays_compiling(self, best: StepPlan) -> bool:
        model = self.step.model
        if (
            model.declared("fast_form")
            or model.declared("forward_subset")
            or model.declared("training_loss")
            or self._counts_in_python
        ):
            return False
        at_once = self.usual.micro_batch or self.step.recipe.samples_at_once
        calls = self.counted.calls / math.ceil(self.size / at_once)
        seconds = self._seconds or self._timed(best)
        return (
            COMPILE_SECONDS + COMPILE_SECONDS_A_CALL * calls <= COMPILE_SHARE * seconds * self.steps
        )

    def _faster(self, best: StepPlan, candidate: StepPlan) -> StepPlan:
        """The faster plan. They take turns on the same samples, so that drift falls on both."""
        if not self.is_valid(candidate):
            return best
        rounds = min(max(self.steps // STEPS_FOR_A_ROUND, ROUNDS.start), ROUNDS[-1])
        fewest, enough = (1, HURRIED_SECONDS) if self._hurried else (ROUNDS.start, ENOUGH_SECONDS)
        times: list[list[float]] = []
        if self._hurried and self._seconds > HURRIED_SECONDS:
            times.append([self._seconds, self._timed(candidate)])
        while len(times) < (fewest if sum(map(sum, times)) > enough else rounds):
            times.append([self._timed(plan, len(times)) for plan in (best, candidate)])
        wins = median(ours / theirs for ours, theirs in times) > MARGIN
        self._seconds = min(pair[wins] for pair in times)
        return candidate if wins else best

    def is_valid(self, plan: StepPlan) -> bool:
        """Whether a plan runs, gives the usual plan's results, and repeats them exactly."""
        if plan not in self._valid:
            try:
                self._valid[plan] = self._passes_checks(plan)
            except FAULTS:  # There may be no compiler, or no memory for so many samples.
                self._valid[plan] = False
        return self._valid[plan]

    def _passes_checks(self, plan: StepPlan) -> bool:
        # In the caller's process, under --debug, breakpoints have to work.
        if (plan.onednn and not has_exact_onednn()) or (plan.compiled and in_callers_process()):
            return False
        if not plan.compiled and plan.micro_batch != self.usual.micro_batch:
            # `find_traits` has already shown that a batch may be split.
            return bool(self._timed(plan))
        if plan.compiled:
            self.step.compiled = compiled(self.step.model)
        with _quiet():
            found = self._outcome(plan)
        if plan.compiled and not all(map(torch.equal, chain(*found), chain(*self._outcome(plan)))):
            return False
        return all(map(partial(agree, floor=NOISE), found, self._outcome(self.usual)))

    def _outcome(self, plan: StepPlan) -> list[list[Tensor]]:
        """A step's gradients and, apart since their scale differs, its loss and buffers."""
        model = self.step.model
        with preserved(model):
            self.step.loss_total.zero_()
            self._timed(plan)
            gradients = (tensor.grad for tensor in model.trainable if tensor.grad is not None)
            buffers = (tensor for tensor in model.buffers() if tensor.is_floating_point())
            groups = gradients, (self.step.loss_total, *buffers)
            # An attention mask holds infinities.
            return [[tensor.where(~tensor.isinf(), 0) for tensor in group] for group in groups]

    def _timed(self, plan: StepPlan, turn: int = 0) -> float:
        samples = self.step.samples
        numbers = turn * self.size + torch.arange(self.size, device=index_device(samples))
        self.step.step_plan = plan
        return own_seconds(partial(self.step.compute_gradients, numbers % sample_count(samples)))


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the compiler's log, which is about a choice that the user did not make."""
    logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
