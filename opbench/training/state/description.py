"""Describes all that the walk finds in a model, a loss or an optimiser, so that it can be compared.

Left out is what changes without any edit: the device, the project's folder, clocks and the host.
"""

import gc
import math
import os
import platform
import re
import time
from argparse import Namespace
from collections import defaultdict, deque
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from enum import Enum
from functools import lru_cache
from numbers import Number
from pathlib import Path, PurePath
from types import FunctionType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ...core.io import digest
from ...core.record import Held, is_typed
from ...plugins.sources import is_users_module, users_modules
from .checksums import checksum_of
from .members import REGISTRIES, Owner, content_of, kind_of, names_in, owners

# So many numbers are compared one by one, since in a checksum a large one hides a small one.
FEW = 32
# A dictionary with more keys has one entry for all of them.
MOST_KEYS = 256
# Containers are followed this deep, since one may hold itself.
DEPTH = 8
_DAY = 24 * 3600
_SEQUENCES = (list, tuple, deque)
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
# The names of switches, texts and counts that only tell where a result is computed.
_PLACING = re.compile(
    r"fused|foreach|capturable|(?!.*per_)(.*_)?(device|cuda|gpu)s?(_available|_count)?",
    re.IGNORECASE,
)
_DEVICE = re.compile(r"(cpu|cuda|mps)(:\d+)?")
_PATH = re.compile(r"(~|\.{1,2})?/.*|.*/.*\.[A-Za-z]\w*")


def description_of(root: Any, prefix: str = "", outside: Container[int] = ()) -> dict[str, Held]:
    """All that `root` reaches, under names such as "Dropout.p" that all layers of a type share.

    The objects whose ids are in `outside` are not entered.
    """
    homes = _project_folders()
    entries: dict[str, _Entry] = defaultdict(lambda: _Entry(homes))
    entries["type"].add(root)
    # The name under which each container was found.
    labels = {id(root): "contents"}
    # The dictionaries whose keys are torch's: a new one has new options, and numbers its hooks.
    torchs: set[int] = set()
    for owner in owners(root):
        holder = owner.value
        if id(holder) in outside:
            owner.members.clear()
        if isinstance(holder, Optimizer):
            torchs |= {*map(id, (getattr(holder, "defaults", None), *holder.param_groups))}
        if isinstance(holder, nn.Module):
            torchs |= {id(vars(holder).get(name)) for name in _HOOKS}
            labels |= {id(vars(holder).get(name)): kind_of(holder) for name in REGISTRIES}
        if used := _used_attributes(owner):
            entries[f"attributes of {kind_of(holder)}"].add(used)
        for name, value in _named_members(owner, labels[id(holder)], id(holder) in torchs):
            labels.setdefault(id(value), name)
            # A sequence was described whole where it was found.
            if not isinstance(holder, _SEQUENCES):
                entries[name].add(value, torchs)
                entries[name].is_global_text |= owner.shared and isinstance(
                    value, bool | str | None
                )
    return {prefix + name: entry.held() for name, entry in entries.items() if not entry.varies}


def _named_members(owner: Owner, label: str, is_torchs: bool) -> Iterator[tuple[str, Any]]:
    """An owner's members with their entries' names. The walk is kept out of the others."""
    holder, members = owner.value, owner.members
    is_container = isinstance(holder, (dict, *_SEQUENCES))
    label = label if is_container else kind_of(holder)
    from_torch = type(holder).__module__.startswith("torch.")
    bookkeeping = vars(nn.Module()) if isinstance(holder, nn.Module) else {}
    for key, value in list(members.items()):
        if hasattr(type(value), "cache_info") and is_users_module(value.__module__):
            members[key] = value = _cached_by(value)
        if not isinstance(key, str):
            is_named = isinstance(holder, dict) and isinstance(key, int) and not is_torchs
            yield f"{label}[{key}]" if is_named and len(members) <= MOST_KEYS else label, value
        elif _decides_nothing(holder, key, value) or (
            key.startswith("_")
            and (from_torch or key in bookkeeping)
            and key not in (*REGISTRIES, *_HOOKS)
        ):
            del members[key]
        elif is_container and len(members) > MOST_KEYS:
            yield f"{label}[]", value
        elif isinstance(holder, FunctionType | ModuleType):
            yield key, value
        else:
            yield f"{label}.{key}", value


def _cached_by(function: Any) -> list[Any]:
    """What `functools.cache` has kept of a function, such as the file that it read on import."""
    kept = (one for one in gc.get_referents(function) if one is not vars(function))
    return [one for one in kept if not isinstance(one, type) and type(one) is not object]


def _decides_nothing(holder: Any, name: str, value: Any) -> bool:
    if isinstance(holder, nn.Module | type) and name in ("training", "table_notes"):
        return True
    return isinstance(value, int | str | torch.device | None) and bool(_PLACING.fullmatch(name))


