"""The exceptions that opbench gives a meaning to, and the failures that records store."""

import errno
import importlib.util
import traceback
from bdb import BdbQuit
from pathlib import Path
from typing import Literal

from .io import Frozen

# What a model's own code may raise. Such an exception fails that model's run and no other.
FAULTS = (Exception, SystemExit)
_STORAGE_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS}
# The module that each extra installs, and that module's name for pip.
_EXTRAS = {
    "meshes": ("meshio", "meshio"),
    "plate": ("skfem", "scikit-fem"),
    "slurm": ("submitit", "submitit"),
    "tensorboard": ("tensorboard", "tensorboard"),
    "tune": ("optuna", "optuna"),
    "zarr": ("zarr", "zarr"),
}

Status = Literal["ok", "diverged", "failed", "skipped"]
FailureKind = Literal[
    # The model does not take this task or grid. The message is the model's own.
    "unsupported",
    # Its code raised. The message has the exception's type and first line.
    "error",
    "out_of_memory",
    # Its process ended without a result. The message says how.
    "died",
    # One of the user's files, named by the message, was edited while the command ran.
    "edited",
    # It met a time limit, and no checkpoint can hold its state. The message names that state.
    "unsavable",
    # The step is the epoch, and the message the loss: "nan" or "inf".
    "loss_not_finite",
    "predictions_not_finite",
    # A rollout left the data's range at this step.
    "blow_up",
    # Tuning stopped the trial after this epoch, because it was far behind the others.
    "pruned",
    # Under --reference, a baseline's cell that the reference results lack. It is not trained.
    "no_reference",
    # The run has begun, and has no result yet.
    "unfinished",
    # Only on a further test set: the model raised on that grid (the message is the exception's
    # type), or its saved weights do not give the trained model back.
    "other_grid",
    "weights",
    # Only where a finished run is scored later: its weights are gone, its model has changed, or it
    # could not be built again, for the reason in the message.
    "no_weights",
    "outdated",
    "not_rebuilt",
    # Only in place of one metric's figure. For "needs_steps", the step is the least horizon.
    "needs_grid",
    "needs_finer_grid",
    "needs_rollout",
    "needs_steps",
    "needs_ensemble",
    "zero_target",
    "no_variation",
    "metric_error",
    "metric_not_finite",
    # It was passed from Python to an earlier command, and this one does not have it.
    "metric_missing",
    # Only in place of a time: other programs were at work, or the run was made under --debug.
    "busy_processor",
    "busy_gpu",
    "debug",
]
_DIVERGED = ("loss_not_finite", "predictions_not_finite", "blow_up", "pruned")


class Failure(Frozen):
    """Why a run, a test set or a timing has no result. `report.wording` puts it into words."""

    kind: FailureKind
    # Counted from 1: an epoch, or a step of a rollout.
    step: int | None = None
    # Text from outside opbench's tables, such as an exception's. It is shown and never parsed.
    message: str = ""

    @property
    def status(self) -> Status:
        """The status of a run that ends in this failure."""
        if self.kind in ("unsupported", "no_reference"):
            return "skipped"
        return "diverged" if self.kind in _DIVERGED else "failed"


class InputError(ValueError):
    """A request that cannot be met. The command line prints its message and exits with 2."""


class DataError(InputError):
    """The data could not be read during a run. This stops the command, and blames no model."""


class Unsupported(ValueError):
    """An operator cannot handle this task or grid. The message is the reason shown in tables."""


class Failed(Exception):
    """Ends a run or a measurement with a known `Failure`."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure


class Diverged(Failed):
    """The loss or the predictions stopped being finite, or a rollout blew up."""


class CaptureFailed(BaseException):
    """The capture of a CUDA graph broke off, and has left the process unable to use its GPU.

    The model is not to blame, so this passes every handler of `FAULTS`. The job starts again in a
    new process, without a graph.
    """


def failure_of(error: BaseException) -> Failure:
    """The failure to store for an exception. One that is not the model's fault is raised again."""
    if isinstance(error, BdbQuit):
        raise KeyboardInterrupt from error
    if isinstance(error, DataError) or getattr(error, "errno", None) in _STORAGE_ERRORS:
        raise error
    if isinstance(error, Failed):
        return error.failure
    if isinstance(error, Unsupported):
        return Failure(kind="unsupported", message=str(error))
    # torch raises a plain RuntimeError when the CPU's allocator fails.
    if isinstance(error, MemoryError) or any(
        words in str(error) for words in ("allocate memory", "out of memory")
    ):
        return Failure(kind="out_of_memory")
    return Failure(kind="error", message=summary_of(error))


def summary_of(error: BaseException) -> str:
    """An exception in one line, short enough for a table's notes."""
    message = str(error).strip().partition("\n")[0][:200]
    if isinstance(error, InputError | Unsupported):
        return message
    return f"{type(error).__name__}: {message}".removesuffix(": ")


def traceback_of(subject: object, error: BaseException) -> str:
    """The traceback from the first frame of the user's code. opbench's own exceptions get none."""
    if isinstance(error, InputError | Unsupported | Failed):
        return ""
    plumbing = (str(Path(__file__).parents[1] / "_")[:-1], "<frozen")
    frames = error.__traceback__
    while frames and frames.tb_next:
        filename = frames.tb_frame.f_code.co_filename
        if not (filename.startswith(plumbing) or filename.endswith(("module.py", "contextlib.py"))):
            break
        frames = frames.tb_next
    lines = traceback.format_exception(type(error), error, frames)
    return "".join([f"{subject} raised:\n", *lines])


def going_on(retraining: bool) -> str:
    """The end of a message that says how to go on after a stop."""
    command = "the same command without --retrain" if retraining else "the same command"
    return f"{command} goes on from where it stopped"


def complaint(message: str) -> str:
    """pydantic's message about a value, as the end of a sentence that starts with its name."""
    return message.removeprefix("Value error, ").removeprefix("Input ")


def require_extra(extra: str, subject: str) -> None:
    """Refuse to go on unless the library of one of opbench's extras is installed."""
    module, library = _EXTRAS[extra]
    if not importlib.util.find_spec(module):
        raise InputError(
            f"{subject} needs {library}: `pip install {library}`, or install opbench with its "
            f"extra [{extra}]"
        )
