"""The two exceptions that opbench gives a meaning to, and how others are shown."""

import sys
import traceback
from pathlib import Path


class InputError(ValueError):
    """A request that cannot be met. The command line prints its message and exits with 2."""


class Unsupported(ValueError):
    """An operator cannot handle this task or grid. The message is the reason shown in tables."""


def summary_of(error: BaseException) -> str:
    """One line, short enough for a table's notes."""
    message = str(error).strip().partition("\n")[0][:200]
    if isinstance(error, InputError | Unsupported):
        return message
    return f"{type(error).__name__}: {message}".removesuffix(": ")


def show_traceback(subject: str, error: BaseException) -> None:
    """Print the traceback from the first frame that is not opbench's or a library's plumbing.

    An `InputError` needs none: its message says it all.
    """
    if isinstance(error, InputError):
        return
    plumbing = (str(Path(__file__).parent / "_")[:-1], "<frozen")
    frames = error.__traceback__
    while frames and frames.tb_next:
        filename = frames.tb_frame.f_code.co_filename
        if not (filename.startswith(plumbing) or filename.endswith("module.py")):
            break
        frames = frames.tb_next
    print(f"{subject} raised:", file=sys.stderr)
    traceback.print_exception(type(error), error, frames)
