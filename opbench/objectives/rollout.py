"""The rollout objective: a model steps through time by being fed its own output."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..core.errors import Failure
from ..core.protocol import RolloutProtocol
from ..core.recipe import Recipe
from ..core.scores import BLOW_UP_FACTOR
from ..data.batches import Batch, Streamed, shape_of
from ..data.windows import Jumps, Windows
from .direct import Direct
from .objective import Alone, Predictor
from .stepping import advanced, rolled_out


@dataclass(frozen=True)
class Rollout:
    """An `Objective` on trajectories. Frames lie along the channel axis, oldest first."""

    # Compares the frames of one call with their targets.
    direct: Direct
    protocol: RolloutProtocol
    recipe: Recipe
    # The channels of one frame.
    channels: int
    # The data's typical size in the errors' units. A trajectory that is nearly zero has blown up
    # only when its prediction far exceeds this.
    usual_size: float = 0.0
    # As the task has them.
    forcing_channels: int = 0
    longest_lead: int = 0
    # Each training trajectory's own number of frames, if some are padded.
    frame_counts: tuple[int, ...] = ()
    # Whether a model with a lead time goes a frame at a time, and not directly to each.
    is_stepped: bool = False

    @property
    def averaged(self) -> bool:
        return self.direct.averaged

    def is_additive(self, model: Predictor) -> bool:
        draws = self.recipe.noise or self.recipe.pushforward
        return not draws and self.direct.is_additive(model)

    def training_samples(self, stored: Batch | Streamed) -> Windows:
        count, channels, *_ = shape_of(stored, "targets")
        starts = self.protocol.windows(channels // self.channels, self.recipe)
        windows = self._cut(Jumps if self.longest_lead else Windows, stored, self.recipe.reach)
        return replace(windows, starts=starts, frame_counts=self.frame_counts[:count])

    def scored_samples(self, stored: Batch | Streamed) -> Windows:
        # Validation trajectories may end before the horizon does.
        later = shape_of(stored, "targets")[1] // self.channels - self.protocol.history
        return self._cut(Windows, stored, min(self.protocol.horizon, later))

    def _cut(self, kind: type[Windows], stored: Batch | Streamed, length: int) -> Windows:
        return kind(
            stored,
            self.channels,
            self.protocol.history,
            length,
            starts=1,
            forcing=self.forcing_channels,
            longest_lead=self.longest_lead,
        )

    def losses(self, model: Predictor, batch: Batch, alone: Alone | None = None) -> Tensor:
        """The loss of each sample, summed over the unrolled calls."""
        inputs, recipe = batch["inputs"], self.recipe
        # The targets and any forcing, each as (samples, calls, channels, *grid).
        later = {
            name: fields.unflatten(1, (recipe.pushforward + recipe.unroll, -1))
            for name, fields in batch.items()
            if name != "inputs"
        }
        if recipe.noise:
            inputs = self._noisy(inputs, self.mask(batch))
        if recipe.pushforward:
            inputs, later = self._pushed(model, inputs, later)
        *earlier, last = later["targets"].unbind(1)
        losses = []
        for call, targets in enumerate(earlier):
            # The model may change its inputs in place.
            step = {"inputs": inputs.clone(), "targets": targets}
            frames, loss = self.direct.predictions_and_losses(model, step, alone)
            losses.append(loss)
            inputs = advanced(model.task, inputs, frames, _forcing_of(later, call))
        return sum(losses, self.direct.losses(model, {"inputs": inputs, "targets": last}, alone))

    def predictions(self, model: Predictor, batch: Batch) -> Tensor:
        steps = batch["targets"].shape[1] // self.channels
        if self.longest_lead and steps == 1:
            # A training pair brings its own lead time, which batch norm's statistics must see.
            return model(batch["inputs"])
        forcing = batch["forcing"].unflatten(1, (steps, -1)) if self.forcing_channels else None
        return rolled_out(model, batch["inputs"], steps, forcing, self.is_stepped).flatten(1, 2)

    def infer(self, model: Predictor, inputs: Tensor) -> Tensor:
        steps, forcing = self.protocol.horizon, None
        if self.forcing_channels:
            # Any forcing takes the same time, so the first that is given is held.
            held = inputs.narrow(1, self.protocol.history * self.channels, self.forcing_channels)
            forcing = held[:, None].expand(-1, steps, *held.shape[1:])
        return rolled_out(model, inputs, steps, forcing, self.is_stepped)

    def scaled(self, fields: Tensor) -> Tensor:
        return self.direct.scaled(fields)

    def mask(self, batch: Batch) -> Tensor | None:
        return self.direct.mask(batch)

    def in_steps(self) -> "Rollout | None":
        return replace(self, is_stepped=True) if self.longest_lead and not self.is_stepped else None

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
            largest = fields.flatten(2).abs().amax(2, keepdim=True).double()
            return self.frames(self.scaled(largest)).flatten(2).amax(2)

        given = batch["inputs"][:, : self.protocol.history * self.channels]
        true = torch.cat([sizes(given), sizes(batch["targets"])], 1).amax(1, keepdim=True)
        stable = sizes(predictions) <= BLOW_UP_FACTOR * true.clamp_min(self.usual_size)
        return stable.cumprod(1).sum(1)

    def _noisy(self, inputs: Tensor, mask: Tensor | None) -> Tensor:
        """Add noise to the given frames, in proportion to each field's deviation in its window."""
        given, static = inputs.tensor_split([self.protocol.history * self.channels], dim=1)
        frames = self.frames(given)
        axes = 1, *range(3, frames.ndim)
        if mask is None:
            deviation = frames.std(axes, correction=0, keepdim=True)
        else:
            inside = mask[:, None].expand_as(frames)
            shares = inside / inside.sum(axes, keepdim=True).clamp_min(1)
            centred = frames - (shares * frames).sum(axes, keepdim=True)
            deviation = inside * (shares * centred.square()).sum(axes, keepdim=True).sqrt()
        frames = frames + self.recipe.noise * deviation * torch.randn_like(frames)
        return torch.cat([frames.flatten(1, 2), static], 1)

    @torch.no_grad()
    def _pushed(self, model: Predictor, inputs: Tensor, later: Batch) -> tuple[Tensor, Batch]:
        """The inputs after some of the model's own calls, and what follows those.

        Each sample draws its own number, so every batch does the same work and can be captured.
        """
        most, device = self.recipe.pushforward, inputs.device
        calls = torch.randint(most + 1, (len(inputs), 1), device=device)
        for call in range(most):
            moves = (calls > call).view(-1, *[1] * (inputs.ndim - 1))
            moved = advanced(model.task, inputs, model(inputs.clone()), _forcing_of(later, call))
            inputs = torch.where(moves, moved, inputs)
        samples = torch.arange(len(inputs), device=device)[:, None]
        kept = calls + torch.arange(self.recipe.unroll, device=device)
        return inputs, {name: fields[samples, kept] for name, fields in later.items()}


def _forcing_of(later: Batch, call: int) -> Tensor | None:
    return later["forcing"][:, call] if "forcing" in later else None
