"""A model is fed its own output. Frames follow one another along the channels, oldest first."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..core.protocol import RolloutProtocol
from ..core.recipe import Recipe
from ..core.scores import BLOW_UP_FACTOR
from ..data.batches import Batch, Streamed, shape_of
from ..data.windows import Windows
from ..training.model import Model
from .direct import Direct


@dataclass(frozen=True)
class Rollout:
    # Compares one frame with its target.
    direct: Direct
    protocol: RolloutProtocol
    recipe: Recipe
    # Of a frame.
    channels: int
    # The data's size in the errors' units, so that a row which is nearly zero is held to that.
    usual_size: float = 0.0

    @property
    def averaged(self) -> bool:
        return self.direct.averaged

    def is_additive(self, model: Model) -> bool:
        draws = self.recipe.noise or self.recipe.pushforward
        return not draws and self.direct.is_additive(model)

    def training_samples(self, stored: Batch | Streamed) -> Windows:
        frames = shape_of(stored, "targets")[1] // self.channels
        starts = self.protocol.windows(frames, self.recipe)
        return Windows(stored, self.channels, self.protocol.history, self.recipe.reach, starts)

    def scored_samples(self, stored: Batch | Streamed) -> Windows:
        return Windows(stored, self.channels, self.protocol.history, self.protocol.horizon, 1)

    def losses(self, model: Model, batch: Batch) -> Tensor:
        """Summed over the unrolled steps."""
        inputs, frames = batch["inputs"], self.frames(batch["targets"])
        if self.recipe.noise:
            inputs = self._noisy(inputs)
        if self.recipe.pushforward:
            inputs, frames = self._pushed(model, inputs, frames)
        *earlier, last = frames.unbind(1)
        losses = []
        for targets in earlier:
            # The model may change its inputs in place. The next step needs every point.
            step = {"inputs": inputs.clone(), "targets": targets}
            frame, loss = self.direct.attempt(model, step, whole=True)
            losses.append(loss)
            inputs = model.advanced(inputs, frame)
        return sum(losses, self.direct.losses(model, {"inputs": inputs, "targets": last}))

    def predictions(self, model: Model, batch: Batch) -> Tensor:
        steps = batch["targets"].shape[1] // self.channels
        return model.rollout(batch["inputs"], steps).flatten(1, 2)

    def infer(self, model: Model, inputs: Tensor) -> Tensor:
        return model.rollout(inputs, self.protocol.horizon)

    def scaled(self, fields: Tensor) -> Tensor:
        return self.direct.scaled(self.frames(fields).flatten(0, 1)).reshape(fields.shape)

    def frames(self, fields: Tensor) -> Tensor:
        """(rows, frames * channels, *grid) as (rows, frames, channels, *grid)."""
        return fields.unflatten(1, (-1, self.channels))

    def fault(self, batch: Batch, predictions: Tensor) -> tuple[int, str] | None:
        step = int(self.sound_steps(batch, predictions).min()) + 1
        horizon = predictions.shape[1] // self.channels
        return (
            (step, f"its rollout blew up at step {step} of {horizon}") if step <= horizon else None
        )

    def sound_steps(self, batch: Batch, predictions: Tensor) -> Tensor:
        """(rows,): how many steps each takes before it blows up."""

        def sizes(fields: Tensor) -> Tensor:
            return self.frames(self.scaled(fields.double())).flatten(2).norm(math.inf, dim=2)

        given = batch["inputs"][:, : self.protocol.history * self.channels]
        true = torch.cat([sizes(given), sizes(batch["targets"])], 1).amax(1, keepdim=True)
        sound = sizes(predictions) <= BLOW_UP_FACTOR * true.clamp_min(self.usual_size)
        return sound.cumprod(1).sum(1)

    def _noisy(self, inputs: Tensor) -> Tensor:
        """In proportion to each field's deviation in its window, so units do not matter."""
        given, static = inputs.tensor_split([self.protocol.history * self.channels], dim=1)
        frames = self.frames(given)
        deviation = frames.std((1, *range(3, frames.ndim)), correction=0, keepdim=True)
        frames = frames + self.recipe.noise * deviation * torch.randn_like(frames)
        return torch.cat([frames.flatten(1, 2), static], 1)

    @torch.no_grad()
    def _pushed(self, model: Model, inputs: Tensor, frames: Tensor) -> tuple[Tensor, Tensor]:
        """The inputs after some of the model's own steps, and the frames that follow those.

        Each row draws its own number, so every batch does the same work and can be captured.
        """
        most, device = self.recipe.pushforward, inputs.device
        steps = torch.randint(most + 1, (len(inputs), 1), device=device)
        for step in range(most):
            moves = (steps > step).view(-1, *[1] * (inputs.ndim - 1))
            inputs = torch.where(moves, model.advanced(inputs, model(inputs.clone())), inputs)
        rows = torch.arange(len(inputs), device=device)[:, None]
        return inputs, frames[rows, steps + torch.arange(self.recipe.unroll, device=device)]
