"""The reference results that come with opbench, which --reference lends to a folder."""

from collections import defaultdict
from importlib.resources import files
from pathlib import Path

from ..core.io import digest
from ..core.protocol import Protocol
from ..core.record import Record
from . import layout
from .folder import protocol_in
from .records import read_records
from .reuse import can_reuse, settings_of
from .run import Run


class Reference:
    """The reference results of one protocol. It is false if there are none."""

    def __init__(self, protocol: Protocol) -> None:
        # By all that decides a result, but for its resolution and seed.
        self._by_model: dict[str, list[Record]] = defaultdict(list)
        for folder in folders():
            held = protocol_in(folder)
            if held and held.identity() == protocol.identity():
                for record in read_records(layout.records_directory(folder))[0].values():
                    # A user's code, such as an optimiser, is not known to be the same here.
                    if record.status == "ok" and not (record.fingerprint or record.outdated):
                        self._by_model[_model_of(record)].append(record)

    def __bool__(self) -> bool:
        return bool(self._by_model)

    def has_model(self, run: Run) -> bool:
        """Whether it has a result of this very model, at any resolution and seed."""
        return any(can_reuse(record, run) for record in self._alike(run))

    def lent(self, run: Run) -> Record | None:
        """A run's result, without the weights and the times, which were another machine's."""
        for record in self._alike(run):
            is_its_cell = (record.resolution, record.seed) == (run.resolution, run.seed)
            if is_its_cell and can_reuse(record, run):
                return record.replaced(
                    is_reference=True,
                    counted=record.costs,
                    weights=None,
                    timing=None,
                    earlier_timings=(),
                    untimed=None,
                )
        return None

    def _alike(self, run: Run) -> list[Record]:
        return self._by_model.get(_model_of(run), []) if run.is_built_in else []


def folders() -> list[Path]:
    return sorted(found.parent for found in Path(str(files("opbench_reference"))).glob("*/records"))


def _model_of(run: Run | Record) -> str:
    return digest(settings_of(run, cell=False))
