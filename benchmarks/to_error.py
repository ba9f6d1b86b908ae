"""How soon training reaches an error on Burgers.

asv tracks the steps to a fixed error. `python -m benchmarks.to_error` prints the training time of
studies/burgers-fastest.toml beside that of the paper's 500 epochs of MWT in a plain loop.
"""

import time
import tomllib
from collections.abc import Mapping
from pathlib import Path
from statistics import median
from typing import Any

import torch

from opbench import Task
from opbench.core.host import become_worker
from opbench.core.recipe import Recipe
from opbench.data.batches import Samples, sample_count, samples_on, take
from opbench.plugins.registry import find_plugin
from opbench.scoring.evaluate import mean_error
from opbench.suites import SUITES
from opbench.training.devices import set_up, use_standard_settings
from opbench.training.engine.step import Step
from opbench.training.fit import Position, budget_of, first_step, fit
from opbench.training.model import build_model
from opbench.training.traits import find_traits

from .workloads import BATCH, OBJECTIVE, workload

STUDY = Path(__file__).parents[1] / "studies/burgers-fastest.toml"
SMALL_FNO = {"width": 16, "modes": 8, "head_width": 32, "activation": "gelu"}
ERROR, MOST_STEPS = 0.05, 2000
# The error is looked at after each epoch, which has ten steps.
TRAINED, HELD_OUT, RESOLUTION = 10 * BATCH, 50, 64
# The steps of plain MWT that are timed after each of the study's epochs.
PLAIN_STEPS = 3


class ToError:
    params = ("adam", "soap", "muon")
    param_names = ("optimiser",)
    unit = "steps"

    def setup(self, optimiser: str) -> None:
        _work_on_one_thread()

    def track_steps(self, optimiser: str) -> int:
        return steps_to_error(optimiser)


def steps_to_error(optimiser: str, error: float = ERROR, most_steps: int = MOST_STEPS) -> int:
    """The steps at a constant rate until a small FNO has this error on held-out samples."""
    samples = _burgers(TRAINED + HELD_OUT, RESOLUTION)
    trained, held_out = take(samples, slice(TRAINED)), take(samples, slice(TRAINED, None))
    recipe = Recipe(steps=most_steps, optimiser=optimiser, learning_rate=1e-2, schedule="constant")
    step, position = _first_step("fno", SMALL_FNO, recipe, trained, RESOLUTION), Position()
    for _ in fit(step, position, seed=0):
        found = mean_error(step.model, OBJECTIVE, held_out)
        if found is not None and found <= error:
            return budget_of(step).steps_in(position.epoch)
    raise RuntimeError(f"{optimiser} did not reach an error of {error} in {most_steps} steps")


def training_seconds() -> tuple[float, float]:
    """The processor time of the study's training, and of the paper's by plain MWT.

    The second is scaled up from a few steps. Those follow each of the study's epochs, so that a
    busy machine slows both alike.
    """
    study, size = tomllib.loads(STUDY.read_text()), SUITES["burgers"].train_size
    (resolution,), ((name, model),) = study["resolutions"], study["models"].items()
    plain, batch = workload("mwt", resolution, plain=True).step, torch.arange(BATCH)
    _work_on_one_thread()
    # A first step makes Adam's state, and fills caches.
    plain(batch)
    recipe, samples = Recipe(**study["recipe"]), _burgers(size, resolution)
    step = _first_step(name, model["set"], recipe, samples, resolution)
    began, plain_seconds = time.process_time(), []
    for _ in fit(step, Position(), seed=0):
        paused = time.process_time()
        for _ in range(PLAIN_STEPS):
            plain(batch)
        plain_seconds.append(time.process_time() - paused)
    own_seconds = time.process_time() - began - sum(plain_seconds)
    return own_seconds, median(plain_seconds) / PLAIN_STEPS * Recipe().updates(size)


def _work_on_one_thread() -> None:
    become_worker()
    set_up(torch.device("cpu"), tuned=True)
    use_standard_settings()
    torch.set_num_threads(1)


def _burgers(size: int, resolution: int) -> Samples:
    dataset = SUITES["burgers"].dataset(train_size=size, test_size=1)
    return samples_on(dataset.read("train", resolution))


def _first_step(
    name: str, options: Mapping[str, Any], recipe: Recipe, samples: Samples, resolution: int
) -> Step:
    """A built-in's step under the usual step plan, since a timed choice would move the rounding."""
    with find_plugin(name).imported() as code:
        spare, model = (
            build_model(code.build, Task((resolution,)), options, seed=0, normalise=False)
            for _ in range(2)
        )
    traits = find_traits(spare, OBJECTIVE, take(samples, slice(2)), recipe, sample_count(samples))
    step = first_step(model, OBJECTIVE, samples, recipe, "tuned", traits)
    assert step
    return step


if __name__ == "__main__":
    own, plain = training_seconds()
    print(f"{STUDY.name}: {own:.1f} s. Plain MWT: {plain:.0f} s, {plain / own:.0f} times as long.")
