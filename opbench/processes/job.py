"""A call that can be sent to another process."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import Any, Generic, TypeVar

Result = TypeVar("Result", covariant=True)

# In a worker: where `send_progress` sends to. And why an earlier attempt's capture failed.
on_progress: Callable[[Any], None] | None = None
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
    if on_progress:
        on_progress(update)
