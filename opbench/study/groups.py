"""The folders above results folders: that of a study's problems, and that of a series."""

from pathlib import Path

from ..config.options import ScoringOptions
from ..config.saving import problem_keys, save_overview, save_series, without_option
from ..config.study import Group, Study
from ..config.study_file import (
    FILE_NAME,
    VIEW_KEYS,
    Decisions,
    has_header,
    member_folder,
    relocated,
    series_of,
    view_of,
)
from ..config.view import View
from ..core.errors import InputError
from ..store.folder import refuse_foreign, saved_study
from .progress import say
from .reports import folders_under

# The keys in which the folders of one series may differ.
_FREE_KEYS = {
    *("models", "seeds", "resolutions", "tune", "match_parameters", "param"),
    *("transfer", "periodic", *ScoringOptions.model_fields, *VIEW_KEYS, *Decisions.model_fields),
}


def check_groups(study: Study) -> None:
    """Refuse a folder that holds something else."""
    for group in study.groups:
        refuse_foreign(group.root)
        if (group.root / "records").is_dir():
            raise InputError(f"{group.root} holds the results of one problem; choose another --out")
        if group.series:
            _refuse_another_series(study, group, group.series)


def roots_of(study: Study) -> list[Path]:
    """The folders whose tables include this study's, the innermost first.

    A command on one folder of a larger study counts too, or that study's overview would go stale.
    """
    own = {group.root.resolve() for group in study.groups}
    roots: list[Path] = []
    for experiment in study.experiments:
        folder = experiment.folder.resolve()
        for root in folder.parents:
            holds_it = root in own or (
                has_header(root / FILE_NAME) and folder in folders_under(root)
            )
            if root in roots or not holds_it:
                break
            roots.append(root)
            folder = root
    return sorted(roots, key=lambda root: -len(root.parts))


def save_groups(study: Study) -> None:
    """Write each root's study.toml, from those of the folders under it."""
    for group in study.groups:
        saved = saved_study(group.root)
        if group.series:
            first = member_folder(group.root, group.members[0], group.series)
            save_series(group, saved_study(first) or {}, saved)
            continue
        for name in (saved or {}).get("problems", {}).keys() - set(group.members):
            say(f"{name} is no longer in the study, so it leaves the overview. Its folder stays.")
        _save_overview(group.root, group.members, group.view)
    for root in roots_of(study):
        document = saved_study(root) or {}
        if root != study.folder.resolve() and "problems" in document:
            _save_overview(root, tuple(document["problems"]), view_of(document))


def _save_overview(root: Path, names: tuple[str, ...], view: View) -> None:
    documents = {name: saved_study(member_folder(root, name)) for name in names}
    save_overview(root, {name: found for name, found in documents.items() if found}, view)


def _refuse_another_series(study: Study, group: Group, option: str) -> None:
    """Refuse a root whose folders differ in more than the option, since they join in one curve."""
    if not (saved := saved_study(group.root)):
        return
    problem = next(one.problem for one in study.experiments if one.folder.parent == group.root)
    asked = relocated(problem_keys(problem), Path(), Path())
    ours, theirs = without_option(asked, option), without_option(saved, option)
    keys = sorted({*ours, *theirs} - _FREE_KEYS)
    if different := [key for key in keys if ours.get(key) != theirs.get(key)]:
        details = f"they differ in {', '.join(different)}"
    elif (series_of(saved) or [""])[0] != option:
        details = f"it is no sweep of {option}"
    else:
        return
    raise InputError(f"{group.root} holds another study ({details}); choose another --out")
