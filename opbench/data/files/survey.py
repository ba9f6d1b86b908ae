"""One pass over the chosen rows, which checks their values and takes their digests."""

import hashlib
from dataclasses import dataclass

import numpy as np

from ...errors import InputError
from .fields import Field, strided


@dataclass(frozen=True)
class Survey:
    """Some rows of a field as they were when the file was opened."""

    field: Field
    rows: range
    # By stride, so that a later reading of a few points can be checked without the rest.
    digests: dict[int, str]
    # By stride, the first row that is zero at every point.
    zero_rows: dict[int, int]

    def read(self, stride: int) -> np.ndarray:
        """The surveyed values, as a new float32 array of shape (rows, channels, *grid)."""
        grid = (len(range(0, size, stride)) for size in self.field.grid)
        values = np.empty((len(self.rows), self.field.size("c"), *grid), np.float32)
        done = 0
        try:
            for block in self.field.blocks(self.rows, stride):
                values[done : done + len(block)] = block
                done += len(block)
        except InputError:
            raise
        except (LookupError, ValueError) as error:  # Its key or its shape is no longer the same.
            raise changed(self.field) from error
        if done < len(values) or hashlib.sha256(values.data).hexdigest() != self.digests[stride]:
            raise changed(self.field)
        return values


def survey(field: Field, rows: range, strides: list[int]) -> Survey:
    hashes = {stride: hashlib.sha256() for stride in strides}
    zero_rows: dict[int, int] = {}
    start = rows.start
    for block in field.blocks(rows):
        finite = np.isfinite(block).reshape(len(block), -1).all(axis=1)
        if not finite.all():
            row = int(finite.argmin())
            found = "NaN" if np.isnan(block[row]).any() else "infinity or a value beyond float32"
            raise InputError(f"{name_row(field, start + row)} holds {found}")
        for stride in strides:
            values = np.ascontiguousarray(strided(block, stride)).reshape(len(block), -1)
            hashes[stride].update(values.data)
            # In float32, as the loss takes it: the squares of tiny values vanish too.
            zero = np.einsum("ij,ij->i", values, values) == 0
            if zero.any():
                zero_rows.setdefault(stride, start + int(zero.argmax()))
        start += len(block)
    return Survey(field, rows, {key: value.hexdigest() for key, value in hashes.items()}, zero_rows)


def name_row(field: Field, row: int) -> str:
    time = "" if field.time is None else f" at time {field.time}"
    return f"{field.path.name}: row {row} (counting from 0) of {field.key!r}{time}"


def changed(field: Field) -> InputError:
    return InputError(f"{field.path.name} has changed since it was opened; run the command again")
