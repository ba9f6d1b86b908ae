"""SOAP (Vyas et al., arXiv 2409.11321): Adam in the eigenbases of the gradient's covariances.

This is the authors' algorithm at their defaults, apart from the recipe's rate and weight decay.
A complex weight counts as a real one with a further axis, for its real and imaginary parts.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import torch
from torch import Tensor, nn

from ..core.recipe import Recipe
from .optimisers import DeviceRate, real_view

# The decay of both of Adam's moments, and of the covariances.
BETA = 0.95
EPSILON = 1e-8
# The updates between two refreshes of the bases.
REFRESH = 10
# A longer axis is left as it is. The optimiser "soap-512" has a limit of its own.
LONGEST_AXIS = 10_000
# Neighbouring axes with at most so many entries in all are rotated by one product, which is faster.
FEW_ENTRIES = 48


@dataclass(frozen=True)
class _Stack:
    """Weights of one shape. Each tensor has an entry for each of them along its first axis."""

    # Their places among the optimiser's parameters.
    numbers: list[int]
    # Adam's moments, in the bases.
    mean: Tensor
    square: Tensor
    # Matrices, by the axis of a weight. An axis that is left as it is has none.
    covariances: dict[int, Tensor]
    bases: dict[int, Tensor]

    @classmethod
    def of(cls, numbers: list[int], like: Tensor, longest: int) -> "_Stack":
        dtype = torch.promote_types(like.dtype, torch.float32)
        mean = like.new_zeros(len(numbers), *like.shape, dtype=dtype)
        bases = {
            axis: torch.eye(length, dtype=dtype, device=like.device).repeat(len(numbers), 1, 1)
            for axis, length in enumerate(like.shape)
            if length <= longest
        }
        covariances = {axis: torch.zeros_like(basis) for axis, basis in bases.items()}
        return cls(numbers, mean, mean.clone(), covariances, bases)

    def parts(self, is_wanted: Callable[[int], bool]) -> Iterator["_Stack"]:
        """The stack itself if all its weights are wanted, or else a view of each that is."""
        if all(map(is_wanted, self.numbers)):
            yield self
            return
        for place, number in enumerate(self.numbers):
            if is_wanted(number):
                covariances, bases = (
                    {axis: matrix[place, None] for axis, matrix in matrices.items()}
                    for matrices in (self.covariances, self.bases)
                )
                moments = self.mean[place, None], self.square[place, None]
                yield _Stack([number], *moments, covariances, bases)

    def direction(self, gradients: Tensor) -> Tensor:
        """Take the gradients in, and return Adam's direction without its bias correction."""
        rotated = self._rotated(gradients, self.bases, self.covariances)
        self.mean.lerp_(rotated, 1 - BETA)
        self.square.lerp_(rotated.square_(), 1 - BETA)
        divisor = torch.sqrt(self.square, out=rotated).add_(EPSILON)
        return self._unrotated(torch.div(self.mean, divisor, out=divisor))

    def start(self) -> None:
        """Find the first bases. The gradient that they come from has no part in the moments."""
        self.mean.zero_()
        self.square.zero_()
        for axis, covariance in self.covariances.items():
            # A run that has diverged is ended by its loss, with a better message than eigh's.
            finite = covariance.nan_to_num(0, 0, 0).double()
            self.bases[axis].copy_(torch.linalg.eigh(finite).eigenvectors.flip(2))

    def refresh(self) -> None:
        """Move the bases by one step of power iteration, and the moments along with them."""
        changes = {}
        for axis, basis in self.bases.items():
            powered = self.covariances[axis] @ basis
            order = (basis * powered).sum(1).argsort(descending=True, stable=True)
            fresh = torch.linalg.qr(powered.take_along_dim(order[:, None], 2)).Q
            changes[axis] = basis.mT @ fresh
            basis.copy_(fresh)
            for square, places in zip(self.square, order, strict=True):
                square.copy_(square.index_select(axis, places))
        if changes:
            self.mean.copy_(self._rotated(self.mean, changes))

    def _rotated(
        self, values: Tensor, bases: dict[int, Tensor], covariances: dict[int, Tensor] | None = None
    ) -> Tensor:
        """Rotate every axis into its basis, and on the way add the values to any `covariances`.

        Each product takes the first axis and leaves it last, so no copy is needed to reach one.
        Rotating the other axes does not change an axis's covariance.
        """
        for lengths in _taken_together(self.mean.shape[1:]) if bases else ():
            values = values.reshape(len(values), math.prod(lengths.values()), -1)
            if not lengths.keys() <= bases.keys():
                values = values.mT
                continue
            if covariances:
                for axis, found in _covariances(values, lengths).items():
                    covariances[axis].lerp_(found, 1 - BETA)
            values = values.mT @ reduce(_kronecker, (bases[axis] for axis in lengths))
        return values.reshape(self.mean.shape)

    def _unrotated(self, values: Tensor) -> Tensor:
        return self._rotated(values, {axis: basis.mT for axis, basis in self.bases.items()})


