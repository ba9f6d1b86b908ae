"""A training step whose batch is shared among several ranks.

The leader trains as one process would, and it alone has moments, averages and checkpoints. For each
pass it sends its weights to the others, and they add the gradients of their shares to its own. So
the ranks cannot drift apart, whatever the optimiser does, and only the leader decides anything.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...core.errors import FAULTS, Failed, Failure
from ...core.record import Checksum, close
from ...data.batches import Batch, prefetched, take_of
from ...objectives.objective import Alone
from ..randomness import seed_generators
from ..ranks import Ranks
from ..state.checksums import output_checksum
from ..state.saving import NotPlain, State, restore, state_of
from .splitting import Splitting, batch_norm_as
from .step import Step

# The leader's orders: make a pass over a batch, or compare the models.
_PASS, _COMPARE = range(2)


class SplitStep(Step):
    """A step on every rank. The leader's is used as any other, and the others call `follow`."""

    splitting: Splitting

    def __init__(self, ranks: Ranks, splitting: Splitting, *given: Any, **named: Any) -> None:
        super().__init__(*given, **named)
        self._ranks, self.splitting, self.ranks = ranks, splitting, ranks.count
        # Outside training, as when its memory is measured, a rank takes its share without others.
        self._is_joined = False

    def prepare(self) -> None:
        """Give all ranks the leader's model and loss, which may come from a checkpoint."""
        model, loss = self._ranks.told(self._state)
        if not self._ranks.leads:
            restore(self.model.exported, State(**model), self.device)
            if loss and self.model.held_loss:
                self.model.held_loss.restore(State(**loss), self.device)
        self._is_joined = True
        self._compare_models()

    def release(self) -> None:
        self._is_joined = False

    def epoch_ended(self) -> None:
        # A built-in has nothing but its weights and its buffers.
        if not self.model.built_in:
            self._ranks.order(_COMPARE, *self.place)
            self._compare_models()

    def follow(self, seed: int, batches_in: Callable[[int], Sequence[Tensor]]) -> None:
        """Carry out the leader's orders until it ends, which raises `LostContact`."""
        self.prepare()
        last = -1, -1
        while True:
            order, epoch, number = self._ranks.order(0, 0, 0)
            if order == _COMPARE:
                self._compare_models()
                continue
            if epoch != last[0]:
                coming = prefetched(self.samples, batches_in(epoch)[number:], self.share_of)
                if not number:
                    self.model.train()
            # An optimiser with a closure may ask for the same batch again.
            if (epoch, number) != last:
                last, batch = (epoch, number), next(coming)
                # With a seed for each step, a checkpoint need hold no generator but the leader's.
                entropy = np.random.SeedSequence([seed, self._ranks.rank, epoch, number])
                seed_generators(int(entropy.generate_state(1)[0]))
            self._summed_pass(batch)

    def share_of(self, batch: Tensor) -> Tensor:
        span = self._span_of(len(batch))
        return batch[span.start : span.stop]

    def _span_of(self, size: int) -> range:
        """This rank's places in a batch. The first ranks have most; the last may have none."""
        unit, rank = self.splitting.part or 1, self._ranks.rank
        each, more = divmod(math.ceil(size / unit), self._ranks.count)
        first, end = (unit * (one * each + min(one, more)) for one in (rank, rank + 1))
        return range(size)[first:end]

    def _batch_loss(self, batch: Tensor) -> Tensor:
        if not self._is_joined:
            return self._share_loss(self.share_of(batch), len(batch))
        self._ranks.order(_PASS, *self.place)
        return self._summed_pass(batch)

    def _summed_pass(self, batch: Tensor) -> Tensor:
        """Give the leader's weights the batch's gradients. It also gets the sum of the losses."""
        ranks, weights, size = self._ranks, self.optimiser.parameters, len(batch)
        ranks.copy_from_leader(weights)
        # A rank without samples goes through the motions on one, since the others wait for its
        # part in each sum and its model may count the steps.
        span = self._span_of(size)
        ranks.is_idle, span = not span, span or range(1)
        share = batch[span.start : span.stop]
        if self.splitting.part:
            loss = self._share_loss(share, size)
        else:
            alone = Alone(size, self.splitting.extra_loss, partial(_whole_loss, ranks, span, size))
            with batch_norm_as(partial(_whole_batch_norm, ranks)):
                loss = self._share_loss(share, size, alone)
        # A weight that no rank has used must have no gradient, or Adam would decay it.
        uses = ranks.counted([weight.grad is not None for weight in weights])
        used = [weight for weight, count in zip(weights, uses, strict=True) if count]
        for weight in used:
            found = weight.grad
            weight.grad = (
                torch.zeros_like(weight) if found is None else found.to_dense().resolve_conj()
            )
        ranks.add_to_leader([loss, *(weight.grad for weight in used)])  # type: ignore[list-item]
        ranks.is_idle = False
        return loss

    def _state(self) -> tuple[dict[str, Any], dict[str, Any] | None]:
        """The fields of the model's `State`, and of the loss's."""
        model, loss = self.model, None
        # A loss that cannot be saved has no checkpoint, and so is still as it was made.
        with suppress(NotPlain):
            loss = vars(model.held_loss.saved(self.device)) if model.held_loss else None
        return vars(state_of(model.exported, model.initial_state, self.device)), loss

    def _compare_models(self) -> None:
        """Fail unless all ranks' models give the same outputs, since only weights are sent."""
        self._ranks.copy_from_leader(self.optimiser.parameters)
        inputs = take_of(self.samples, "inputs", slice(1))
        outputs: Checksum = ()
        with suppress(*FAULTS):  # The model may need a whole batch.
            outputs = output_checksum(self.model, inputs, training=True)[0]
        agrees = close(self._ranks.told(lambda: outputs), outputs)
        if any(self._ranks.counted([not agrees])):
            message = "its ranks' copies of the model differ outside the weights; leave out --ranks"
            raise Failed(Failure(kind="error", message=message))


