"""Undoes whatever running a model did to it, so that probes, timing and scoring leave no trace."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..randomness import random_state, set_random_state
from .members import SCALARS, assign, content_of, fill, holds, members_of, owners, remove


class Snapshot:
    """The state of all that `root` reaches, and of the global generators."""

    def __init__(self, root: Any) -> None:
        self._generators = random_state()
        self._owners = list(owners(root))
        values = {id(item): item for owner in self._owners for item in owner.members.values()}
        contents = ((value, content_of(value)) for value in values.values())
        self._contents = [(value, content) for value, content in contents if content is not None]

    def restore(self, *, generators: bool = True) -> None:
        for _, owner, members, _ in self._owners:
            keys = _changed_keys(members, members_of(owner) or {})
            if keys and isinstance(owner, dict | list | deque):
                # A container is refilled whole, since its order matters too.
                owner.clear()
                keys = list(members)
            for key in keys:
                if key in members:
                    assign(owner, key, members[key])
                else:
                    remove(owner, key)
        for value, content in self._contents:
            if not holds(value, content):
                fill(value, content)
        if generators:
            set_random_state(self._generators)

    def changed(self) -> bool:
        """Whether any attribute, tensor or generator has changed since the snapshot."""
        return self._generators != random_state() or not (
            all(holds(value, content) for value, content in self._contents)
            and not any(self._reassigned())
        )

    def changed_in_python(self) -> bool:
        """Whether a Python number, text or flag has changed, which a graph would not replay."""
        return any(isinstance(value, SCALARS) for _, value in self._reassigned())

    def _reassigned(self) -> Iterator[tuple[Any, Any]]:
        for owner in self._owners:
            now = members_of(owner.value) or {}
            yield from ((key, now.get(key)) for key in _changed_keys(owner.members, now))


def _changed_keys(before: dict[Any, Any], after: dict[Any, Any]) -> list[Any]:
    def same(one: Any, other: Any) -> bool:
        return one is other or (
            type(one) is type(other) and isinstance(one, SCALARS) and one == other
        )

    return [
        key
        for key in {**before, **after}
        if key not in before or key not in after or not same(before[key], after[key])
    ]


@contextmanager
def preserved(root: Any) -> Iterator[None]:
    """On leaving the block, restore all that `root` reaches, and the global generators."""
    snapshot = Snapshot(root)
    try:
        yield
    finally:
        snapshot.restore()
