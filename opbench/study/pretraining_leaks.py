"""Refuses to score a fine-tuned model on samples that its starting weights were trained on."""

from pathlib import Path

import numpy as np

from ..config.names import split_start
from ..config.resolve import resolve
from ..config.study import ProblemSpec
from ..core.errors import InputError
from ..core.protocol import DataInfo, Protocol
from ..data.dataset import Dataset
from ..data.leaks import Form, Marks, leaked, marks_of
from ..store.folder import Folder, results_in, saved_study
from .problem import Problem, open_problem


def refuse_leaks(problem: Problem, folder: Path, model: str, spec: ProblemSpec) -> bool:
    """Compare a problem's test samples with all that a folder's model has been trained on.

    Returns whether that could be done, also for any weights that the model itself started from.
    """
    seen = set()
    while (folder, model) not in seen:
        seen.add((folder, model))
        try:
            record = next(one for one in results_in(folder) if one.model.name == model)
        except (InputError, StopIteration):
            return False
        if not _are_drawn_apart(record.protocol, problem.protocol):
            source = _reopened(folder, spec)
            if not source or (spec.dry_run and problem.dataset.bytes_to_generate()):
                return False
            if count := _count(source.dataset, problem):
                raise InputError(
                    f"{count} of the {problem.protocol.test_size} samples that would be scored are "
                    f"among those on which {model} in {folder} was trained. Score on other "
                    "samples, or start from weights that have not seen these"
                )
        if not record.pretraining:
            return True
        earlier, model = split_start(record.model.start_source or "")
        folder = (folder / earlier).resolve()
    return False


def _are_drawn_apart(trained: Protocol, scored: Protocol) -> bool:
    """Whether both are built-in suites, whose test samples have random streams of their own."""
    built_in = (one.data.generated and not one.data.is_users_suite for one in (trained, scored))
    return all(built_in) and not scored.validation


def _reopened(folder: Path, spec: ProblemSpec) -> Problem | None:
    """A results folder's problem, or None if its data is gone or has changed."""
    problems = []

    def opened(name: str, asked: ProblemSpec) -> Problem:
        problems.append(open_problem(asked))
        return problems[-1]

    try:
        flags = {"out": folder, "debug": spec.debug}
        resolve(flags, open_problem=opened, saved_study=saved_study)
        Folder(folder).require(problems[0].protocol)
    except InputError:
        return None
    return problems[0]


def _count(source: Dataset, problem: Problem) -> int:
    """How many of a problem's test samples are among another data set's training samples."""
    dataset, rollout = problem.dataset, problem.protocol.rollout
    theirs = {source.shape_at(size): size for size in source.resolutions()}
    shared = [size for size in dataset.resolutions() if dataset.shape_at(size) in theirs]
    if not shared:
        return 0
    ours, its = shared[-1], theirs[dataset.shape_at(shared[-1])]

    def marks(by_channel: bool) -> tuple[Marks, Marks]:
        return (
            marks_of(source.blocks("train", its), _form(source.info, by_channel)),
            marks_of(dataset.blocks("test", ours), _form(dataset.info, by_channel)),
        )

    history, horizon = (rollout.history, rollout.horizon) if rollout else (1, None)
    channels = dataset.info.out_channels
    if (source.info.out_channels, bool(source.info.frames)) == (channels, bool(rollout)):
        train, test = marks(False)
        return int(leaked(train, test, history, horizon).sum())
    # One has other channels or frames of the same solutions, so single fields are compared: those
    # of the last scored frame, unless they are constant or several samples have them.
    train, test = marks(True)
    end = channels * (history + horizon if horizon else 1)
    fields, is_uniform = (
        one[:, end - channels : end] for one in (test.frames, test.uniform_frames)
    )
    values, counts = np.unique(fields, return_counts=True)
    is_telling = np.isin(fields, values[counts == 1]) & ~is_uniform
    return int((np.isin(fields, train.frames) & is_telling).any(1).sum())


def _form(data: DataInfo, by_channel: bool) -> Form:
    components = len(data.geometry.bounds) if data.geometry else 0
    return Form(1 if by_channel else data.out_channels, components, bool(data.counts))
