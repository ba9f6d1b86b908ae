"""All that the processes of one run, its ranks, send each other. Rank 0 leads.

Orders go by gloo, and may be awaited for as long as the leader scores. A step's tensors go by NCCL
on GPUs. torch's default group is left unset, so that a library which looks for one, as
`SyncBatchNorm` does, never waits for the others while the leader runs a model alone.
"""

import io
import os
import socket
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from ..core.errors import Failed, Failure

Value = TypeVar("Value")

# The host at which ranks meet if they are all on one machine. Nothing else can then reach them.
LOOPBACK = "localhost"
# A rank that dies is noticed at once, so these limits meet only one that hangs.
ORDER_LIMIT, STEP_LIMIT = timedelta(days=20), timedelta(minutes=30)
# A rank that has lost another waits this long, so that the other's own end is reported first.
GRACE_SECONDS = 2.0


class LostContact(Failed):
    """Another rank has ended, or does not answer."""


@contextmanager
def _in_contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        time.sleep(GRACE_SECONDS)
        raise LostContact(Failure(kind="died", message="its ranks lost contact")) from error


def loopback_listener(port: int = 0) -> socket.socket:
    """A socket at which one machine's ranks can meet. By default it has any free port."""
    return socket.create_server(("127.0.0.1", port), backlog=socket.SOMAXCONN)


class Ranks:
    """One rank's connection to the others. All must call the same methods in the same order."""

    def __init__(
        self, rank: int, count: int, host: str, port: int, listener: socket.socket | None = None
    ) -> None:
        """Wait for all the ranks at the leader's address, where it may have a `listener`."""
        self.rank, self.count, self.leads = rank, count, rank == 0
        # While this is set, the rank adds zeros to every sum.
        self.is_idle = False
        if host == LOOPBACK:
            host, interface = "127.0.0.1", "lo0" if sys.platform == "darwin" else "lo"
            os.environ.update(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=interface)
        descriptor = listener.detach() if listener and self.leads else None
        self._store = dist.TCPStore(
            host, port, count, self.leads, ORDER_LIMIT, master_listen_fd=descriptor
        )
        self._orders: Any = dist.ProcessGroupGloo(self._part("orders"), rank, count, ORDER_LIMIT)
        self._groups: dict[str, Any] = {}

    def told(self, value: Callable[[], Value]) -> Value:
        """A value that only the leader works out. It holds plain data and tensors, and no code."""
        file = io.BytesIO()
        if self.leads:
            torch.save(value(), file)
        message = file.getvalue()
        (size,) = self.order(len(message))
        content = torch.frombuffer(bytearray(message or size), dtype=torch.uint8)
        with _in_contact():
            self._orders.broadcast([content]).wait()
        return torch.load(io.BytesIO(content.numpy().data), weights_only=True)

    def order(self, *numbers: int) -> list[int]:
        """The leader's numbers. The others give as many, of any value."""
        content = torch.tensor(numbers, device="cpu")
        with _in_contact():
            self._orders.broadcast([content]).wait()
        return content.tolist()

    def counted(self, flags: Sequence[bool]) -> list[int]:
        """For each flag, the number of ranks on which it is set."""
        return self._sum(torch.tensor(flags, dtype=torch.int32, device="cpu")).tolist()

    def summed(self, tensor: Tensor) -> Tensor:
        """The sum of a real tensor over the ranks. Gradients flow back to them all."""
        return _Sum.apply(tensor, self._sum)

    @torch.no_grad()
    def copy_from_leader(self, tensors: Sequence[Tensor]) -> None:
        """Overwrite these tensors with the leader's."""
        for flat, write_back in _flattened(tensors):
            with _in_contact():
                self._group_for(flat).broadcast([flat]).wait()
            if not self.leads:
                write_back()

    @torch.no_grad()
    def add_to_leader(self, tensors: Sequence[Tensor]) -> None:
        """Overwrite the leader's tensors with their sums over the ranks."""
        for flat, write_back in _flattened(tensors):
            with _in_contact():
                self._group_for(flat).reduce([flat.zero_() if self.is_idle else flat]).wait()
            if self.leads:
                write_back()

    def _sum(self, tensor: Tensor) -> Tensor:
        # gloo would silently sum the wrong numbers of a strided view.
        total = tensor.clone(memory_format=torch.contiguous_format)
        with _in_contact():
            self._group_for(total).allreduce([total.zero_() if self.is_idle else total]).wait()
        return total

    def _group_for(self, tensor: Tensor) -> Any:
        if (kind := tensor.device.type) not in self._groups:
            members = self._part(kind), self.rank, self.count
            if tensor.is_cuda:
                options = dist.ProcessGroupNCCL.Options()
                options._timeout = STEP_LIMIT
                self._groups[kind] = dist.ProcessGroupNCCL(*members, options)
            else:
                self._groups[kind] = dist.ProcessGroupGloo(*members, STEP_LIMIT)
        return self._groups[kind]

    def _part(self, name: str) -> dist.Store:
        return dist.PrefixStore(name, self._store)


class _Sum(torch.autograd.Function):
    """Every rank's loss depends on a sum over the ranks, so its gradient is such a sum too."""

    @staticmethod
    def forward(context: Any, tensor: Tensor, add: Callable[[Tensor], Tensor]) -> Tensor:
        context.add = add
        return add(tensor)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _Sum.apply(gradient, context.add), None


def _flattened(tensors: Sequence[Tensor]) -> Iterator[tuple[Tensor, Callable[[], None]]]:
    """A flat copy of the tensors of each type, with the function that writes it back to them."""

    def write_back(flat: Tensor, views: list[Tensor]) -> None:
        parts = flat.split([view.numel() for view in views])
        shaped = [part.view_as(view) for part, view in zip(parts, views, strict=True)]
        torch._foreach_copy_(views, shaped)

    kinds = defaultdict(list)
    for tensor in tensors:
        # NCCL has no complex type.
        view = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        kinds[view.dtype].append(view)
    for views in kinds.values():
        flat = torch.cat([view.flatten() for view in views])
        yield flat, partial(write_back, flat, views)
