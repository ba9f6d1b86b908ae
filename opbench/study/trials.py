"""The trials of one problem's searches, as the runs of a results folder that has no tables."""

from ..config.resolve import Single
from ..core.record import Record
from ..store.folder import Folder
from ..store.reuse import can_reuse
from ..store.run import Run
from .problem import problem_of
from .progress import say
from .study import Study
from .tuning import Search, trial_name, write_trials


class Trials(Study):
    def __init__(self, study: Study) -> None:
        self.study, config = study, study.config
        path = study.path / "tuning"
        # A resolution that is added later must not change the settings of the others.
        records = Folder(path).current.values()
        first = min([record.resolution for record in records] or study.problem.resolutions)
        tuned_at = {
            each.operator.name: each.resolution for each in records if each.status != "skipped"
        }
        problem = {
            "validation": True,
            "transfer": (),
            "resolutions": (first,),
        }
        config = config.model_copy(
            update={
                "problem": config.problem.model_copy(update=problem),
                "rows": config.rows.model_copy(update={"seeds": (0,)}),
                "running": config.running.model_copy(update={"out": path}),
            }
        )
        single = Single(study.name, config)
        self._set_up(single, study.machine, problem_of(config, held=study.problem.protocol))
        self.searches = []
        for row, present in (each for each in study.plan.described if each[0].tune):
            own = sorted(row.resolutions or study.problem.resolutions)
            order = dict.fromkeys([tuned_at.get(trial_name(present, 1), first), *own])
            self.searches.append(Search(row, present, row.tune, path, list(order)))
        self.budget = " or ".join(map(str, sorted({row.tune for row in study.rows if row.tune})))
        self._round: dict[str, Search] = {}

    def introduce(self) -> None:
        protocol = self.problem.protocol
        say(
            f"[{self.name}] "
            * bool(self.name)
            + f"Tuning: {self.budget} trials for each trained row, "
            f"at s={self.problem.resolutions[0]} if it runs there, "
            f"on {protocol.train_size} training rows and {protocol.test_size} held out of them."
        )

    def plan_round(self) -> bool:
        """Whether there is one."""
        keep = not self.config.running.dry_run
        searches = [
            each
            for each in self.searches
            if not (each.is_over or each.present.info.name in self.study.untuned)
        ]
        rows = [(row, search) for search in searches for row in search.next_rows(keep=keep)]
        self._round = {row.name: search for row, search in rows}
        self.rows = [row for row, _ in rows]
        if self.rows:
            self.folder = self._open_folder()
            self.replan()
        return bool(self.rows)

    def look_up(self) -> None:
        """In place of training, for a dry run."""
        self.pending = {each.run.key: [each] for each in self.left()}

    def close_round(self) -> None:
        """A search whose trials have not all ended waits for a later command."""
        runs = {each.run.info.name: each for each in self.plan.runs}
        self.study.untuned |= {
            search.present.info.name
            for name, search in self._round.items()
            if runs[name].run.key in self.pending
        }
        for name, search in self._round.items():
            if search.present.info.name not in self.study.untuned:
                search.take(runs[name].settled or self._outcome(runs[name].run))
        if not self.config.running.dry_run:
            write_trials(self.path, self.searches)

    def _outcome(self, run: Run) -> Record:
        if self.config.running.dry_run and (found := self._reusable(run)):
            return found
        record = self.folder.current[run.cell]
        failure = record.replacement_failure
        return run.record("failed", reason=failure) if failure else record

    def conclude(self) -> bool:
        """Plan the study again with the winners, and tell whether every search is over."""
        if unfinished := [each for each in self.searches if not each.is_over]:
            counts = (f"{each.present.info.name} {len(each.trials)}" for each in unfinished)
            say(f"  Trials done, of {self.budget}: {', '.join(counts)}.")
        for search in (each for each in self.searches if each.is_over):
            name = search.present.info.name
            subject = f"{self.name}: " * bool(self.name) + name
            if tuning := search.outcome():
                search.row.tuned[name] = tuning
                settings = ", ".join(f"{option}={value}" for option, value in tuning.winner.items())
                say(
                    f"  {subject}: the best trial has {settings}, "
                    f"with validation error {tuning.error:.4g}"
                )
            elif not search.is_pointless:
                say(f"  {subject}: no trial finished, so it is not tuned")
        self.study.replan()
        return not unfinished

    def _reusable(self, run: Run) -> Record | None:
        """A failed trial is spent like any other, or a search on a cluster might never end."""
        if found := super()._reusable(run):
            return found
        record = self.folder.current.get(run.cell)
        if self.retraining or not (record and record.status == "failed"):
            return None
        return record if can_reuse(record, run.present) else None

    def rewrite_tables(self, wait: float = 0) -> None:
        pass
