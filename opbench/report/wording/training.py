"""What tables and figures say about how the models were trained."""

from collections.abc import Iterator

from ...core.protocol import Cut, Protocol
from ...core.recipe import Recipe
from ..naming import CONTROLS
from ..results import Results
from .data import periodicity_phrase, resolution_phrase
from .facts import cut_text, own_setting_text
from .notes import mode_of, tuning_phrase, usual_mode
from .phrases import as_sentences, so_many

_OPTIMISERS = {
    "adam": "Adam",
    "adamw": "AdamW",
    "soap": "SOAP",
    "soap-512": "SOAP (with no basis for axes over 512)",
    "muon": "Muon",
}
_DECAYS = {
    "adam": "The weight decay is added to the gradient.",
    "adamw": "The weight decay is decoupled from the gradient.",
    "soap": "The weight decay is decoupled from the gradient.",
    "soap-512": "The weight decay is decoupled from the gradient.",
    "muon": "The weight decay is decoupled from the gradient.",
}
_SCHEDULES = {
    "cosine": "at rate {rate:g}, annealed along a cosine at every step",
    "one-cycle": "at a peak rate of {rate:g} in one cycle that moves at every step",
    "constant": "at the constant rate {rate:g}",
    "step": "at rate {rate:g}, halved between {stages} equal stages",
}
_LOSSES = {
    "rel_l2": "the relative L² error, summed over the batch",
    "rel_h1": "the relative H¹ error, summed over the batch",
    "mse": "the mean squared error",
}
_PRECISIONS = {
    "float32": "Training is in float32.",
    "tf32": "Training is in float32, with TF32 products on GPUs that have them.",
    "bfloat16": "Training is in mixed precision, with bfloat16.",
}


def protocol_sentences(results: Results, complete: bool = False, transfer: bool = False) -> str:
    """How the models were trained. Unless `complete`, defaults such as the loss go unsaid."""
    protocol, recipe = results.protocol, results.protocol.recipe
    method = {"optimiser", "warmup", "clip", "loss", "precision"}
    sentences = [_training_sentence(protocol)]
    if not is_untrained(recipe):
        if complete or recipe.model_dump(include=method, exclude_defaults=True):
            sentences += _method_sentences(recipe)
        sentences += _weights_sentences(recipe)
    sentences += [
        "the loss, the scaling and the scores count only inside the mask"
        if protocol.data.has_mask
        else "",
        *rollout_phrases(results),
        tuning_phrase(results),
        resolution_phrase(results, transfer),
        periodicity_phrase(protocol.data),
    ]
    if cuts := shared_cuts(results):
        sentences.append(f"Not the full protocol: {'; '.join(map(cut_text, cuts))}")
    return as_sentences(sentences)


def shared_cuts(results: Results) -> list[Cut]:
    """The protocol's cuts, without its pretraining if a model was exempted from that."""
    operators = (model for model in results.models if model.info.source not in CONTROLS)
    is_shared = all(model.info.recipe.start_from for model in operators)
    return [cut for cut in results.protocol.cuts if is_shared or cut.field != "start_from"]


def rollout_phrases(results: Results) -> list[str]:
    """What every caption of a rollout must say: its frames, and how the models were trained."""
    if not (rollout := results.protocol.rollout):
        return []
    frames = (
        f"rollouts start from {so_many(rollout.history, 'given frame')}, not scored, and are "
        f"scored on the {so_many(rollout.horizon, 'predicted frame')}"
    )
    if results.protocol.data.forcing_channels:
        frames += ", with the forcing given throughout"
    usual = usual_mode(results)
    if is_untrained(results.protocol.recipe) and not any(map(mode_of, results.records)):
        return [frames]
    training = f"models are trained {usual.phrase}"
    if any(mode_of(record) not in (None, usual) for record in results.records):
        training += ", unless marked otherwise"
    return [frames, training]


def is_untrained(recipe: Recipe) -> bool:
    return not (recipe.epochs or recipe.steps)


def _training_sentence(protocol: Protocol) -> str:
    recipe, held_out = protocol.recipe, protocol.held_out(protocol.recipe)
    size = protocol.train_size - held_out
    if is_untrained(recipe):
        return "Scored without any training by gradient on this data."
    budget = so_many(recipe.steps, "update") if recipe.steps else so_many(recipe.epochs, "epoch")
    if recipe.patience:
        budget = f"up to {budget}"
    one_stage = recipe.schedule == "step" and recipe.stages == 1
    schedule = _SCHEDULES["constant" if one_stage else recipe.schedule]
    count = f"{size} standardised" if recipe.normalise else str(size)
    samples = f"the windows of {count} trajectories" if protocol.rollout else f"{count} samples"
    if held_out:
        samples += f" ({held_out} more are held out for validation)"
    return (
        f"Trained on {samples} for {budget} in batches of "
        f"{recipe.batch_size}, by {_OPTIMISERS.get(recipe.optimiser, recipe.optimiser)} "
        f"{schedule.format(rate=recipe.learning_rate, stages=recipe.stages)}, with weight decay "
        f"{recipe.weight_decay:g}."
    )


def _weights_sentences(recipe: Recipe) -> Iterator[str]:
    """How a step is taken, which weights it moves, and which are scored. Defaults go unsaid."""
    for field in ("micro_batch", "freeze", "ema", "patience"):
        if value := getattr(recipe, field):
            yield own_setting_text(field, value)
    if recipe.select == "best":
        yield "The weights with the best validation score are kept."


def _method_sentences(recipe: Recipe) -> Iterator[str]:
    if recipe.weight_decay and recipe.optimiser in _DECAYS:
        yield _DECAYS[recipe.optimiser]
    if recipe.warmup:
        rises = "rises to its peak" if recipe.schedule == "one-cycle" else "warms up linearly"
        yield f"The rate {rises} over the first {100 * recipe.warmup:g}% of the steps."
    if recipe.clip is not None:
        yield f"The gradient's norm is clipped at {recipe.clip:g}."
    yield f"The loss is {_LOSSES.get(recipe.loss, recipe.loss)}."
    yield _PRECISIONS[recipe.precision]
