"""A record's single facts in words: failures, changes, cuts, departures and step plans."""

from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

from ...core.errors import Failure
from ...core.protocol import Cut, Protocol
from ...core.recipe import CALLABLE
from ...core.record import (
    Change,
    Departure,
    Fallback,
    ModelInfo,
    Pretraining,
    StepPlan,
    UntrainedWeights,
)
from ...core.scores import TestSet
from .phrases import capitalised, joined, listed, options_text, so_many, value_text

# Any other kind is told by its message alone.
_FAILURES = {
    "out_of_memory": "out of memory",
    "edited": "{message} changed after the command began; run it again",
    "unsavable": "it cannot end within the time limit, and cannot be resumed because {message} "
    "cannot be saved; allow more time, or keep that state in numbers, tensors, lists and "
    "dictionaries",
    "loss_not_finite": "the loss was {message} in epoch {step}",
    "predictions_not_finite": "its predictions are not finite",
    "blow_up": "its rollout blew up at step {step}",
    "pruned": "it was stopped early in epoch {step}, far behind earlier trials",
    "no_reference": "opbench's reference results do not have it",
    "unfinished": "it has not finished",
    "other_grid": "the model raises {message} on that grid",
    "weights": "its saved weights do not give the trained model back",
    "no_weights": "its weights are missing",
    "outdated": "its model has changed since it was trained",
    "not_rebuilt": "its model could not be built again ({message})",
    "needs_grid": "the metric needs a uniform grid",
    "needs_finer_grid": "the grid has no frequencies in this band",
    "needs_rollout": "the metric needs a rollout",
    "needs_steps": "the metric needs a horizon of {step} steps",
    "needs_ensemble": "the metric needs --ensemble",
    "zero_target": "the true values are zero, or masked out, wherever the metric looks",
    "no_variation": "the true or the predicted values are all the same",
    "metric_error": "the metric failed: {message}",
    "metric_not_finite": "the metric gave NaN or infinity",
    "metric_missing": "the metric was passed from Python, and this command does not have it",
    "busy_processor": "other programs were using the processor",
    "busy_gpu": "other programs were using the GPU",
    "debug": "it was trained under --debug",
}
_CHANGES = {
    "source": "it was {before}",
    "training": "opbench's training changed",
    "version": "its version was {before}, now {after}",
    "setting": "{name} was {before}, now {after}",
    "file": "{name} changed",
    "import": "it now imports {name}",
    "shapes": "its parameters' shapes changed",
    "variable": "the environment variable {name} changed",
    "probe": "its {name} changed",
    "weights": "its saved weights no longer give its error",
    "start": "the weights that it starts from have changed",
    "selection": "the metric that chose its weights has changed",
    "withdrawn": "--retrain was asked for",
    "retrain": "it was to be trained again",
    "other": "{name}",
}
_DEPARTURES = {
    "gradients": "Not trained by gradient.",
    "forward_subset": "Trained on subsets of the points, and scored on the whole grid.",
    "batch_norm": "Batch norm's statistics are recomputed on the training samples.",
    "extra_loss": "It adds a term of its own to the loss.",
    "training_loss": "Trained by its own training_loss, in place of the recipe's loss.",
    "ignored_by_optimiser": "The optimiser does not take the recipe's {value}.",
    "normalise": "It is built on a loaded model, and so is given the data in its own units.",
    "draws_by_rank": "Its batches were split over several ranks, each with its own random draws, "
    "so one process would give another, equally valid result.",
    "precision": "Trained in {value}, since only a GPU has TF32.",
}
_UNTRAINED = {
    "unregistered": "It uses {count:,} weights that are not among its parameters, and so are "
    "neither counted nor trained.",
    "no_gradient": "{count:,} of its parameters never got a gradient ({names}).",
    "made_late": "{count:,} of its parameters were made during training, and never trained "
    "({names}).",
}
_FALLBACKS = {
    "users_optimiser": "a user's optimiser is not captured",
    "unrestorable": "capturing takes trial steps, and the model has state that cannot be "
    "restored after them",
    "unequal_points": "the samples differ in their number of points",
    "ranks": "no CUDA graph is captured under --ranks",
    "no_step": "it has no training step",
}
_CONVOLUTIONS = {"products": "1×1 convolutions as products", "channels_last": "channels last"}
_COUNTED_CUTS = {"epochs": "epoch", "train_size": "training sample", "test_size": "test sample"}
_SCALINGS = {
    "pretrained": "Channels keep the scaling of that training.",
    "own": "Channels are scaled by this problem's training samples.",
    "none": "",
}
# Fields of the recipe whose names alone would not tell a reader what they do, by their values.
_SETTINGS = {
    "steps": "trained for {value:,} updates",
    "micro_batch": "each batch's gradient is added up from {value} samples at a time",
    "patience": "training stops after {epochs} without a better validation score",
    "ema": "the weights that are scored are a moving average with decay {value:g}",
    "freeze": "weights whose names match {value} are frozen",
    "select": "the weights of the {value} epoch are scored",
}
# When off, and when on.
SWITCHES = {
    "normalise": ("not normalised", "normalised"),
    "weigh_channels": ("channels not weighed", "channels weighed"),
}


