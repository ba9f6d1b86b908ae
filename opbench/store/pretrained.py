"""Gives a new model its starting weights, and freezes some of them."""

import pickle
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from ..config.names import split_start
from ..core.errors import FAULTS, Failed, Failure, InputError, summary_of
from ..training.model import Model, real_count
from ..training.state.saving import State, restore, weights_of
from ..training.state.snapshot import Snapshot
from .layout import state_path, weights_checksum
from .run import Run
from .weights import read_state

SCALING = ("input_scale.", "target_scale.")
# Weights match almost nothing if they fill less than both these shares of a model.
LEAST_NUMBERS, LEAST_TENSORS = 0.1, 0.5
NAMES_SHOWN = 6

Tensors = dict[str, Tensor]


class Start:
    """What `start_from` and `freeze` do to one run's model, and the facts of that."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.pretraining = run.pretraining
        # In real numbers.
        self.frozen = 0

    @cached_property
    def _saved(self) -> Tensors:
        run = self._run
        assert run.start and run.pretraining
        if not run.start.is_file() or weights_checksum(run.start) != run.pretraining.checksum:
            raise Failed(Failure(kind="edited", message=run.start.name))
        return tensors_in(run.start)

    def keep_scaling(self, model: Model) -> None:
        """Before a model is fitted, give it the scaling with which its weights were trained."""
        if not (self._run.start and self.pretraining):
            return
        own = {name: one for name, one in model.named_buffers() if name.startswith(SCALING)}
        saved = {} if self._run.model.recipe.rescale else best_match(self._saved, own, self._part)
        model.keeps_scaling = bool(own) and saved.keys() == own.keys()
        if model.keeps_scaling:
            _copy(saved, own)
            # A file from elsewhere does not say which of its channels were fields.
            for channel in model.task.mask_channel, model.task.lead_channel:
                if channel is not None:
                    model.input_scale.leave(channel)
        scaling = "pretrained" if model.keeps_scaling else "own" if own else "none"
        self.pretraining = self.pretraining.replaced(scaling=scaling)

    def apply(self, model: Model) -> None:
        """Once a model is fitted and has all its layers, load its weights and freeze some."""
        if self._run.start and self.pretraining:
            self.pretraining = self.pretraining.replaced(fresh=self._load(model))
        # Patterns for the whole study must not stop a control that has no weights.
        if self._run.model.recipe.freeze and model.trainable:
            self.frozen = _freeze(model.operator, self._run.model.recipe.freeze)
            if not model.trainable:
                raise InputError(
                    "--freeze leaves no weight to train; to score without training, give --epochs 0"
                )

    @property
    def _is_file(self) -> bool:
        return bool(self.pretraining and self.pretraining.is_file)

    @property
    def _part(self) -> str:
        """The entry of a file that the user has named, as in FILE#ENTRY."""
        return split_start(self._run.model.start_source or "")[1] if self._is_file else ""

    def _load(self, model: Model) -> tuple[str, ...]:
        """Load all that fits, and return the names of the tensors that start afresh."""
        path, entries = self._run.start, model.operator.state_dict(keep_vars=True)
        assert path
        own = {name: value for name, value in entries.items() if isinstance(value, Tensor)}
        found = best_match(self._saved, own, self._part)
        _require_enough(found, dict(model.operator.named_parameters()), self._saved)
        if broken := [name for name, value in found.items() if value.isnan().any()]:
            raise InputError(f"the starting weights hold NaN, first in {broken[0]}")
        _copy(found, own)
        fresh = tuple(name for name in own if name not in found)
        if not (fresh or self._is_file) and state_path(path).exists():
            _restore_attributes(model, read_state(path))
        return fresh


def tensors_in(path: Path) -> Tensors:
    """A file's tensors under dotted names, through any dictionaries in dictionaries."""

    def flattened(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
        if isinstance(value, Tensor):
            yield name, value
        elif isinstance(value, Mapping):
            for key, item in value.items():
                yield from flattened(item, f"{name}.{key}" if name else str(key))

    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        tensors = dict(flattened(torch.load(path, "cpu", weights_only=True), ""))
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} is not a file of tensors alone, and reading anything else could run code. "
            "Where you trust it, load it yourself, and save its weights with "
            "torch.save(model.state_dict(), FILE)"
        ) from error
    except FAULTS as error:
        raise InputError(
            f"{path} cannot be read as a safetensors or state-dict file ({summary_of(error)})"
        ) from error
    if not tensors:
        raise InputError(f"{path} holds no dictionary of tensors")
    return tensors


