"""Tells whether a model's samples affect one another, by following their values through a pass.

A comparison of numbers misses a path that is shut for now: a gate at zero, or a guard that acts
only on outliers. NaN passes both. Here the model runs on real values, and each kernel is run again
with NaN for the numbers that other samples have reached, so that no later kernel can hide them.
"""

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from ...core.errors import FAULTS
from ...data.batches import Batch, sample_count, take
from ...objectives.objective import Objective
from ..model import Model
from ..state.snapshot import Snapshot, preserved
from .counter import tensors_in

# These act on each number apart, though torch does not tag them all as pointwise.
_POINTWISE = {"_to_copy", "copy", "fill", "where", "masked_fill", "floor_divide", "bucketize"}
_POINTWISE |= {"bernoulli", "normal", "poisson", "native_dropout"}
# These choose or count along an axis, so a result may depend on a NaN there without being one.
_ALONG_AXIS = {"sort", "topk", "kthvalue", "median", "nanmedian", "mode", "nansum", "multinomial"}
_ALONG_AXIS |= {"max", "min", "amax", "amin", "aminmax", "argmax", "argmin", "cummax", "cummin"}
_ALONG_AXIS |= {"any", "all", "count_nonzero", "sum", "prod", "cumsum"}
# These take values out of torch without calling a kernel.
_EXPORTS = {Tensor.numpy, Tensor.__array__, Tensor.__dlpack__, Tensor.tolist, Tensor.data_ptr}
# How many times as large an outlying sample is made.
OUTLYING = 1e3
# As a share of the largest value. Rounding stays far below it.
TOLERANCE = 1e-3


def samples_interact(
    model: Model, objective: Objective, batch: Batch, *, training: bool = False
) -> bool:
    """Whether other samples are seen to affect a sample's output, or its loss if `training`.

    They may be in its batch or in an earlier one. The model is left as it was.
    """
    if model.task.points and model.task.points.sharing == "unequal":
        return False  # These are taken one at a time.
    run = partial(_outputs, model, objective, training)
    with suppress(*FAULTS):
        if _traced(model, run, batch).mixes:
            return True
    # Past a branch on a value, or through the batch's length, only numbers can tell.
    with suppress(*FAULTS), preserved(model):
        return _changes_with_others(model.train(training), run, batch)
    return False


def may_split(model: Model, objective: Objective, batch: Batch) -> bool:
    """Whether a training step keeps its samples apart whatever their values and the weights."""
    # Two samples will do, and the marks take as much memory as the values.
    trace = _traced(model, partial(_losses_and_gradients, model, objective), take(batch, slice(2)))
    return not (trace.mixes or trace.branches)


def _outputs(model: Model, objective: Objective, training: bool, batch: Batch) -> Tensor:
    with torch.no_grad():
        model.train(training)
        # One step of a rollout shows as much as all.
        return objective.losses(model, batch) if training else model(batch["inputs"])


def _losses_and_gradients(model: Model, objective: Objective, batch: Batch) -> Tensor:
    """Each sample's loss plus its inputs' gradients, since a hook may mix those alone."""
    inputs = batch["inputs"].requires_grad_()
    losses = objective.losses(model.train(), batch | {"inputs": inputs.clone()})
    (gradients,) = torch.autograd.grad(losses.sum(), inputs, materialize_grads=True)
    return losses + _fields(model, gradients).flatten(1).sum(1)


def _fields(model: Model, inputs: Tensor) -> Tensor:
    """A view of the inputs without shared points, which a model may take from any one sample."""
    points = model.task.points
    return inputs[:, : -points.dimension] if points and points.sharing == "shared" else inputs


def _changes_with_others(model: Model, run: Callable[[Batch], Tensor], batch: Batch) -> bool:
    """Whether the last sample's result changes when the others are made outliers, or left out."""

    def last(samples: Batch, factor: float = 1) -> tuple[Tensor, bool]:
        """The result, and whether the pass changed anything, as a random draw does."""
        samples, start = take(samples, slice(None)), Snapshot(model)
        _fields(model, samples["inputs"])[:-1] *= factor
        try:
            return run(samples)[-1].clone(), start.changed()
        finally:
            start.restore()

    usual, may_draw = last(batch)
    trials = [(batch, factor) for factor in (OUTLYING, -OUTLYING, 0)]
    # A batch of another length would get other random numbers.
    for trial in trials + ([] if may_draw else [(take(batch, slice(-1, None)), 1)]):
        with suppress(*FAULTS):
            if _differing(last(*trial)[0], usual).any():
                return True
    return False


def _traced(model: Model, run: Callable[[Batch], Tensor], batch: Batch) -> "_Trace":
    """Follow all samples but the first, then all but the last, to the one that is left out."""
    trace, count = _Trace(model.trainable), sample_count(batch)
    for kept in {0, count - 1}:
        marked, later = take(batch, slice(None)), take(batch, slice(None))
        marks = torch.zeros_like(marked["inputs"], dtype=torch.bool)
        _fields(model, marks)[torch.arange(count) != kept] = True
        trace.mark(marked["inputs"], marks)
        with preserved(model):
            with trace.following():
                # The second pass shows what the model remembers of the first.
                results = run(marked)[kept], run(later)
            trace.mixes |= any(trace.marks_of(result) is not None for result in results)
        if trace.mixes:
            break
    return trace


