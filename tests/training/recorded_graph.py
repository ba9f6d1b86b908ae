"""A stand-in for a CUDA graph on the CPU: a recording of a step's kernel calls.

Like a graph, it runs no Python when replayed, freezes every Python number, and keeps the tensors
that it saw.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("called a synchronizing operation")
        result = func(*args, **(kwargs or {}))
        if func.namespace == "aten":
            self.calls.append((func, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, result in self.calls:
            if func.is_view or torch.Tag.inplace_view in func.tags:
                continue
            fresh = func(*tree_map_only(torch.Tensor, torch.Tensor.detach, args), **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.detach().copy_(new)


def record(action):
    action()
    with Recording() as recording:
        action()
    return recording.replay