def has_scaling(tensors: Tensors) -> bool:
    """Whether these are the weights of a model that opbench has wrapped in its scaling."""
    return all(any(name.endswith(f"{side}deviation") for name in tensors) for side in SCALING)


def best_match(saved: Tensors, own: Tensors, part: str = "") -> Tensors:
    """The saved tensors that fit these, by the own names, under the prefix that fits the most.

    A checkpoint may keep its weights under "model", and a wrapper adds "module" or "operator".
    """
    by_prefix: dict[str, Tensors] = {}
    for name, value in saved.items():
        if part and not name.startswith(f"{part}."):
            continue
        for start in (0, *(place + 1 for place, letter in enumerate(name) if letter == ".")):
            like = own.get(name[start:])
            if like is not None and (like.shape, like.is_complex()) == (
                value.shape,
                value.is_complex(),
            ):
                by_prefix.setdefault(name[:start], {})[name[start:]] = value
    ranked = sorted(by_prefix, key=lambda prefix: -real_count(by_prefix[prefix].values()))
    if len(ranked) > 1 and by_prefix[ranked[0]].keys() == by_prefix[ranked[1]].keys() == own.keys():
        first, second = (prefix.removesuffix(".") for prefix in ranked[:2])
        raise InputError(
            f"the file of starting weights fits twice, under {first!r} and under {second!r}; "
            f"choose one, as in FILE#{first or second}"
        )
    return by_prefix[ranked[0]] if ranked else {}


def _require_enough(found: Tensors, parameters: Mapping[str, Tensor], saved: Tensors) -> None:
    """Refuse weights that match almost nothing. The run would be from scratch, under a mark."""
    filled = [value for name, value in parameters.items() if name in found]
    count, total = real_count(filled), real_count(parameters.values())
    if count < LEAST_NUMBERS * total and len(filled) < LEAST_TENSORS * len(parameters):
        raise InputError(
            f"the starting weights match only {count:,} of its {total:,} parameters by name and "
            f"shape. It has {_shapes(parameters)}, and the file has {_shapes(saved)}; "
            "give it the options with which those were trained"
        )


def _shapes(tensors: Mapping[str, Tensor]) -> str:
    named = [f"{name} {tuple(one.shape)}" for name, one in tensors.items() if one.ndim > 1]
    return _some(named or list(tensors), 2)


def _some(names: list[str], most: int = NAMES_SHOWN) -> str:
    return ", ".join(names[:most]) + (", and others" if len(names) > most else "")


@torch.no_grad()
def _copy(saved: Tensors, own: Tensors) -> None:
    for name, value in saved.items():
        own[name].copy_(value)


def _restore_attributes(model: Model, state: State) -> None:
    """Put back what the same model kept outside its `state_dict`, such as a fitted basis."""
    before, device = Snapshot(model), next(model.parameters()).device
    with suppress(*FAULTS):
        restore(model.exported, replace(state, weights=weights_of(model.exported)), device)
        return
    # It is another model, which has no place for that.
    before.restore()


def _freeze(operator: nn.Module, patterns: tuple[str, ...]) -> int:
    """Freeze the weights that match, or lie in a layer that does, and count their real numbers."""
    named = dict(operator.named_parameters(remove_duplicate=False))
    frozen: dict[int, Tensor] = {}
    for pattern in patterns:
        names = [
            name
            for name in named
            if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")
        ]
        if not names:
            layers = list(dict.fromkeys(name.partition(".")[0] for name in named))
            raise InputError(
                f"--freeze {pattern} matches none of its weights, whose names start with "
                f"{_some(layers, 12)}"
            )
        frozen |= {id(named[name]): named[name] for name in names if named[name].requires_grad}
    for weights in frozen.values():
        weights.requires_grad_(False)
    return real_count(frozen.values())