class Soap(DeviceRate):
    """SOAP, whose ordinary step a graph can replay. The bases are found between steps."""

    period = REFRESH

    def __init__(self, module: nn.Module, recipe: Recipe) -> None:
        super().__init__(module, recipe)
        views = [_squeezed(weight, weight) for weight in self.parameters]
        alike = defaultdict(list)
        for number, view in enumerate(views):
            if view.numel():
                alike[view.shape, view.dtype, self.parameters[number].ndim < 2].append(number)
        longest = 512 if recipe.optimiser == "soap-512" else LONGEST_AXIS
        self._stacks = [
            _Stack.of(numbers, views[numbers[0]], 0 if is_vector else longest)
            for (_, _, is_vector), numbers in alike.items()
        ]
        # How many gradients each weight has had: on the device for the step, and for the host.
        self._counts = self.live_rate.new_zeros(len(self.parameters))
        self._seen = [0] * len(self.parameters)
        # The weights that had a gradient in the last step, and so have one in any replay of it.
        self._moving: list[int] = []

    @torch.no_grad()
    def _update(self) -> None:
        gradients = {
            number: _squeezed(weight.grad.resolve_conj(), weight)
            for number, weight in enumerate(self.parameters)
            if weight.grad is not None
        }
        # A weight's first gradient only gives its bases, so both of these then leave it alone.
        gains = (-self.live_rate * (1 - BETA**self._counts).rsqrt().nan_to_num(posinf=0)).unbind()
        kept = (1 - self.live_rate * self.weight_decay * self._counts.sign()).unbind()
        for stack in self._parts(gradients.__contains__):
            stacked = torch.stack([gradients[number] for number in stack.numbers])
            directions = stack.direction(stacked.to(stack.mean.dtype))
            for number, direction in zip(stack.numbers, directions, strict=True):
                _move(self.parameters[number], direction, gains[number], kept[number])
        self._moving = list(gradients)
        if len(self._moving) == len(self.parameters):
            self._counts += 1
        elif self._moving:
            torch._foreach_add_([self._counts[number] for number in self._moving], 1)

    @torch.no_grad()
    def between_steps(self) -> None:
        updates = {number: self._seen[number] for number in self._moving}
        for number in updates:
            self._seen[number] += 1
        for stack in self._parts(lambda number: updates.get(number) == 0):
            stack.start()
        due = {number for number, count in updates.items() if count and not count % REFRESH}
        for stack in self._parts(due.__contains__):
            stack.refresh()

    def _parts(self, is_wanted: Callable[[int], bool]) -> Iterator[_Stack]:
        return (part for stack in self._stacks for part in stack.parts(is_wanted))

    def tensors(self) -> dict[str, Tensor]:
        found = {"counts": self._counts}
        for place, stack in enumerate(self._stacks):
            found |= {f"{place}.mean": stack.mean, f"{place}.square": stack.square}
            for axis, basis in stack.bases.items():
                found[f"{place}.basis {axis}"] = basis
                found[f"{place}.covariance {axis}"] = stack.covariances[axis]
        return found

    def load(self, tensors: dict[str, Tensor], tree: Any) -> None:
        for name, value in self.tensors().items():
            value.copy_(tensors[name])
        self._seen = tensors["counts"].long().tolist()


def _squeezed(tensor: Tensor, like: Tensor) -> Tensor:
    """A real view of a weight or its gradient. An axis of length 1 has nothing to rotate."""
    view = real_view(tensor, like).detach()
    # The parts of a complex number go beside the frequencies, which spectral weights store first.
    return (view.movedim(-1, 0) if like.is_complex() else view).squeeze()


def _move(weight: Tensor, direction: Tensor, gain: Tensor, kept: Tensor) -> None:
    view = _squeezed(weight, weight)
    # Real and imaginary parts in one call would take them two numbers at a time, which is slow.
    pairs = zip(view, direction, strict=True) if weight.is_complex() else [(view, direction)]
    for part, along in pairs:
        part.addcmul_(along, gain)
    view.mul_(kept)


@cache
def _taken_together(shape: torch.Size) -> list[dict[int, int]]:
    """A weight's axes with their lengths, in groups of short neighbours."""
    groups: list[dict[int, int]] = []
    for axis, length in enumerate(shape):
        if not groups or math.prod(groups[-1].values()) * length > FEW_ENTRIES:
            groups.append({})
        groups[-1][axis] = length
    return groups


def _covariances(values: Tensor, lengths: dict[int, int]) -> dict[int, Tensor]:
    """The covariance of each axis in a group, for values of (weights, the group, all the rest)."""
    # On a GPU, torch would give a product of inner size 1 to Triton, which needs a C compiler.
    joint = values @ values.mT if values.shape[2] > 1 else values * values.mT
    if len(lengths) == 1:
        return dict.fromkeys(lengths, joint)
    found, before = {}, 1
    for axis, length in lengths.items():
        sides = before, length, joint.shape[1] // (before * length)
        found[axis] = torch.einsum("waibajb->wij", joint.view(-1, *sides, *sides))
        before *= length
    return found


def _kronecker(first: Tensor, second: Tensor) -> Tensor:
    """The Kronecker products of two stacks of matrices."""
    return (first[:, :, None, :, None] * second[:, None, :, None, :]).flatten(3).flatten(1, 2)