class _Trace(TorchDispatchMode):
    """Marks every number that is computed from a marked one."""

    def __init__(self, weights: Iterable[Tensor]) -> None:
        super().__init__()
        # Whether a mark reached the result of a sample that had none.
        self.mixes = False
        # Whether Python saw a value that depends on a sample or a weight, or a mark was lost.
        self.branches = False
        # A flag for each byte of a storage, so that all its views share their marks.
        self._marks = WeakIdKeyDictionary()
        self._from_weights = WeakIdKeyDictionary({_memory(weight): True for weight in weights})

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Spare the second that importing torch's compiler takes."""
        return False

    @contextmanager
    def following(self) -> Iterator[None]:
        with ExitStack() as stack:
            if "torch._dynamo" in sys.modules:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            with _Exports(self), self:
                yield

    def marks_of(self, tensor: Tensor) -> Tensor | None:
        """Which of a tensor's numbers are marked, or None if none is."""
        if _memory(tensor) not in self._marks:
            return None
        marks = self._flags(tensor)[..., 0]
        return marks if marks.any() else None

    def mark(self, tensor: Tensor, marks: Tensor) -> None:
        self._flags(tensor).copy_(marks[..., None])

    def read(self, tensors: list[Tensor]) -> None:
        """Note that these tensors' values decide what Python does next."""
        self.branches |= any(
            _memory(tensor) in self._from_weights or self.marks_of(tensor) is not None
            for tensor in tensors
        )

    def _flags(self, tensor: Tensor) -> Tensor:
        storage, width = tensor.untyped_storage(), tensor.element_size()
        if len(self._marks.get(storage, ())) != storage.nbytes() or storage not in self._marks:
            self._marks[storage] = tensor.new_zeros(storage.nbytes(), dtype=torch.bool)
        strides = [width * stride for stride in tensor.stride()]
        offset = width * tensor.storage_offset()
        return self._marks[storage].as_strided((*tensor.shape, width), (*strides, 1), offset)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__.removesuffix("_")
        only_shapes = name.endswith("_like") or name.startswith("new_")
        if func.is_view or only_shapes or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        given = tensors_in((args[1:] if name in ("copy", "fill") else args, kwargs | {"out": None}))
        if torch.Tag.data_dependent_output in func.tags:
            self.read(given)
        elif torch.Tag.dynamic_output_shape in func.tags:
            # The shape of `x[indices]` depends on values only if the indices are masks.
            masks = [index for index in given[1:] if index.dtype == torch.bool]
            self.read(masks if name == "index" else given)
        marks = {id(one): found for one in given if (found := self.marks_of(one)) is not None}
        is_pointwise = torch.Tag.pointwise in func.tags or name in _POINTWISE
        # Copied first, since the kernel may write to its arguments.
        spoilt = None
        if marks and not is_pointwise and name not in _ALONG_AXIS:
            spoilt = _spoilt(args, kwargs, marks)
        result = func(*args, **kwargs)
        made = tensors_in(result)
        if any(_memory(tensor) in self._from_weights for tensor in given):
            self._from_weights.update({_memory(tensor): True for tensor in made})
        try:
            if spoilt:
                again = tensors_in(func(*spoilt[0], **spoilt[1]))
                reached = list(map(_differing, again, made))
            elif marks and is_pointwise:
                reached = [reduce(torch.logical_or, marks.values())] * len(made)
            elif marks:
                reached = [_along_axis(func, args, kwargs, marks[id(args[0])], one) for one in made]
            else:
                # What is overwritten loses its marks.
                made = [tensor for tensor in made if _memory(tensor) in self._marks]
                reached = [torch.tensor(False)] * len(made)
            for tensor, found in zip(made, reached, strict=True):
                self.mark(tensor, found)
        except Exception:  # The kernel refuses NaN, or its result is sparse or of another shape.
            self.branches = True
        return result


class _Exports(TorchFunctionMode):
    """Tells a trace of the values that go to NumPy or Python."""

    def __init__(self, trace: _Trace) -> None:
        super().__init__()
        self._trace = trace

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _EXPORTS:
            with torch._C._DisableTorchDispatch():
                self._trace.read([args[0]])
        return func(*args, **(kwargs or {}))


def _memory(tensor: Tensor) -> Any:
    """The storage that a tensor shares with its views. A sparse tensor has none."""
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def _spoilt(args: Any, kwargs: Any, marks: dict[int, Tensor]) -> Any:
    """Copies of a kernel's arguments, with NaN or else other values in place of marked ones."""
    data = set(map(id, tensors_in(args[:1])))

    def spoil(tensor: Tensor) -> Tensor:
        copy = tensor.clone()
        if (marked := marks.get(id(tensor))) is None:
            return copy
        if tensor.is_floating_point() or tensor.is_complex():
            return copy.masked_fill_(marked, math.nan * (1 + 1j if tensor.is_complex() else 1))
        if id(tensor) in data or tensor.dtype == torch.bool:
            return copy.bitwise_xor_(marked)
        # Indices must stay in range, so the marked ones only change places.
        return copy.masked_scatter_(marked, tensor[marked].roll(1))

    return tree_map_only(Tensor, spoil, (args, kwargs))


def _differing(found: Tensor, real: Tensor) -> Tensor:
    """Where a result differs from the real one by more than rounding."""
    if not (real.numel() and (real.is_floating_point() or real.is_complex())):
        return found != real
    noise = TOLERANCE * real.abs().nan_to_num(0, 0).max()
    return ((found - real).abs() > noise) | (found.isnan() & ~real.isnan())


def _along_axis(func: Any, args: Any, kwargs: Any, marks: Tensor, result: Tensor) -> Tensor:
    """The marks of a result in which each number depends on a whole axis of the argument."""
    axes = -1 if func.overloadpacket is torch.ops.aten.multinomial else None
    for place, argument in enumerate(func._schema.arguments):
        if argument.name == "dim":
            axes = args[place] if place < len(args) else kwargs.get("dim", argument.default_value)
    return marks.any() if axes in (None, []) else marks.any(axes, result.ndim == marks.ndim)
