"""Refuses to score a fine-tuned model on samples that its starting weights were trained on."""

from collections.abc import Iterator
from functools import reduce
from pathlib import Path

import numpy as np

from ..config.names import split_start
from ..config.resolve import resolve
from ..config.study import ProblemSpec
from ..core.errors import InputError
from ..core.protocol import Protocol
from ..data.dataset import Block, Dataset, Pairs, Part
from ..data.leaks import Form, Marks, leaked, marks_of
from ..store.folder import Folder, results_in, saved_study
from .problem import Problem, open_problem

# Some samples of a data set, at a resolution.
_Part = tuple[Dataset, Part, int]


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
            if (count := _count(source.dataset, problem)) is None:
                return False
            if count:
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


def _count(source: Dataset, problem: Problem) -> int | None:
    """How many of a problem's test samples are among another data set's training samples.

    None if the two have no points in common, on which they could be compared.
    """
    dataset, rollout = problem.dataset, problem.protocol.rollout
    theirs = {source.shape_at(size): size for size in source.resolutions()}
    shared = [size for size in dataset.resolutions() if dataset.shape_at(size) in theirs]
    if not shared:
        return None
    parts: list[_Part] = [
        (source, "train", theirs[dataset.shape_at(shared[-1])]),
        (dataset, "test", shared[-1]),
    ]
    history, horizon = (rollout.history, rollout.horizon) if rollout else (1, None)
    form, masked = Form.of(dataset.info), [part for part in parts if part[0].info.has_mask]
    if (Form.of(source.info), bool(source.info.frames)) == (form, bool(rollout)) and not masked:
        train, test = (marks_of(data.blocks(part, size), form) for data, part, size in parts)
        return int(leaked(train, test, history, horizon).sum())
    if masked and (source.info.is_unequal or dataset.info.is_unequal):
        return None
    inside = reduce(
        np.minimum, (mask for part in masked for mask in _masks(*part)), np.ones((), np.float32)
    )
    if not inside.any():
        return None

    # One may have other channels or frames of the same solutions, so single fields are compared:
    # those of the last scored frame, unless they are constant or several samples have them.
    train, test = (_field_marks(*part, inside) for part in parts)
    end = form.out_channels * (history + horizon if horizon else 1)
    last = slice(end - form.out_channels, end)
    fields = test.frames[:, last]
    values, counts = np.unique(fields, return_counts=True)
    is_telling = np.isin(fields, values[counts == 1]) & ~test.uniform_frames[:, last]
    return int((np.isin(fields, train.frames) & is_telling).any(1).sum())


def _masks(dataset: Dataset, part: Part, resolution: int) -> Iterator[np.ndarray]:
    """For each block of samples, the points that lie inside all their masks: (*grid)."""
    channel = -1 - Form.of(dataset.info).components
    return (pairs.inputs[:, channel].min(0) for _, pairs in dataset.blocks(part, resolution))


def _field_marks(dataset: Dataset, part: Part, resolution: int, inside: np.ndarray) -> Marks:
    """Marks in which each channel of a target counts as a frame, and is zero where not `inside`."""
    form = Form.of(dataset.info)
    blocks = (
        Block(places, Pairs(inputs[:, inputs.shape[1] - form.components :], targets * inside))
        for places, (inputs, targets) in dataset.blocks(part, resolution)
    )
    return marks_of(blocks, Form(1, form.components, form.is_scattered))
