"""Finds what would keep a step out of a CUDA graph, without a GPU.

Tensors on the `meta` device have shapes and no values. As on a GPU, whatever passes between them
and the host has to be copied, so a step that runs there shows each such copy.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from ...core.errors import FAULTS
from ...core.recipe import Recipe
from ...data.batches import Batch, sample_count, take
from ...objectives.objective import Objective
from ...plugins.sources import is_users_module
from ..model import Model
from ..randomness import random_state
from ..state.members import assign, owners
from ..state.snapshot import Snapshot
from .counter import tensors_in
from .step import Step

META = torch.device("meta")

READS = "reads values back to the host"
SHAPES = "makes a tensor whose shape depends on values"
COPIES = "copies a tensor from the host"
LITERAL = "makes a tensor from Python or NumPy values"
LIST_INDEX = "indexes with a list"
DRAWS = "draws random numbers on the host"
COUNTS = "changes values in Python"
MIXES = "uses a tensor that is still on the host"
TO_NUMPY = "gives NumPy a tensor that is on the device"
UNSEEN = "could not be followed further without its values"
STRIDES = "gives fused Adam a gradient that is not laid out as its weight is"
OUTER_PRODUCT = "has a bmm of inner size 1"
_CONSEQUENCES = {
    MIXES: "so it will fail on a GPU: make that tensor with device=, or register it as a buffer",
    TO_NUMPY: "so it will fail on a GPU: call .cpu() first",
    UNSEEN: "so there may be more",
    STRIDES: "so it will fail on a GPU, except under --engine eager",
    OUTER_PRODUCT: "for which torch 2.13 on a GPU needs a C compiler, except in opbench's workers",
}
SHOWN = 5
# A loop that waits for a made-up value to fall would never end.
MOST_READS = 1000

# On a GPU these wait for a status, to raise if the matrix is unfit.
_CHECKED = {"_linalg_check_errors", "_linalg_eigh", "_linalg_svd", "linalg_eig", "linalg_lstsq"}
# Their gradients look for zeros on the host. Under a dispatch mode they do not, so it is not seen.
_PRODUCTS = {"prod", "cumprod"}
_PUTS = {"index_put", "index_put_", "_index_put_impl_"}
_FROM_VALUES = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor}


class Obstacle(NamedTuple):
    """Something that a step does, and that a CUDA graph could not replay."""

    what: str
    # Such as "net.py:12". Empty if no one line is to blame.
    line: str = ""

    def __str__(self) -> str:
        return f"{self.line or 'its step'} {self.what}"


def obstacles_to_capture(
    model: Model, objective: Objective, stored: Batch, recipe: Recipe
) -> list[Obstacle]:
    """The obstacles in a model's training step, in the order in which they are met.

    `model` is newly built, and is of no use afterwards. `stored` are a data set's samples.
    """
    _fit_and_move(model, objective, stored)
    samples = objective.training_samples({name: values.to(META) for name, values in stored.items()})
    batch = torch.arange(min(recipe.batch_size, sample_count(samples)), device=META)
    watch = _Watch()
    try:
        with _meta_as_gpu(), _Functions(watch), _Kernels(watch):
            # A first pass may make layers.
            with torch.no_grad():
                objective.losses(model, take(samples, batch))
            step = Step(model.to(META), objective, samples, recipe, "tuned", replayed=True)
            # The first step may fill caches, as a capture's warm-up does.
            step.replayable(batch)
            warm, before = Snapshot(model), random_state()
            watch.found.clear()
            step.replayable(batch)
            found = list(watch.found)
    except FAULTS:
        # The made-up values that the model was given may well have caused this exception.
        if not {obstacle.what for obstacle in watch.found} & {READS, SHAPES, TO_NUMPY}:
            raise
        return [*watch.found, Obstacle(UNSEEN)]
    if random_state() != before:
        found.append(Obstacle(DRAWS))
    if warm.changed_in_python():
        found.append(Obstacle(COUNTS))
    return found


def verdict_on(found: list[Obstacle]) -> str:
    """The obstacles in words for `opbench check`, grouped by what they will cause on a GPU."""
    groups: dict[str, list[str]] = defaultdict(list)
    for obstacle in found:
        groups[_CONSEQUENCES.get(obstacle.what, "so a GPU will run it eagerly")].append(
            str(obstacle)
        )
    return ". ".join(
        f"{'; '.join(listed[:SHOWN])}{' and more' if len(listed) > SHOWN else ''}, {consequence}"
        for consequence, listed in groups.items()
    )


def _fit_and_move(model: Model, objective: Objective, stored: Batch) -> None:
    """Fit a model on real values, and move it to `meta` with the tensors that fitting kept."""
    built = [member for owner in owners(model) for member in owner.members.values()]
    model.fit_to(objective.training_samples(stored))
    known = set(map(id, built))
    for owner in list(owners(model.to(META))):
        for key, value in owner.members.items():
            fitted = isinstance(value, Tensor) and id(value) not in known and not value.is_meta
            if fitted and not isinstance(owner.value, tuple):
                assign(owner.value, key, value.to(META))


@contextmanager
def _meta_as_gpu() -> Iterator[None]:
    """Make Adam treat `meta` as it treats a GPU, and let autocast accept it without casting."""
    autocast = torch.autocast.__init__

    def on_any_device(self: Any, device_type: str, *arguments: Any, **options: Any) -> None:
        autocast(self, device_type.replace("meta", "cpu"), *arguments, **options)

    with ExitStack() as stack:
        stack.enter_context(patch.object(torch.autocast, "__init__", on_any_device))
        for module, name in [
            ("optim.optimizer", "_get_fused_kernels_supported_devices"),
            ("optim.optimizer", "_get_foreach_kernels_supported_devices"),
            ("optim.adam", "_get_capturable_supported_devices"),
        ]:
            stack.enter_context(
                patch.object(sys.modules[f"torch.{module}"], name, lambda **_: ["meta"])
            )
        yield


class _Watch:
    """Collects obstacles, each with the line of code that caused it."""

    def __init__(self) -> None:
        self.found: dict[Obstacle, None] = {}
        # The line that made each node of autograd's graph, by the node's number.
        self._lines: dict[int, str] = {}
        self._reads = 0

    def remember_line(self) -> None:
        """Note which line is calling a kernel, under the number of autograd's new node."""
        if (number := torch.autograd._get_sequence_nr() - 1) not in self._lines:
            self._lines[number] = _calling_line()

    def note(self, what: str) -> None:
        node = torch._C._current_autograd_node()
        line = self._lines.get(node._sequence_nr()) if node else None
        self.found[Obstacle(what, f"the gradient of {line}" if line else _calling_line())] = None
        self._reads += what == READS
        if self._reads > MOST_READS:
            raise RuntimeError("it keeps reading values")


