"""A call that can be sent to another process."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

Result = TypeVar("Result", covariant=True)

_listener: ContextVar[Callable[[Any], None] | None] = ContextVar("listener", default=None)
# In a worker whose job has been started again: why the first attempt's CUDA graph failed.
failed_capture: str | None = None


class Job(ABC, Generic[Result]):
    """A typed call. A subclass is a frozen dataclass whose fields are the call's arguments."""

    @abstractmethod
    def __call__(self) -> Result:
        """Do the work, in whichever process this is."""

    @property
    def modules(self) -> Collection[str]:
        """What the job imports. The fork server imports those first, once for all workers."""
        return (type(self).__module__,)


def send_progress(update: Any) -> None:
    """Tell the command how far the present job has come, if it has asked to be told."""
    if listener := _listener.get():
        listener(update)


@contextmanager
def progress_to(listener: Callable[[Any], None] | None) -> Iterator[None]:
    """Within this block, `send_progress` calls the listener."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