def failure_text(failure: Failure, protocol: Protocol | None = None) -> str:
    """Why there is no result, as a clause. With the protocol, a blow-up names the horizon."""
    text = _FAILURES.get(failure.kind, "{message}").format(**dict(failure))
    if failure.kind == "blow_up" and protocol and protocol.rollout:
        return f"{text} of {protocol.rollout.horizon}"
    return text or "no reason was recorded"


def changes_text(changes: Iterable[Change]) -> str:
    """Why a result is out of date, as in "net.py changed". It is empty if nothing changed."""
    clauses = []
    changes = list(changes)
    for kind in dict.fromkeys(change.kind for change in changes):
        alike = [change for change in changes if change.kind == kind]
        if kind in ("file", "import"):
            names = ("its code" if change.name == CALLABLE else change.name for change in alike)
            clauses.append(_CHANGES[kind].format(name=listed(names)))
        else:
            # One edit moves most of a probe's numbers, and the first says enough.
            told = alike[:1] if kind == "probe" else alike
            clauses += [_CHANGES[kind].format(**dict(change)) for change in told]
    return listed(clauses)


def missed_size_text(model: ModelInfo, parameters: int | None) -> str | None:
    """A sentence for a model that --match-parameters could not bring near its count."""
    if not model.misses_size(parameters):
        return None
    why = "no size_option is free to turn"
    if model.sized_option:
        why = f"the nearest that its {model.sized_option} gives"
    wanted = model.matched_parameters
    return f"It cannot be sized to {wanted:,} parameters, and has {parameters:,}: {why}."


def cut_text(cut: Cut) -> str:
    """How a protocol differs from the full one, as in "20 epochs instead of 500"."""
    if cut.field == "quick_data":
        return "data solved on a small grid"
    if cut.field in SWITCHES:
        return SWITCHES[cut.field][bool(cut.value)]
    if cut.field == "start_from":
        return "pretrained weights"
    if cut.field == "epochs" and not cut.value:
        return "no training"
    if cut.field == "steps":
        return f"{so_many(cut.value, 'update')} in all"
    if cut.value is True and cut.usual is False and not suite_option(cut):
        return cut.field.replace("_", " ")
    if cut.field in _COUNTED_CUTS:
        return f"{so_many(cut.value, _COUNTED_CUTS[cut.field])} instead of {cut.usual}"
    if option := suite_option(cut):
        text = f"{option} {cut.value}"
        return f"{text} instead of {cut.usual}" if cut.has_usual else text
    return f"{_setting(cut.field, cut.value)} instead of {_value(cut.usual)}"


def suite_option(cut: Cut) -> str | None:
    """The name of the suite's option that a cut sets, if it sets one."""
    owner, _, option = cut.field.partition(".")
    return option if owner == "suite" else None


