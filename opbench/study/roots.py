"""The folders above a request's results folders: a study's, or a sweep's across protocols."""

from collections.abc import Sequence
from pathlib import Path

from ..config.resolve import Group, Request, singles_of
from ..core.errors import InputError
from ..core.record import Metric
from ..report import Summary
from ..store.folder import refuse_foreign
from .progress import say
from .repeating import (
    document_in,
    is_kept,
    keep_overview,
    keep_series,
    options_of,
    refuse_another_series,
    view_of,
)
from .reports import has_results, members_of, rewrite


class Roots:
    """Also those that the request is only a part of, whose tables would otherwise go stale."""

    def __init__(self, request: Request, folders: Sequence[Path]) -> None:
        self._request, self._folders = request, folders

    def keep(self) -> None:
        """Write their study files."""
        if isinstance(self._request, Group):
            _keep_root(self._request)
        for root in self._all():
            if root != self._own and "problems" in (document := document_in(root) or {}):
                keep_overview(root, document["problems"], view_of(document))

    def rewrite(self, metric: Metric, *, figures: bool) -> Summary | None:
        """Gives the report of the request's own root."""
        summaries = {
            root: rewrite(root, metric, figures=figures)
            for root in self._all()
            if has_results(root)
        }
        return summaries.get(self._own) if self._own else None

    @property
    def _own(self) -> Path | None:
        return self._request.root.resolve() if isinstance(self._request, Group) else None

    def _all(self) -> list[Path]:
        """Innermost first."""
        roots: list[Path] = []
        for folder in map(Path.resolve, self._folders):
            while (root := folder.parent) not in roots and (
                root == self._own or (is_kept(root) and folder in members_of(root))
            ):
                roots.append(folder := root)
        return sorted(roots, key=lambda root: -len(root.parts))


def _keep_root(group: Group) -> None:
    for member in group.members.values():
        if isinstance(member, Group):
            _keep_root(member)
    if group.series:
        keep_series(group.root, group.series, list(group.members))
    else:
        for name in (document_in(group.root) or {}).get(
            "problems", {}
        ).keys() - group.members.keys():
            say(f"{name} is no longer in the study, so it leaves the overview. Its folder stays.")
        keep_overview(group.root, group.members, group.view)


def check_roots(request: Request | None) -> None:
    if not isinstance(request, Group):
        return
    refuse_foreign(request.root)
    if (request.root / "records").is_dir():
        raise InputError(f"{request.root} holds the results of one problem; choose another --out")
    if request.series:
        refuse_another_series(
            request.root, request.series, options_of(next(singles_of(request)).config)
        )
    for member in request.members.values():
        check_roots(member)
