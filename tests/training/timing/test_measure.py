"""A timing pass scales a fair sample of a long epoch's steps. The clock here counts work."""

from contextlib import contextmanager

import pytest
import torch

from opbench import Task
from opbench.core.recipe import Recipe
from opbench.objectives.direct import Direct
from opbench.training.engine.step import Step
from opbench.training.model import build_model
from opbench.training.timing import measure
from opbench.training.timing.costs import costs_of

SAMPLES = 1010


def layer(task):
    return torch.nn.Conv1d(1, 1, 3, padding=1)


def step_of(kind=Step, make_optimiser=None, **fields):
    samples = {name: torch.rand(SAMPLES, 1, 8) for name in ("inputs", "targets")}
    model = build_model(layer, Task((8,)), {}, seed=0, normalise=False)
    return kind(model, Direct(), samples, Recipe(**fields), "tuned", make_optimiser=make_optimiser)


@pytest.fixture
def timed(monkeypatch):
    """Times an epoch in which a sample costs so much, and every tenth step `refresh` more."""

    def timed(sample_seconds, refresh=0, **fields):
        work = []

        class Working(Step):
            def __call__(self, batch):
                work.append(sample_seconds * len(batch) + refresh * (len(work) % 10 == 9))

        class Clock:
            disturbance = None

            def __init__(self, device):
                pass

            @contextmanager
            def running(self):
                began = len(work)
                yield
                self.seconds = sum(work[began:])

        monkeypatch.setattr(measure, "Timer", Clock)
        return *measure.time_epochs(step_of(Working, **fields)), len(work)

    return timed


def test_a_short_epoch_is_timed_whole(timed):
    assert timed(1e-4)[:2] == (pytest.approx([1e-4 * SAMPLES] * 5), None)


@pytest.mark.parametrize(("sample_seconds", "steps"), [(0.007, 4), (0.06, 1)])
def test_a_long_epoch_is_scaled_from_less_than_half_of_its_steps(timed, sample_seconds, steps):
    seconds, sampled, taken = timed(sample_seconds)
    assert (seconds, sampled) == (pytest.approx([sample_seconds * SAMPLES] * 5), steps)
    assert taken < 25


def test_a_sample_has_its_share_of_soaps_refreshes(timed):
    seconds, sampled, _ = timed(0.01, refresh=1, optimiser="soap")
    assert (seconds[0], sampled) == (pytest.approx(0.01 * SAMPLES + SAMPLES / 200), 10)


def test_a_users_optimiser_may_have_any_period_and_is_timed_on_whole_epochs(timed):
    assert timed(0.01, make_optimiser=torch.optim.SGD)[1] is None


def test_a_run_that_is_shorter_than_an_epoch_is_recorded_as_a_sample(timed):
    assert timed(1e-4, steps=3)[:2] == (pytest.approx([1e-4 * SAMPLES] * 5), 3)


def test_costs_are_counted_without_a_clock_and_a_failing_plain_form_loses_only_the_flops():
    step = step_of()

    def costs(plain_form):
        return costs_of(step.model, step.objective, step.samples, 20, step, plain_form)

    whole, partial = costs(lambda model, _: model), costs(lambda *_: 1 / 0)
    assert (whole.flops, partial.flops) == (2 * 3 * 8, None)
    assert partial.peak_memory_bytes == whole.peak_memory_bytes > 2 * 20 * 8 * 4