def _calling_line() -> str:
    """The innermost line of the user's code in the step, or else of any code but torch's."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not obstacles_to_capture.__code__:
        module = frame.f_globals.get("__name__", "")
        if module != __name__ and module.partition(".")[0] != "torch":
            frames.append(frame)
        frame = frame.f_back
    users = (outer for outer in frames if is_users_module(outer.f_globals.get("__name__")))
    chosen = next(users, frames[0] if frames else None)
    if not chosen:
        return ""
    # An object that was sent to this worker has lost its file's name.
    file, function = chosen.f_code.co_filename, chosen.f_code.co_qualname
    return f"{function if file.startswith('<') else Path(file).name}:{chosen.f_lineno}"


class _Functions(TorchFunctionMode):
    """Watches torch's functions, for the copies to and from `meta` that call no kernel."""

    def __init__(self, watch: _Watch) -> None:
        super().__init__()
        self._watch = watch

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (Tensor.numpy, Tensor.__array__) and args[0].is_meta:
            self._watch.note(READS if kwargs.get("force") else TO_NUMPY)
            return _with_ones(func, args, kwargs)
        if func in (Tensor.__getitem__, Tensor.__setitem__) and args[0].is_meta:
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            if any(isinstance(index, list | tuple | range | np.ndarray) for index in indices):
                self._watch.note(LIST_INDEX)
        result = func(*args, **kwargs)
        if func in _FROM_VALUES and result.is_meta:
            given = args[1:] if func is Tensor.new_tensor else args
            if not (given and isinstance(given[0], Tensor)):
                self._watch.note(LITERAL)
        return result


