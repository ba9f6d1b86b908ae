"""Calls a user's suite: to learn what it is, and to make its samples."""

import math
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np

from ..core.contract import SuiteDeclaration
from ..core.errors import FAULTS, InputError, summary_of, traceback_of
from ..core.record import Checksum
from ..data.cache import Stream, sample_streams
from ..data.values import all_close, checksum_of
from ..plugins.fingerprint import needed_sources
from ..plugins.registry import Code, Plugin
from ..plugins.signatures import arguments_for, defaults_of, parse_options
from ..training.randomness import seed_generators
from .build import imported
from .suite_samples import Sample, sample_of
from .user_suite import Described

# The samples by whose values a suite is known. The later groups show a change that touches only
# some samples, and each is made if it takes less of the processor's time than this.
FIRST_GROUP, LATER_GROUPS = range(2), (range(2, 8), range(8, 32))
GROUP_SECONDS = 1.0


@contextmanager
def _running(maker: Plugin) -> Iterator[Code]:
    """Import the suite. Whatever it raises within the block stops the command."""
    try:
        with imported(maker) as code:
            yield code
    except InputError:
        raise
    except FAULTS as error:
        print(traceback_of(f"The suite {maker.name}", error), end="", file=sys.stderr)
        raise InputError(f"the suite {maker.name} raised {summary_of(error)}") from error


def describe(maker: Plugin, settings: Mapping[str, Any]) -> Described:
    """Check a user's suite on a few samples from fixed seeds, and say what it makes."""
    with _running(maker) as code:
        declared = getattr(code.build, "opbench_suite", None)
        if not isinstance(declared, SuiteDeclaration):
            raise InputError(f"{maker.name} needs @opbench.suite(resolutions=..., periodic=...)")
        for name in ("history", "horizon"):
            count = getattr(declared, name)
            if count is not None and not (isinstance(count, int) and count > 0):
                raise InputError(f"the suite {maker.name} needs a {name} of 1 or more: {count!r}")
        parameters = dict(list(code.parameters.items())[1:])
        usual = defaults_of(parameters)
        options = usual | parse_options(parameters, settings, "suite")
        points = max(declared.resolutions)
        first, second = _fixed_samples(maker, code, options, points, FIRST_GROUP)
        _require_lengths(maker, declared.lengths, first.inputs.ndim - 1)
        start = time.process_time()
        (again,) = _fixed_samples(maker, code, options, points, FIRST_GROUP[:1])
        seconds = time.process_time() - start
        if not all(
            np.allclose(a, b, rtol=0, atol=1e-4 * np.abs(a).max(initial=0))
            for a, b in zip(first.fields, again.fields, strict=True)
        ):
            raise InputError(
                f"the suite {maker.name} gives two samples from one seed; draw from rng"
            )
        if all(map(np.array_equal, first.fields, second.fields)):
            raise InputError(
                f"the suite {maker.name} gives one sample from every seed; draw from rng"
            )
        # All machines agree on so few digits.
        arrays = *first.fields, *second.fields
        sizes = [f"{np.linalg.norm(array.astype(float)):.3e}" for array in arrays]
        syntax = {name: str(file.syntax) for name, file in needed_sources(maker, code).items()}
        checksums = _checksums([first, second])
        for group in LATER_GROUPS:
            if seconds * len(group) < GROUP_SECONDS:
                checksums += _checksums(_fixed_samples(maker, code, options, points, group))
        return Described(
            declaration=declared,
            usual=usual,
            options=options,
            shapes=(first.inputs.shape, first.targets.shape),
            has_mask=first.has_mask,
            forcing_channels=first.forcing_channels,
            syntax=syntax,
            sizes=sizes,
            checksums=checksums,
        )


def _require_lengths(maker: Plugin, lengths: Any, dimension: int) -> None:
    are_numbers = isinstance(lengths, Sequence) and all(isinstance(one, Real) for one in lengths)
    if not (
        are_numbers
        and len(lengths) in (0, dimension)
        and all(0 < one < math.inf for one in lengths)
    ):
        raise InputError(
            f"the suite {maker.name} needs as lengths a positive number for each axis of its "
            f"{dimension}-D grid, such as {(2.0,) * dimension}, not {lengths!r}"
        )


def make_samples(
    maker: Plugin, planned: Described, streams: Sequence[Stream]
) -> tuple[np.ndarray, np.ndarray]:
    """The inputs and the targets of one sample from each stream, stacked."""
    shapes = planned.shapes
    with _running(maker) as code:
        samples = [
            _sample(maker, code, planned.options, shapes[0][1], stream) for stream in streams
        ]
        fixed = _fixed_samples(maker, code, planned.options, shapes[0][1], FIRST_GROUP)
        sources = needed_sources(maker, code).items()
    if any(planned.syntax.get(name, file.syntax) != file.syntax for name, file in sources):
        raise InputError(f"the suite {maker.name} changed after the command began; run it again")
    for sample in samples:
        if (found := [array.shape for array in sample.fields]) != list(shapes):
            raise InputError(
                f"the suite {maker.name} gave samples of shapes {list(shapes)} and {found}"
            )
    if not all_close(planned.checksums, _checksums(fixed)):
        raise InputError(
            f"the suite {maker.name} gives other samples from the same seeds in another process, "
            "so its samples would not be of one problem. Either it draws something at random when "
            "it is imported or first called, which needs a fixed seed such as "
            "np.random.default_rng(0), or a file that it reads changed after the command began"
        )
    inputs, targets = map(np.stack, zip(*(sample.fields for sample in samples), strict=True))
    return inputs, targets


def _fixed_samples(
    maker: Plugin, code: Code, options: Mapping[str, Any], points: int, numbers: range
) -> list[Sample]:
    """Samples that are neither trained on nor scored."""
    streams = sample_streams("probe", "train", numbers)
    return [_sample(maker, code, options, points, stream) for stream in streams]


def _checksums(samples: list[Sample]) -> tuple[Checksum, ...]:
    """A checksum for each channel of the inputs and the targets, since each has its own units."""
    # Frames come before channels, and the inputs have none.
    sides = ([*inputs, *np.moveaxis(targets, -inputs.ndim, 0)] for inputs, targets, *_ in samples)
    channels = zip(*sides, strict=False)
    return tuple(checksum_of(np.concatenate(channel, axis=None)) for channel in channels)


def _sample(
    maker: Plugin, code: Code, options: Mapping[str, Any], points: int, stream: Stream
) -> Sample:
    seed = stream.randint(2**32, size=4, dtype=np.uint32)
    # Otherwise a function that draws from a global generator would repeat itself in each worker.
    seed_generators(int(seed[0]))
    made = code.build(
        np.random.default_rng(seed), points, **arguments_for(code.parameters, options)
    )
    return sample_of(made, code.build.opbench_suite, maker.name)  # type: ignore[attr-defined]