def _used_attributes(owner: Owner) -> list[str]:
    """The attributes that an object has and its user's code names, since one may be optional."""
    if isinstance(owner.value, Namespace | SimpleNamespace):
        return sorted(owner.members)
    names = {
        name
        for kind in type(owner.value).__mro__
        if is_users_module(kind.__module__)
        for method in vars(kind).values()
        if isinstance(method, FunctionType)
        for name in names_in(method.__code__)
    }
    held = (name for name in names if name in owner.members)
    return sorted(name for name in held if not _decides_nothing(owner.value, name, None))


@dataclass
class _Entry:
    """The values that have one name, sorted by how closely they can be compared."""

    homes: set[str]
    exact: list[Any] = field(default_factory=list)
    floats: list[float] = field(default_factory=list)
    arrays: list[Tensor] = field(default_factory=list)
    is_global_text: bool = False
    # Whether it holds a time or a host's name.
    varies: bool = False

    def add(self, value: Any, torchs: Container[int] = (), depth: int = DEPTH) -> None:
        def each(items: Any) -> None:
            self.exact.append(len(items))
            for item in items if depth else ():
                self.add(item, torchs, depth - 1)

        match value:
            case Enum():
                self.exact.append(value.name)
            case None | bool():
                self.exact.append(value)
            case str() | PurePath() | torch.device():
                self._add_text(str(value))
            case int() | float():
                self.varies |= time.time() - _DAY < value < time.time() + _DAY
                if isinstance(value, float) and math.isfinite(value):
                    self.floats.append(float(value))
                else:
                    self.exact.append(str(value))
            case np.generic() | np.ndarray() if value.dtype.kind in "biufc" and value.size > FEW:
                self.add(torch.from_numpy(value.astype(np.result_type(value, np.float64))))
            case np.generic() | np.ndarray():
                self.add(value.tolist(), torchs, depth - 1 if depth else 0)
            case Tensor() if not (nn.parameter.is_lazy(value) or value.is_meta):
                self.exact.append(list(value.shape))
                is_weight = isinstance(value, nn.Parameter) and value.numel() > 1
                if value.numel() > FEW or is_weight or value.layout != torch.strided:
                    self.arrays.append(value)
                elif value.is_complex():
                    self.add(torch.view_as_real(value.detach().resolve_conj()))
                else:
                    self.add(value.flatten().tolist())
            case dict() if id(value) not in torchs:
                # The walk comes to its values.
                each(sorted(value, key=_order))
            case list() | tuple() | deque():
                each(value)
            case set() | frozenset():
                each(sorted(value, key=_order))
            case MappingProxyType():
                each(list(value.items()))
            case dict():
                self.exact.append(bool(value))
            case torch.Generator():
                self.exact.append(value.initial_seed())
            case Number() | bytes() | range() | slice() | timedelta() | torch.dtype():
                self.exact.append(repr(value))
            case _:
                self.exact += [kind_of(value), repr(content_of(value))]

    def _add_text(self, text: str) -> None:
        if _DEVICE.fullmatch(text):
            text = "device"
        elif _PATH.fullmatch(text):
            is_home = os.path.realpath(text.replace("\0", "")) in self.homes
            text = "" if is_home else PurePath(text).name
        self.varies |= bool(re.search(_stamps(int(time.time()) // 60), text))
        self.varies |= text in (platform.node(), str(torch.__version__))
        self.exact.append(text)

    def held(self) -> Held:
        exact, floats, arrays = self.exact, self.floats, self.arrays
        if len(floats) > FEW:
            exact = [exact, floats if all(map(is_typed, floats)) else len(floats)]
            floats, arrays = [], [*arrays, torch.tensor(floats, dtype=torch.float64)]
        return Held(
            digest=digest(exact)[:8],
            floats=tuple(floats),
            arrays=checksum_of(arrays, nan=0.5) if arrays else (),
            is_global_text=self.is_global_text,
        )


@lru_cache(maxsize=1)
def _stamps(minute: int) -> str:
    """A pattern for the date or the time of day at which this process may have read its clock."""
    form = r"%Y.?%m.?%d|%d.%m.%Y|%m.%d.%Y|%H:%M|%H[-_.]?%M[-_.]?[0-5]\d"
    seconds = range(60 * (minute - 10), 60 * (minute + 1), 60)
    zones = time.localtime, time.gmtime
    return "|".join({time.strftime(form, zone(then)) for then in seconds for zone in zones})


def _order(key: Any) -> str:
    """Sorts keys alike in every process, which an object's address would not."""
    return repr(key) if isinstance(key, str | bytes | Number | tuple | Enum) else kind_of(key)


def _project_folders() -> set[str]:
    """The folders that hold the user's code or the command. Moving a project may rename them."""
    files = [Path(str(module.__file__)) for module in users_modules().values()]
    return {str(folder) for file in (*files, Path("any")) for folder in file.resolve().parents}
