"""How a rollout's error grows from step to step, gathered a few rows at a time."""

import math

import torch
from torch import Tensor

from ..core.contract import Task
from ..core.scores import Example, RolloutScores, rounded
from ..data.batches import Batch
from ..objectives.rollout import Rollout
from .examples import film_of
from .metrics import bands, correlations, frame_errors, power, variance_scaled_errors


class Growth:
    def __init__(self, objective: Rollout, task: Task) -> None:
        self._objective, self._task = objective, task
        # Each (rows, 3, steps): the relative error, the correlation and the VRMSE.
        self._figures: list[Tensor] = []
        self._sound: list[int] = []
        # Of the errors and of the targets.
        self._powers: Tensor | float = 0.0
        self._film: Example | None = None

    def add(self, batch: Batch, predictions: Tensor) -> None:
        objective, sound = self._objective, self._objective.sound_steps(batch, predictions).tolist()
        if not self._sound:
            self._film = film_of(batch, predictions, sound[0], self._task)
        self._sound += sound
        found, true = (objective.scaled(each.double()) for each in (predictions, batch["targets"]))
        measures = frame_errors, correlations, variance_scaled_errors
        frames = objective.frames(found), objective.frames(true)
        self._figures.append(torch.stack([measure(*frames) for measure in measures], 1).cpu())
        if not self._task.points:
            self._powers = self._powers + torch.stack([power(found - true), power(true)])

    def scores(self, one_step: float | None) -> RolloutScores:
        sound, horizon = min(self._sound), self._objective.protocol.horizon
        errors, correlation, vrmse = (
            [None if math.isnan(value) else rounded(value) for value in each[:sound]]
            for each in torch.cat(self._figures).nanmean(0).tolist()
        )
        whole = sound == horizon
        return RolloutScores(
            one_step=one_step,
            rel_l2=errors,
            correlation=correlation,
            vrmse=vrmse,
            bands=bands(*self._powers) if whole and isinstance(self._powers, Tensor) else [],
            blow_up=None if whole else sound + 1,
            rows_blown_up=sum(steps < horizon for steps in self._sound),
            film=self._film,
        )
