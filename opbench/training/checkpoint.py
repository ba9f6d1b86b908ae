"""The state of an unfinished run, in one file that loads without pickle."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import safetensors
import safetensors.torch
import torch

from ..store.storage import digest, write_file
from .engine.step import Step
from .model import random_state, set_random_state, weights_of


@dataclass
class Position:
    """How far a run has come. One epoch can outlast the time between checkpoints."""

    epoch: int = 0
    batch: int = 0
    train_curve: list[float] = field(default_factory=list)
    test_curve: dict[int, float] = field(default_factory=dict)


def save_checkpoint(path: Path, step: Step, position: Position) -> None:
    tensors = {
        **{f"model/{name}": value for name, value in weights_of(step.model).items()},
        **{f"adam/{name}": value.cpu() for name, value in step.optimiser.tensors().items()},
        "loss/total": step.loss_total.cpu(),
    }
    state = json.dumps({"position": asdict(position), "random": random_state(step.device)})
    metadata = {"state": state, "checksum": _checksum(tensors, state)}
    write_file(path, safetensors.torch.save(tensors, metadata))


def load_checkpoint(path: Path, step: Step) -> Position:
    """Continue from `path`. Without a sound checkpoint there, start from the beginning."""
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata()
            tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
    except (FileNotFoundError, safetensors.SafetensorError):
        return Position()
    if metadata["checksum"] != _checksum(tensors, metadata["state"]):
        return Position()

    def under(prefix: str) -> dict[str, torch.Tensor]:
        names = [name for name in tensors if name.startswith(prefix)]
        return {name.removeprefix(prefix): tensors[name] for name in names}

    step.model.load_state_dict(under("model/"))
    step.optimiser.load(under("adam/"))
    step.loss_total.copy_(tensors["loss/total"])
    state = json.loads(metadata["state"])
    set_random_state(state["random"], step.device)
    position = Position(**state["position"])
    position.test_curve = {int(epoch): error for epoch, error in position.test_curve.items()}
    return position


def _checksum(tensors: dict[str, torch.Tensor], state: str) -> str:
    contents = {
        name: digest(value.flatten().view(torch.uint8).numpy().tobytes())
        for name, value in tensors.items()
    }
    return digest([contents, state])
