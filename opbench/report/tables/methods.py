"""A recipe in words."""

from ...core.recipe import Recipe

_OPTIMISERS = {"adam": "Adam", "adamw": "AdamW"}
_DECAYS = {
    "adam": "The weight decay is added to the gradient.",
    "adamw": "The weight decay is decoupled from the gradient.",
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


def training_sentence(recipe: Recipe, size: int, windows: bool = False) -> str:
    one_stage = recipe.schedule == "step" and recipe.stages == 1
    schedule = _SCHEDULES["constant" if one_stage else recipe.schedule]
    rows = f"{size} {'standardised ' * recipe.normalise}{'trajectories' if windows else 'rows'}"
    return (
        f"Trained on {'the windows of ' * windows}{rows} for "
        f"{recipe.epochs} epoch{'s' if recipe.epochs != 1 else ''} in batches of "
        f"{recipe.batch_size}, by {_OPTIMISERS.get(recipe.optimiser, recipe.optimiser)} "
        f"{schedule.format(rate=recipe.learning_rate, stages=recipe.stages)}, with weight decay "
        f"{recipe.weight_decay:g}."
    )


def is_usual(recipe: Recipe) -> bool:
    """Whether `method_sentences` says only what holds by default."""
    fields = {"optimiser", "warmup", "clip", "loss", "precision"}
    return not recipe.model_dump(include=fields, exclude_defaults=True)


def method_sentences(recipe: Recipe) -> str:
    """What `training_sentence` leaves out."""
    sentences = [_DECAYS.get(recipe.optimiser, "")] if recipe.weight_decay else []
    if recipe.warmup:
        rises = "rises to its peak" if recipe.schedule == "one-cycle" else "warms up linearly"
        sentences.append(f"The rate {rises} over the first {100 * recipe.warmup:g}% of the steps.")
    if recipe.clip is not None:
        sentences.append(f"The gradient's norm is clipped at {recipe.clip:g}.")
    loss = _LOSSES.get(recipe.loss, recipe.loss)
    return " ".join(
        filter(None, [*sentences, f"The loss is {loss}.", _PRECISIONS[recipe.precision]])
    )
