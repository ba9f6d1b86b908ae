"""Reading and writing the files of records."""

import json
from pathlib import Path

from pydantic import ValidationError

from ..core.errors import InputError
from ..core.io import write_file
from ..core.record import FORMAT, Record
from ..core.scores import MAIN_METRIC, TEST
from .migrations import migrated


class DamagedRecord(ValueError):
    """A file that is not a whole record. The message names it and says why."""


def write_record(path: Path, record: Record) -> None:
    write_file(path, record.model_dump_json(by_alias=True) + "\n")


def read_record(path: Path) -> Record:
    """A record of any released format, in today's. The file is left as it is.

    Raises `DamagedRecord`, or `InputError` if a newer opbench wrote it.
    """
    try:
        content = json.loads(path.read_bytes())
        version = content["format"]
        if version <= FORMAT:
            record = Record.model_validate(migrated(content, path))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise DamagedRecord(f"{path.name} is damaged ({place}: {first['msg']})") from error
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedRecord(f"{path.name} is damaged (not a record in JSON)") from error
    if version > FORMAT:
        raise InputError(
            f"{path} has record format {version}, and this opbench reads up to {FORMAT}: "
            "upgrade opbench"
        )
    if (record.status == "ok") != bool(record.scores.get(TEST, {}).get(MAIN_METRIC)):
        raise DamagedRecord(f"{path.name} is damaged (its status and its scores disagree)")
    return record


def read_records(directory: Path) -> tuple[dict[Path, Record], list[str]]:
    """The records directly in a directory, by path, and a line about each damaged one."""
    records, damaged = {}, []
    for path in sorted(directory.glob("*.json")):
        try:
            records[path] = read_record(path)
        except DamagedRecord as error:
            damaged.append(str(error))
    return records, damaged
