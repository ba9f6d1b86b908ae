"""The rollout objective: a model steps through time by being fed its own output."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..core.errors import Failure
from ..core.protocol import RolloutProtocol
from ..core.recipe import Recipe
from ..core.scores import BLOW_UP_FACTOR
from ..data.batches import Batch, Streamed, shape_of
from ..data.windows import Windows
from .direct import Direct
from .objective import Alone, Predictor


@dataclass(frozen=True)
class Rollout:
    """An `Objective` on trajectories. Frames lie along the channel axis, oldest first."""

    # Compares one frame with its target.
    direct: Direct
    protocol: RolloutProtocol
    recipe: Recipe
    # The channels of one frame.
    channels: int
    # The data's typical size in the errors' units. A trajectory that is nearly zero has blown up
    # only when its prediction far exceeds this.
    usual_size: float = 0.0

    @property
    def averaged(self) -> bool:
        return self.direct.averaged

    def is_additive(self, model: Predictor) -> bool:
        draws = self.recipe.noise or self.recipe.pushforward
        return not draws and self.direct.is_additive(model)

    def training_samples(self, stored: Batch | Streamed) -> Windows:
        frames = shape_of(stored, "targets")[1] // self.channels
        starts = self.protocol.windows(frames, self.recipe)
        return Windows(stored, self.channels, self.protocol.history, self.recipe.reach, starts)

    def scored_samples(self, stored: Batch | Streamed) -> Windows:
        return Windows(stored, self.channels, self.protocol.history, self.protocol.horizon, 1)

    def losses(self, model: Predictor, batch: Batch, alone: Alone | None = None) -> Tensor:
        """The loss of each sample, summed over the unrolled steps."""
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
            frame, loss = self.direct.predictions_and_losses(model, step, alone, every_point=True)
            losses.append(loss)
            inputs = model.advanced(inputs, frame)
        return sum(losses, self.direct.losses(model, {"inputs": inputs, "targets": last}, alone))

    def predictions(self, model: Predictor, batch: Batch) -> Tensor:
        steps = batch["targets"].shape[1] // self.channels
        return model.rollout(batch["inputs"], steps).flatten(1, 2)

    def infer(self, model: Predictor, inputs: Tensor) -> Tensor:
        return model.rollout(inputs, self.protocol.horizon)

    def scaled(self, fields: Tensor) -> Tensor:
        return self.direct.scaled(self.frames(fields).flatten(0, 1)).reshape(fields.shape)

    def frames(self, fields: Tensor) -> Tensor:
        """Reshape (samples, frames * channels, *grid) to (samples, frames, channels, *grid)."""
        return fields.unflatten(1, (-1, self.channels))

    def failure(self, batch: Batch, predictions: Tensor) -> Failure | None:
        step = int(self.stable_steps(batch, predictions).min()) + 1
        horizon = predictions.shape[1] // self.channels
        return Failure(kind="blow_up", step=step) if step <= horizon else None

    def stable_steps(self, batch: Batch, predictions: Tensor) -> Tensor:
        """The number of steps that each sample takes before it blows up."""

        def sizes(fields: Tensor) -> Tensor:
            return self.frames(self.scaled(fields.double())).flatten(2).norm(math.inf, dim=2)

        given = batch["inputs"][:, : self.protocol.history * self.channels]
        true = torch.cat([sizes(given), sizes(batch["targets"])], 1).amax(1, keepdim=True)
        stable = sizes(predictions) <= BLOW_UP_FACTOR * true.clamp_min(self.usual_size)
        return stable.cumprod(1).sum(1)

    def _noisy(self, inputs: Tensor) -> Tensor:
        """Add noise to the given frames, in proportion to each field's deviation in its window."""
        given, static = inputs.tensor_split([self.protocol.history * self.channels], dim=1)
        frames = self.frames(given)
        deviation = frames.std((1, *range(3, frames.ndim)), correction=0, keepdim=True)
        frames = frames + self.recipe.noise * deviation * torch.randn_like(frames)
        return torch.cat([frames.flatten(1, 2), static], 1)

    @torch.no_grad()
    def _pushed(self, model: Predictor, inputs: Tensor, frames: Tensor) -> tuple[Tensor, Tensor]:
        """The inputs after some of the model's own steps, and the frames that follow those.

        Each sample draws its own number, so every batch does the same work and can be captured.
        """
        most, device = self.recipe.pushforward, inputs.device
        steps = torch.randint(most + 1, (len(inputs), 1), device=device)
        for step in range(most):
            moves = (steps > step).view(-1, *[1] * (inputs.ndim - 1))
            inputs = torch.where(moves, model.advanced(inputs, model(inputs.clone())), inputs)
        samples = torch.arange(len(inputs), device=device)[:, None]
        return inputs, frames[samples, steps + torch.arange(self.recipe.unroll, device=device)]