def departure_text(departure: Departure) -> str:
    return _DEPARTURES[departure.field].format(value=str(departure.value).replace("_", " "))


def own_setting_text(field: str, value: Any) -> str:
    """A sentence for a field of the recipe, as one in which a model's is not the shared one."""
    if field == "epochs" and not value:
        return "Scored without training."
    if field in _SETTINGS and value:
        shown = listed(value) if field == "freeze" else value
        text = _SETTINGS[field].format(value=shown, epochs=so_many(value, "epoch"))
        return f"{capitalised(text)}."
    if field == "normalise":
        return f"Inputs and targets are {SWITCHES[field][bool(value)]}."
    return f"{capitalised(_setting(field, value))}."


def origin_phrase(pretraining: Pretraining) -> str:
    """What weights were pretrained on, as in "pretrained on Darcy flow"."""
    text = f"pretrained {'weights from' if pretraining.is_file else 'on'} {pretraining.origin}"
    options = options_text(pretraining.other_options)
    return f"{text} with {options}" if options else text


def pretraining_text(pretraining: Pretraining) -> str:
    """Sentences on the weights that a run started from."""
    fresh = ""
    if names := pretraining.fresh:
        some = listed(names[:3]) + (" and more" if names[3:] else "")
        fresh = f"{so_many(len(names), 'tensor')} started afresh ({some})."
    unchecked = "The test samples could not be compared with what it was pretrained on."
    amount = ""
    if pretraining.samples and pretraining.epochs:
        samples = so_many(pretraining.samples, "sample")
        amount = f", for {so_many(pretraining.epochs, 'epoch')} on {samples}"
    return joined(
        f"{capitalised(origin_phrase(pretraining))}{amount}.",
        fresh,
        _SCALINGS[pretraining.scaling],
        "" if pretraining.leaks_checked else unchecked,
    )


def setting_name(key: str) -> str:
    """A test set's key as readers see it: "viscosity" for "suite.viscosity"."""
    return key.removeprefix("suite.")


def setting_value(key: str, value: Any) -> str:
    """The value of a test set's key. A file is shown without its folder."""
    return PurePath(str(value)).name if key == "data" else value_text(value)


def usual_setting(key: str, protocol: Protocol) -> Any:
    """What a test set's key is in the usual test set, or None if that is not known."""
    if key == "noise":
        return 0
    if key == "horizon":
        return protocol.rollout and protocol.rollout.horizon
    generator = protocol.data.generator
    return (generator | generator.get("equation", {})).get(setting_name(key))


def settings_text(test_set: TestSet, varied: bool = True) -> str:
    """A test set's keys, as in "viscosity=0.02, noise=0.01", with or without the `varied` one."""
    return listed(
        f"{setting_name(key)}={setting_value(key, value)}"
        for key, value in test_set.settings.items()
        if varied or key != test_set.varied
    )


def untrained_text(weights: UntrainedWeights) -> str:
    names = listed(weights.names) + (" and more" if weights.has_more else "")
    return _UNTRAINED[weights.kind].format(count=weights.count, names=names)


def fallback_text(fallback: Fallback) -> str:
    """Why a training step was not run as a CUDA graph, as a clause."""
    return _FALLBACKS.get(fallback.kind, fallback.message)


def step_plan_text(plan: StepPlan) -> str:
    """How the engine took a step, as in "micro-batches of 5, compiled"."""
    parts = [
        f"micro-batches of {plan.micro_batch}" if plan.micro_batch else None,
        "oneDNN's products" if plan.onednn else None,
        plan.convolutions and _CONVOLUTIONS[plan.convolutions],
        "compiled" if plan.compiled else None,
    ]
    return listed(filter(None, parts)) or "whole batches"


def _setting(field: str, value: Any) -> str:
    return f"{field.replace('_', ' ')} {_value(value)}"


def _value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return listed(value) or "none"
    if value is None:
        return "none"
    return f"{value:g}" if isinstance(value, float) else str(value)