def _whole_loss(
    ranks: Ranks, span: range, size: int, loss: Callable[..., Tensor], fields: Batch
) -> Tensor:
    """A share's part of a user's loss on the whole batch, which need be no sum over samples."""

    def whole(share: Tensor) -> Tensor:
        padding = *[0, 0] * (share.ndim - 1), span.start, size - span.stop
        real = share if share.is_floating_point() else share.float()
        return ranks.summed(functional.pad(real, padding)).to(share.dtype)

    return loss(**{name: whole(share) for name, share in fields.items()})[span.start : span.stop]


def _whole_batch_norm(
    ranks: Ranks,
    inputs: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    epsilon: float,
) -> Tensor:
    """torch's `batch_norm` of (samples, channels, ...), with statistics over all ranks' samples."""
    if not training:
        given = inputs, running_mean, running_variance, weight, bias
        return functional.batch_norm(*given, False, momentum, epsilon)
    values = inputs.to(torch.promote_types(inputs.dtype, torch.float32))
    axes, by_channel = [0, *range(2, inputs.ndim)], (-1, *[1] * (inputs.ndim - 2))
    count = values.new_full((1,), values[:, 0].numel())
    sums = ranks.summed(torch.cat([values.sum(axes), count]))
    mean, count = sums[:-1] / sums[-1], sums[-1].detach()
    centred = values - mean.view(by_channel)
    variance = ranks.summed(centred.square().sum(axes)) / count
    if running_mean is not None and running_variance is not None:
        with torch.no_grad():
            running_mean.lerp_(mean, momentum)
            running_variance.lerp_(variance * count / (count - 1), momentum)
    scale = (variance + epsilon).rsqrt() * (1 if weight is None else weight)
    outputs = centred * scale.view(by_channel)
    return (outputs if bias is None else outputs + bias.view(by_channel)).to(inputs.dtype)
