"""What a suite or a results folder expects of a user's files."""

from dataclasses import dataclass, field

from ...core.errors import InputError
from ...core.protocol import DataInfo, FilePart
from ..standards import Standard
from .infer.request import NO_POINTS


@dataclass(frozen=True)
class Usual:
    """Defaults from a suite or a results folder. They rank below options, and above guesses."""

    periodic: bool | None = None
    # Whether a public collection's own test samples are used.
    published_split: bool = True
    # By an array's key and shape.
    axes: dict[tuple[str, tuple[int, ...]], str] = field(default_factory=dict)
    title: str | None = None
    # The keys of the coordinates. Empty if they are to be looked for.
    points: tuple[str, ...] = ()
    # The benchmark whose published files these may be, and what a table says of them.
    standard: Standard | None = None
    notes: tuple[str, ...] = ()
    citations: tuple[str, ...] = ()
    # The data that the results folder holds.
    held: DataInfo | None = None

    @classmethod
    def of(cls, data: DataInfo, published_split: bool) -> "Usual":
        """The defaults with which files are read as a results folder read them before."""
        assert data.reading
        part = data.reading.train
        return cls(
            periodic=data.periodic,
            published_split=published_split,
            axes={(array.key, array.shape): array.axes for array in part.arrays},
            title=data.title if data.title != part.file else None,
            points=tuple(array.key for array in part.points) or NO_POINTS,
            held=data,
        )


def refuse_earlier_reading(held: DataInfo, found: DataInfo) -> None:
    """Refuse a folder of a release that did not read a collection as its own loader does."""
    old, new = held.reading, found.reading
    if not (old and new and new.collection) or old.collection or old.train.file != new.train.file:
        return

    def keys(part: FilePart) -> list[str]:
        return [array.key for array in part.arrays]

    facts: dict[str, list[object]] = {
        "the test samples": ["{} to {}".format(*one.test.span) for one in (old, new)],
        "the training samples": ["{} to {}".format(*one.train.span) for one in (old, new)],
        "the arrays": [", ".join(map(repr, keys(one.train))) for one in (old, new)],
        "the output channels": [held.out_channels, found.out_channels],
        "the frames": [held.frames, found.frames],
    }
    changed = [f"{name} were {was}, not {now}" for name, (was, now) in facts.items() if was != now]
    if changed and held.fingerprint != found.fingerprint:
        raise InputError(
            f"the results folder holds another protocol: an earlier release read {new.train.file} "
            f"otherwise than this command, which follows {new.collection}'s own loader "
            f"({'; '.join(changed)}). The folder can still be reported and loaded; for new runs, "
            "give --data with another --out"
        )
