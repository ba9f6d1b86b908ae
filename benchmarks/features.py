"""What scoring, averages, bundles and masks cost. `python -m benchmarks.features` prints it.

The model is one pointwise layer, so the times are the harness's own.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

# A grid and a number of samples, each with three channels.
SIZES = {"small": ((256,), 100), "medium": ((64, 64), 100), "large": ((256, 256), 20)}
CHANNELS, FRAMES, BUNDLE = 3, 8, 4
SCORINGS = ("usual", "diagnostics", "all metrics", "mask", "user's model", "rollout", "curve")
STEPS = ("usual", "ema", "mask", "rollout", "bundle")


def _problem(feature: str, size: str) -> tuple[Any, Any, dict[str, Any], Any]:
    """A model, its objective, made-up samples and a recipe."""
    import torch

    from opbench import Task
    from opbench.core.host import become_worker
    from opbench.core.protocol import RolloutProtocol
    from opbench.core.recipe import Recipe
    from opbench.objectives.direct import Direct
    from opbench.objectives.rollout import Rollout
    from opbench.training.devices import set_up
    from opbench.training.model import build_model

    torch.set_num_threads(1)
    become_worker()
    set_up(torch.device("cpu"), tuned=True)
    (grid, count), has_mask = SIZES[size], feature == "mask"
    history, bundle = int(feature in ("rollout", "bundle")), BUNDLE if feature == "bundle" else 1
    task = Task(
        grid,
        CHANNELS + has_mask,
        CHANNELS * bundle,
        history=history,
        bundle=bundle,
        has_mask=has_mask,
    )
    recipe = Recipe(ema=0.99 if feature == "ema" else None, bundle=bundle)
    objective: Any = Direct((1.0, 2.0, 3.0), mask_channel=task.mask_channel)
    channels = task.in_channels, CHANNELS
    if history:
        protocol = RolloutProtocol(history=history, horizon=FRAMES)
        objective = Rollout(objective, protocol, recipe, CHANNELS)
        channels = 0, CHANNELS * (history + FRAMES)
    inputs, targets = (torch.rand(count, number, *grid) for number in channels)
    if (mask := task.mask_of(inputs)) is not None:
        targets *= mask

    def build(task: Task) -> torch.nn.Module:
        kind = torch.nn.Conv1d if len(grid) == 1 else torch.nn.Conv2d
        return kind(task.in_channels, task.out_channels, 1)

    built_in = feature != "user's model"
    model = build_model(build, task, {}, seed=0, normalise=False, built_in=built_in)
    return model, objective, {"inputs": inputs, "targets": targets}, recipe


def scoring(feature: str, size: str) -> Callable[[], object]:
    """Scores all the samples once."""
    from opbench.scoring.evaluate import mean_error, score_test_set
    from opbench.scoring.metrics import METRICS, with_stored

    model, objective, stored, _ = _problem(feature, size)
    samples = objective.scored_samples(stored)
    if feature == "curve":
        return partial(mean_error, model, objective, samples)
    metrics = list(METRICS.values()) if feature == "all metrics" else with_stored(())
    return partial(score_test_set, model, objective, samples, metrics, diagnose=feature != "usual")


def stepping(feature: str, size: str) -> Callable[[], object]:
    """Takes one training step on a batch."""
    import torch

    from opbench.training.fit import first_step
    from opbench.training.traits import Traits

    model, objective, stored, recipe = _problem(feature, size)
    samples = objective.training_samples(stored)
    step = first_step(model, objective, samples, recipe, "tuned", Traits())
    assert step
    return partial(step, torch.arange(recipe.batch_size))


def processor_seconds(action: Callable[[], object]) -> float:
    """The least of three, after a warm-up."""
    action()
    times = []
    for _ in range(3):
        began = time.process_time()
        action()
        times.append(time.process_time() - began)
    return min(times)


class Scoring:
    params = (SCORINGS, tuple(SIZES))
    param_names = ("feature", "size")

    def track_cpu_seconds(self, feature: str, size: str) -> float:
        return processor_seconds(scoring(feature, size))


class FeatureStep:
    params = (STEPS, tuple(SIZES))
    param_names = ("feature", "size")

    def track_cpu_seconds(self, feature: str, size: str) -> float:
        return processor_seconds(stepping(feature, size))


if __name__ == "__main__":
    print(f"Milliseconds: {', '.join(SIZES)}")
    for make, features in (scoring, SCORINGS), (stepping, STEPS):
        for feature in features:
            times = (f"{1000 * processor_seconds(make(feature, size)):.1f}" for size in SIZES)
            print(f"{make.__name__}, {feature}: {', '.join(times)}", flush=True)
