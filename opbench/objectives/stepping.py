"""Steps a model through time. Frames lie along the channel axis, oldest first."""

import torch
from torch import Tensor

from ..core.contract import Task
from ..core.errors import InputError
from .objective import Predictor


def advanced(task: Task, inputs: Tensor, frames: Tensor, forcing: Tensor | None = None) -> Tensor:
    """The inputs of the next call: the newest frames after these are added, with any forcing."""
    end = task.history * task.frame_channels
    parts = _newest(inputs[:, :end], frames)
    if forcing is not None:
        start, end = end, end + task.history * task.forcing_channels
        parts += _newest(inputs[:, start:end], forcing)
    return torch.cat([*parts, inputs[:, end:]], 1)


def _newest(old: Tensor, new: Tensor) -> list[Tensor]:
    """The last channels of the two together, as many as `old` has."""
    return [old[:, new.shape[1] :], new[:, -old.shape[1] :]]


def rolled_out(
    model: Predictor, inputs: Tensor, steps: int, forcing: Tensor | None, in_steps: bool
) -> Tensor:
    """The `steps` frames that follow the inputs, as (batch, steps, channels, *grid).

    A last bundle is cut to length. With a lead time, frames beyond the longest that was trained
    are reached from the model's own frames there.
    """
    task = model.task
    stride = task.longest_lead if task.longest_lead and not in_steps else task.bundle
    _require_forcing(task, inputs, forcing, (steps - 1) // stride * stride)
    parts: list[Tensor] = []
    for done in range(0, steps, stride):
        if done:
            given = None if forcing is None else forcing[:, done - stride : done].flatten(1, 2)
            inputs = advanced(task, inputs, parts[-1], given)
        if task.longest_lead:
            leads = range(1, min(stride, steps - done) + 1)
            parts.append(torch.cat([model(_with_lead(task, inputs, lead)) for lead in leads], 1))
        else:
            # The operator may change its inputs in place.
            parts.append(model(inputs.clone()))
    parts[-1] = parts[-1][:, : (steps - done) * task.frame_channels]
    return torch.cat(parts, 1).unflatten(1, (steps, -1))


def _with_lead(task: Task, inputs: Tensor, lead: int) -> Tensor:
    inputs = inputs.clone()
    inputs[:, task.lead_channel].fill_(lead / task.longest_lead)
    return inputs


def _require_forcing(task: Task, inputs: Tensor, forcing: Tensor | None, frames: int) -> None:
    """Refuse a forcing that the model does not take, or that does not cover so many frames."""
    if not task.forcing_channels:
        if forcing is not None:
            raise InputError("this model was trained without a forcing, and takes none")
        return
    wanted = (len(inputs), frames, task.forcing_channels, *inputs.shape[2:])
    if frames and (forcing is None or forcing[:, :frames].shape != wanted):
        raise InputError(
            "this model needs the forcing at the times of the frames that it predicts: give "
            f"forcing= of shape (batch, frames, channels, *grid), here at least {wanted}, "
            f"not {None if forcing is None else tuple(forcing.shape)}"
        )
