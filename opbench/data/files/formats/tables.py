"""Tables of numbers in text, through pandas. A table is one array, with a row for each line."""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....core.errors import InputError
from ...holding import require_memory
from ..arrays import Array, in_memory
from ..names import ROLES, axis_named, in_order, names_only_places

# A table takes about so many times its file's size while it is read.
COPIES = 5
# What a first column is called that only tells the rows apart.
_ROW_LABELS = {"", "id", "index", "sample", "row", "case", "name", "unnamed: 0"}
_ROW_LABELS |= {"node", "nodenumber", "cellnumber"}
_UNIT = re.compile(r"\s*(\[[^]]*]|\([^)]*\))")
# A spreadsheet's errors, such as #DIV/0!, are no comments.
_COMMENT = re.compile(r"\s*(?!#(N/A|[A-Z/0]+[!?]))[#%]+")
_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,]*([eEdD][-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)


class _Line(NamedTuple):
    # Counted from 1, as an editor does.
    number: int
    text: str


def list_table(path: Path, stack: ExitStack) -> Iterator[Array]:
    """The table's array; or its columns, if they have names such as `x`, `y` and `u`."""
    lines = _lines(path)
    rows = [line for line in lines if not _COMMENT.match(line.text)]
    if not rows:
        raise InputError(f"{path.name} holds no numbers")
    middle = rows[len(rows) // 2].text.strip()
    separator = next((mark for mark in ";\t," if mark in middle), None)
    # Columns that are lined up may have tabs and spaces mixed.
    if separator == "\t" and re.search(r"\S +\S", middle):
        separator = None
    rows = rows[_first_row(path, rows, separator) :]
    width = len(_cells(rows[0].text, separator))
    header = _header([line for line in lines if line.number < rows[0].number], separator, width)
    has_labels = len(header) > 1 and header[0].lower() in _ROW_LABELS
    values = _numbers(path, rows, separator, range(has_labels, width))
    columns: dict[str, list[int]] = {}
    for column, name in enumerate(header[has_labels:]):
        columns.setdefault(_name(name), []).append(column)
    arrays = {path.stem: np.atleast_1d(values.squeeze())}
    if len(columns) > 1 and any(map(_is_usual, columns)):
        arrays = {
            name: values[:, chosen if chosen[1:] else chosen[0]]
            for name, chosen in _in_plane(columns, values).items()
        }
    is_mixed = has_labels and not _is_sorted([_cells(row.text, separator)[0] for row in rows])
    for key, array in arrays.items():
        yield replace(in_memory(path, key, array), has_mixed_rows=is_mixed)


def _is_usual(name: str) -> bool:
    return name.lower() in ROLES or names_only_places(name)


def _is_sorted(labels: list[str]) -> bool:
    """Whether the labels are in the order in which files of those names would be read."""
    return list(in_order(dict.fromkeys(labels))) == labels


def _in_plane(columns: dict[str, list[int]], values: np.ndarray) -> dict[str, list[int]]:
    """The columns without a third coordinate of zeros, or vectors' zeros along that."""
    places = [name for name in columns if names_only_places(name)]
    coordinates = [column for name in sorted(places, key=axis_named) for column in columns[name]]
    if len(coordinates) != 3 or values[:, coordinates[2]].any():
        return columns
    third = [coordinates[2], *(chosen[2] for chosen in columns.values() if len(chosen) == 3)]
    idle = {column for column in third if not values[:, column].any()}
    kept = {name: [one for one in chosen if one not in idle] for name, chosen in columns.items()}
    return {name: chosen for name, chosen in kept.items() if chosen}


def _lines(path: Path) -> list[_Line]:
    """The lines that hold more than separators."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        if "\0" in file.read(4096):
            raise InputError(f"{path.name} is not text in UTF-8; if it is a table, save it as such")
        require_memory(
            COPIES * path.stat().st_size,
            f"{path.name}, which can only be loaded whole,",
            "save it as HDF5 or .npy, which are read in parts",
        )
        file.seek(0)
        lines = (_Line(number, text.rstrip()) for number, text in enumerate(file, 1))
        return [line for line in lines if line.text.strip(',;"\t \x1a')]


def _cells(text: str, separator: str | None) -> list[str]:
    """A line's cells, without quotes. A separator at its end starts none."""
    pattern = r'"[^"]*"|\S+' if not separator else rf'(?:^|{separator})( *"[^"]*"|[^{separator}]*)'
    start = " " if separator and text.startswith(separator) else ""
    return [cell.strip('" ') for cell in re.findall(pattern, start + text.rstrip(separator))]


def _first_row(path: Path, rows: list[_Line], separator: str | None) -> int:
    """Where the numbers start, below any titles and header."""
    for place, row in enumerate(rows):
        cells = _cells(row.text, separator)
        numbers = [bool(_NUMBER.fullmatch(cell)) for cell in cells]
        # A row with one faulty value is still a row, and is refused later.
        if not (numbers[0] or sum(numbers) > 1 or (separator and any(numbers))):
            continue
        # pandas calls the columns 0, 1, 2 and so on, and leaves the corner above its index empty.
        below = _cells(rows[-1].text, separator)
        counts = cells[1:] and cells == list(map(str, range(len(cells))))
        if counts and all(cell.lstrip("-").isdecimal() for cell in below):
            raise InputError(
                f"{path.name}: line {row.number} may be the columns' numbers, or values; "
                "delete it if it is a header, or else write its values as 0.0, 1.0 and so on"
            )
        is_corner = cells[0].lower() in _ROW_LABELS and (cells[0] or below[0].isdecimal())
        is_title = not numbers[0] and len(cells) < len(below) and place + 1 < len(rows)
        if not (counts or is_corner or is_title):
            return place
    raise InputError(f"{path.name} holds no table of numbers")


def _header(above: list[_Line], separator: str | None, width: int) -> list[str]:
    """The columns' names without their units, which may also have a line of their own."""
    lines = []
    for line in reversed(above[-2:]):
        comment = _COMMENT.match(line.text)
        cells = _cells(_UNIT.sub("", line.text[comment.end() if comment else 0 :]), separator)
        # The last columns may be empty.
        if len(cells) == width or (len(cells) > width and separator and not comment):
            lines.append(cells[:width])
    # A line of units alone leaves no names.
    for cells in filter(any, lines):
        if any(cell.lower() in _ROW_LABELS or _is_usual(_name(cell)) for cell in cells):
            return cells
    return []


def _name(cell: str) -> str:
    """A column's name. ParaView writes a vector as Points:0, Points:1 and Points:2."""
    return re.sub(r":\d$", "", cell)


def _numbers(path: Path, rows: list[_Line], separator: str | None, columns: range) -> np.ndarray:
    """(rows, columns). An empty cell is NaN, and any other that is no number is refused."""
    import pandas  # Slow to import.

    text = "\n".join(row.text.rstrip(separator) for row in rows).replace("−", "-")
    has_commas = separator != "," and "," in text
    if has_commas and ("." in text or not re.search(r"(?<!\d)0,|,(?!\d{3}(?!\d))", text)):
        row = next(row for row in rows if "," in row.text)
        cell = next(cell for cell in _cells(row.text, separator) if "," in cell)
        raise InputError(
            f"{path.name}: in line {row.number}, the comma of {cell!r} may mark decimals or "
            "thousands; write the numbers with a decimal point alone"
        )
    for row in rows:
        is_usual = separator and row.text.rstrip(separator).count(separator) + 1 == columns.stop
        if not is_usual and (count := len(_cells(row.text, separator))) != columns.stop:
            raise InputError(
                f"{path.name}: line {row.number} has {count} values, and line {rows[0].number} "
                f"has {columns.stop}; a table's rows must be equally long, with nan for any gap"
            )
    table = pandas.read_csv(
        io.StringIO(text.replace(",", ".") if has_commas else text),
        sep=separator or r"\s+",
        header=None,
        usecols=list(columns),
        skipinitialspace=True,
        low_memory=False,
    )
    for column in table.select_dtypes(exclude=["number", "bool"]):
        # Fortran writes its exponents with a D.
        cells = table[column].astype("string").str.strip().replace(r"(?<=\d)[dD]", "e", regex=True)
        is_text = cells.notna() & ~cells.str.fullmatch(_NUMBER.pattern, case=False, na=False)
        for place in np.flatnonzero(is_text | (cells.str.count(r"[.,]") > 1).fillna(False)):
            raise InputError(
                f"{path.name}: line {rows[place].number} has {cells[place]!r}, which is not a "
                "number; below its header, a table may hold only numbers such as 1.5 or 2e-3"
            )
        table[column] = [float(cell) for cell in cells.fillna("nan")]
    return table.to_numpy(float)
