"""Whether a problem is a rollout, and whether its trajectories are long enough for it."""

from ..config.options import Config, flag_word
from ..core.errors import InputError
from ..core.protocol import Protocol, RolloutProtocol
from ..core.recipe import ROLLOUT_FIELDS, Recipe
from ..data.dataset import Dataset
from ..suites import Suite


def frames_given(history: int) -> str:
    return f"{history} frame{'s' * (history > 1)} given"


def rolls_out(config: Config, suite: Suite | None) -> bool:
    asked = config.problem.history or config.problem.horizon
    if asked and suite and not suite.rollout:
        raise InputError(
            f"the suite {suite.name} has pairs of fields and no trajectories, "
            "so it takes neither --history nor --horizon"
        )
    return bool(asked or (suite and suite.rollout))


def rollout_of(config: Config, suite: Suite | None, dataset: Dataset) -> RolloutProtocol | None:
    if not rolls_out(config, suite):
        return None
    usual, frames = suite.rollout if suite else None, dataset.scored_frames
    history = config.problem.history or (usual.history if usual else 1)
    # A suite's own horizon is not cut short in silence, unless another history has moved it.
    kept = usual and (history == usual.history or history + usual.horizon <= frames)
    horizon = config.problem.horizon or (usual.horizon if usual and kept else frames - history)
    if history + max(horizon, 1) > frames:
        raise InputError(
            f"{dataset.info.title}: {frames_given(history)} and {max(horizon, 1)} scored need "
            f"{history + max(horizon, 1)}, and the scored trajectories have {frames}; "
            "lower --history or --horizon"
        )
    return RolloutProtocol(history=history, horizon=horizon)


def rollout_cuts(rollout: RolloutProtocol | None, suite: Suite | None) -> list[str]:
    usual = suite.rollout if suite else None
    return [
        f"{name} {value} instead of {getattr(usual, name)}"
        for name, value in (rollout if rollout and usual else ())
        if value != getattr(usual, name)
    ]


def require_usable(recipe: Recipe, protocol: Protocol, row: str = "") -> None:
    """Refuse a recipe, the shared one or a row's, that this problem cannot be trained by."""

    def word(name: str) -> str:
        return f"{row}.{name}" if row else flag_word(name)

    data, rollout = protocol.data, protocol.rollout
    if recipe.loss == "rel_h1" and data.geometry:
        raise InputError(f"{word('loss')} rel_h1 needs a uniform grid, and {data.title} has none")
    if not rollout and (
        used := recipe.model_dump(include={*ROLLOUT_FIELDS}, exclude_defaults=True)
    ):
        raise InputError(
            f"{word(min(used))} is for rollouts, and {data.title} is not one; "
            "give --history or --horizon with a file of trajectories"
        )
    if rollout and rollout.windows(data.frames, recipe) < 1:
        raise InputError(
            f"{data.title}: {frames_given(rollout.history)} and {recipe.reach} trained on need "
            f"{rollout.history + recipe.reach}, and the training trajectories have "
            f"{data.frames}; lower --history, {word('unroll')} or {word('pushforward')}"
        )
