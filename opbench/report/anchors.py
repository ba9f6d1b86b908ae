"""LaTeX labels, which differ between folders and stay the same as operators and seeds are added."""

import re
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..core.io import digest, file_name
from ..core.protocol import Protocol
from ..core.record import Metric, ModelInfo
from .naming import slug


@dataclass(frozen=True)
class Anchor:
    """What all the labels of one report are made from."""

    prefix: str
    identity: tuple[Any, ...] = ()
    # Names of folders. Empty for the one that opbench chooses, which its protocol tells apart.
    place: tuple[str, ...] = ()

    def label(self, kind: str, metric: Metric = "rel_l2", subject: str = "") -> str:
        mark = digest([*self.identity, subject, *self.place])[:6]
        parts = [self.prefix, kind, subject, "" if metric == "rel_l2" else metric, *self.place]
        return "-".join(filter(None, map(slug, [*parts, mark])))


def place_of(out: Path) -> tuple[str, ...]:
    """A study's problem is known by the study's folder too."""
    out = out.resolve()
    try:
        study = tomllib.loads((out.parent / "study.toml").read_text("utf-8-sig"))
    except (OSError, ValueError):
        return (out.name,)
    return (out.parent.name, out.name) if "problems" in study else (out.name,)


def anchor_of(protocol: Protocol, operators: list[ModelInfo], place: tuple[str, ...]) -> Anchor:
    swept = sorted(
        {(each.swept_from, name) for each in operators if each.swept_from for name in each.swept}
    )
    anchor = Anchor(protocol.suite, (protocol.identity(), swept))
    usual = len(place) == 1 and _is_default(place[0], protocol, [name for _, name in swept])
    return anchor if usual else replace(anchor, place=place)


def _is_default(name: str, protocol: Protocol, options: list[str]) -> bool:
    """Whether a run without --out could have named the folder so."""
    plain = protocol.data.generated and not protocol.validation
    spelled = (
        f"-{protocol.recipe.epochs}epochs-{protocol.train_size}rows"
        f"{'-validation' * protocol.validation}-{digest(protocol.identity())[:6]}"
    )
    middle = spelled if not plain else f"(-quick|{spelled})" if protocol.cuts else ""
    # The records do not hold which of the row's names --param was given.
    swept = "|".join(re.escape(option.lower()) for option in options)
    ending = rf"(-sweep-(.*\.)?({swept})(-[0-9a-f]{{6}})?)*" if options else ""
    return bool(re.fullmatch(re.escape(file_name(protocol.suite)) + middle + ending, name))
