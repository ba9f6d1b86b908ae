"""The exceptions that opbench gives a meaning to, and how others are shown."""

import errno
import traceback
from bdb import BdbQuit
from pathlib import Path

# What an operator's own code may raise, and so fail its run alone.
FAULTS = (Exception, SystemExit)
_STORAGE_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS}


class InputError(ValueError):
    """A request that cannot be met. The command line prints its message and exits with 2."""


class DataError(InputError):
    """The data could not be read during a run. That stops the command, and blames no operator."""


class Unsupported(ValueError):
    """An operator cannot handle this task or grid. The message is the reason shown in tables."""


class CaptureFailed(BaseException):
    """A CUDA graph's capture broke off, for this reason, and has spoilt the process.

    It is no operator's fault, so it passes every handler of `FAULTS`. Its job starts again.
    """


def going_on(retraining: bool) -> str:
    return f"the same command{' without --retrain' * retraining} goes on from where it stopped"


def summary_of(error: BaseException) -> str:
    """One line, short enough for a table's notes."""
    message = str(error).strip().partition("\n")[0][:200]
    if isinstance(error, InputError | Unsupported):
        return message
    return f"{type(error).__name__}: {message}".removesuffix(": ")


def complaint(message: str) -> str:
    """pydantic's message about a value, as the end of a sentence that starts with its name."""
    return message.removeprefix("Value error, ").removeprefix("Input ")


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(
        words in str(error) for words in ("allocate memory", "out of memory")
    )


def blame(error: BaseException) -> str:
    """Why a run failed, in a line. What is no fault of the operator's is raised again."""
    if isinstance(error, BdbQuit):
        raise KeyboardInterrupt from error
    if isinstance(error, DataError) or getattr(error, "errno", None) in _STORAGE_ERRORS:
        raise error
    return "out of memory" if is_out_of_memory(error) else summary_of(error)


def traceback_of(subject: str, error: BaseException) -> str:
    """From the first frame that is not opbench's or a library's plumbing.

    opbench's own exceptions need none: their messages say it all.
    """
    if isinstance(error, InputError | Unsupported):
        return ""
    plumbing = (str(Path(__file__).parent / "_")[:-1], "<frozen")
    frames = error.__traceback__
    while frames and frames.tb_next:
        filename = frames.tb_frame.f_code.co_filename
        if not (filename.startswith(plumbing) or filename.endswith(("module.py", "contextlib.py"))):
            break
        frames = frames.tb_next
    return "".join(
        [f"{subject} raised:\n", *traceback.format_exception(type(error), error, frames)]
    )