class _Kernels(TorchDispatchMode):
    """Watches every kernel of both passes. A kernel that needs values is given ones."""

    def __init__(self, watch: _Watch) -> None:
        super().__init__()
        self._watch = watch
        self._last_any: Tensor | None = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        tensors = tensors_in((args, kwargs))
        target = kwargs.get("device") or (args[0].device if name == "copy_" else None)
        if not any(tensor.is_meta for tensor in tensors):
            if name == "_to_copy" and target == META:
                self._watch.note(COPIES)
            return func(*args, **kwargs)
        self._watch.remember_line()
        if name in ("_to_copy", "copy_") and target and target != META:
            self._watch.note(READS)
            return _with_ones(func, args, kwargs)
        if torch.Tag.data_dependent_output in func.tags:
            self._watch.note(READS)
            # Guards such as `if x.isnan().any(): raise` are to pass.
            return False if args[0] is self._last_any else _with_ones(func, args, kwargs)
        if name == "any":
            self._last_any = func(*args, **kwargs)
            return self._last_any
        # A GPU's kernel takes a lone number from the host as an argument.
        if any(not tensor.is_meta and (tensor.ndim or name == "copy_") for tensor in tensors):
            copied = name in {"copy_", "index", *_PUTS} and args[0].is_meta
            self._watch.note(COPIES if copied else MIXES)
            args, kwargs = tree_map_only(Tensor, lambda tensor: tensor.to(META), (args, kwargs))
        if what := _obstacle_in(name, args):
            self._watch.note(what)
        if name.startswith("_fused_adam"):
            return None
        try:
            return func(*args, **kwargs)
        except RuntimeError:  # The result's shape depends on values, or `meta` has no kernel.
            result = _with_ones(func, args, kwargs)
        if torch.Tag.dynamic_output_shape in func.tags:
            self._watch.note(SHAPES)
        if func._schema.is_mutable:
            return None if result is None else args[0]
        return tree_map_only(Tensor, lambda tensor: tensor.to(META), result)


def _obstacle_in(name: str, args: Any) -> str | None:
    if name in _CHECKED or (
        name in _PRODUCTS and args[0].requires_grad and torch.is_grad_enabled()
    ):
        return READS
    if name in _PUTS and args[2].numel() > 1:
        return SHAPES if any(tensor.dtype == torch.bool for tensor in tensors_in(args[1])) else None
    if name == "bmm" and args[0].shape[2] == 1 and not args[0].is_complex():
        return OUTER_PRODUCT
    if name.startswith("_fused_adam"):
        # Weights, gradients and the two moments.
        for group in zip(*args[:4], strict=True):
            if len({_layout(tensor) for tensor in group}) > 1:
                return STRIDES
    return None


def _layout(tensor: Tensor) -> tuple[int, ...]:
    return tuple(step for size, step in zip(tensor.shape, tensor.stride(), strict=True) if size > 1)


def _with_ones(func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call `func` on the host with tensors of ones, so that the step can go on to show more."""

    def on_host(tensor: Tensor) -> Tensor:
        return torch.ones_like(tensor, device="cpu") if tensor.is_meta else tensor

    args, kwargs = tree_map_only(Tensor, on_host, (args, kwargs))
    return func(*args, **kwargs)
