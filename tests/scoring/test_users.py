"""Users' metrics: what they are given, their check in the plan, their versions and their faults."""

import pickle
from functools import partial
from textwrap import dedent
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import opbench
from opbench import InputError, Task
from opbench.objectives.direct import Direct
from opbench.plugins.reads import Watcher
from opbench.scoring import predict
from opbench.scoring.evaluate import score_test_set
from opbench.scoring.metrics import METRICS, find_metrics
from opbench.scoring.users import check_metric
from opbench.training.model import Model
from tests.scoring.replay import fields, figures, replay_of, replayed

FOUND, TRUE = fields(7, 3, 2, 8)
GAP = "(predictions - targets).abs().flatten(1).mean(1)"


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def checked(given, setting=None):
    """A metric as the plan leaves it, from its text or from a function."""
    text = given if isinstance(given, str) else "(callable) own"
    problem = SimpleNamespace(objects={} if text is given else {text: given}, directory=None)
    model, objective, samples = setting or replay_of(FOUND, TRUE)
    return check_metric(find_metrics([text], problem)[0], objective, model.task, samples)


def written(code, name="physics.py"):
    with open(name, "w") as file:  # noqa: PTH123
        file.write("import numpy as np, opbench, torch\n" + dedent(code))
    return f"{name}:own"


def returning(expression, decorator=""):
    return checked(written(f"{decorator}\ndef own(predictions, targets):\n    return {expression}"))


@pytest.mark.parametrize("reduce", ["mean", "median", "rms", "max"])
def test_a_metric_is_reduced_as_it_declares_in_the_datas_own_units(reduce):
    metric = returning(GAP, f"@opbench.metric(label='Gap', reduce='{reduce}', by_channel=True)")
    outcome = replayed(FOUND, TRUE, [pickle.loads(pickle.dumps(metric))], scales=(1.0, 9.0))
    by_name = {"mean": np.mean, "median": np.median, "max": np.max}
    pool = by_name.get(reduce, lambda values: np.sqrt(np.mean(values**2)))
    gaps, score = (FOUND.double() - TRUE).abs().numpy(), outcome.test_set.metrics["own"]
    assert outcome.scores["own"] == pytest.approx(gaps.mean((1, 2, 3)))
    assert (score.label, score.value) == ("Gap", pytest.approx(pool(gaps.mean((1, 2, 3)))))
    assert score.channels[1] == pytest.approx(pool(gaps[:, :, 1].mean((1, 2))))


@pytest.mark.parametrize("reduce", ["relative", "median", "r2", "spearman"])
def test_pairs_are_reduced_over_all_samples_whatever_the_batch(monkeypatch, reduce):
    monkeypatch.setattr(predict, "POINTS_AT_ONCE", 24)
    pair = "predictions.flatten(1).mean(1).round(decimals=1), targets.flatten(1).mean(1).numpy()"
    metric = returning(pair, f"@opbench.metric(reduce='{reduce}')")
    found, true = (side.double().flatten(1).mean(1).numpy() for side in (FOUND, TRUE))
    found = found.round(1)
    assert len(set(found)) < len(found)
    expected = {
        "relative": abs(found / true - 1).mean(),
        "median": np.median(abs(found / true - 1)),
        "r2": 1 - ((found - true) ** 2).mean() / true.var(),
        "spearman": stats.spearmanr(found, true).statistic,
    }
    assert figures(FOUND, TRUE, [metric])["own"] == pytest.approx(expected[reduce])
    assert metric.higher_is_better == (reduce in ("r2", "spearman"))


@pytest.mark.parametrize(("reduce", "kind"), [("r2", "no_variation"), ("relative", "zero_target")])
def test_a_quantity_that_is_always_zero_has_no_figure(reduce, kind):
    metric = returning(f"{GAP}, torch.zeros(len(targets))", f"@opbench.metric(reduce='{reduce}')")
    assert figures(FOUND, TRUE, [metric]) == {"own": kind}


def test_it_gets_what_it_names_in_a_rollout_and_outside_one():
    def own(predictions, targets, task, mask, points, inputs):
        assert points[0, 0].tolist() == pytest.approx(np.arange(8) * task.lengths[0] / 8)
        assert (inputs.ndim, mask.ndim) == (3, 4 if task.history else 3)
        assert predictions.ndim == targets.ndim == mask.ndim
        return (mask * torch.ones_like(targets)).flatten(1).sum(1)

    mask = torch.arange(8) <= torch.arange(7)[:, None]
    outcome = replayed(
        FOUND,
        TRUE,
        [checked(own, replay_of(FOUND, TRUE, lengths=(4.0,)))],
        mask=mask,
        lengths=(4.0,),
    )
    assert outcome.scores["own"] == [6 * count for count in range(1, 8)]
    model = Model(nn.Identity(), Task((8,), 2, 2, lengths=(2.0,)), False)
    direct = model, Direct(), {"inputs": FOUND[:, 0], "targets": TRUE[:, 0]}
    assert score_test_set(*direct, [checked(own, direct)]).scores["own"] == [16] * 7


@pytest.mark.parametrize(
    ("expression", "decorator", "words"),
    [
        ("1 / 0", "", "ZeroDivisionError"),
        ("__import__('sys').exit(3)", "", "SystemExit"),
        ("(predictions - targets).mean()", "", "one number for a batch"),
        ("(predictions - targets).mean((0, 2, 3))", "", r"shape \(3,\)"),
        (f"{GAP}[:, None]", "", r"shape \(4, 1\)"),
        ("predictions.mean(), targets.mean()", "", "one number for a batch"),
        ("None", "", "NoneType"),
        ("{'a': 1}", "", "dict"),
        (f"{GAP} * 1j", "", "complex"),
        (f"{GAP} / targets.abs().mean()", "", "depends on the others"),
        (GAP, "@opbench.metric(reduce='r2')", "takes a pair"),
        (GAP, "@opbench.metric(reduce='sum')", "choose from mean"),
        (GAP, "@opbench.metric('Gap')", "label='Gap'"),
        (GAP, "@lambda f: lambda p, t, weights: 0", "may name inputs, points, mask and task"),
        ("(", "", "SyntaxError"),
    ],
)
def test_the_plan_refuses_a_metric_that_could_not_score(expression, decorator, words):
    with pytest.raises(InputError, match=f"the metric physics.py:own fails: .*{words}"):
        returning(expression, decorator)


def test_names_that_would_share_a_column_are_refused():
    texts = [written("def own(p, t): pass", name) for name in ("a.py", "b.py")]
    with pytest.raises(InputError, match="both be called 'own'"):
        find_metrics(texts)
    with pytest.raises(InputError, match="every run stores"):
        find_metrics(["a.py:rel_l2"])


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("raise KeyError('late')", "metric_error"),
        ("raise SystemExit", "metric_error"),
        ("return torch.ones(3, 3)", "metric_error"),
        ("return torch.full((len(targets),), torch.nan)", "metric_not_finite"),
        ("return torch.full((len(targets),), torch.inf)", "metric_not_finite"),
        ("raise opbench.Unsupported('it is too long')", "unsupported"),
        ("predictions.zero_(), targets.zero_(), inputs.zero_()", None),
        ("torch.set_default_dtype(torch.float64)", None),
    ],
)
def test_a_later_fault_costs_only_its_own_cell(fault, kind):
    code = f"""
    def own(predictions, targets, inputs):
        if len(targets) == 7:
            {fault}
        return {GAP}
    """
    found = figures(FOUND, TRUE, ["mse", checked(written(code)), "mae"], diagnose=True)
    own = found.pop("own")
    assert own == kind if kind else isinstance(own, float)
    assert found == figures(FOUND, TRUE, ["mse", "mae"])
    assert torch.get_default_dtype() == torch.float32


def test_a_metric_may_be_a_module_in_float32_that_squeezes_and_draws(monkeypatch):
    code = """
    class own(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.project = torch.nn.Linear(8, 1)

        def forward(self, predictions, targets):
            return self.project(predictions - targets).squeeze().mean((1, 2))
    """
    metric = checked(written(code))
    together = figures(FOUND, TRUE, [metric])["own"]
    monkeypatch.setattr(predict, "POINTS_AT_ONCE", 1)
    assert figures(FOUND, TRUE, [checked("physics.py:own")])["own"] == pytest.approx(together, 1e-4)


PROJECT = f"""
import helper

def unrelated():
    return 1

def own(predictions, targets):
    import late
    return helper.A * late.B * float(np.loadtxt("factor.txt")) * {GAP}
"""


@pytest.mark.parametrize(
    ("file", "old", "new", "changes"),
    [
        ("physics.py", "import late", "import late  # why\n", False),
        ("physics.py", "return 1", "return 2", False),
        ("helper.py", "A = 1", '"""About."""\nA = 1', False),
        ("physics.py", "abs()", "square()", True),
        ("physics.py", "def own", "@opbench.metric(higher_is_better=True)\ndef own", True),
        ("helper.py", "1", "2", True),
        ("late.py", "1", "2", True),
        ("factor.txt", "1", "2", True),
    ],
)
def test_the_version_follows_all_that_decides_the_values(tmp_path, file, old, new, changes):
    for name, text in {"helper.py": "A = 1", "late.py": "B = 1", "factor.txt": "1"}.items():
        (tmp_path / name).write_text(text)
    planned = checked(written(PROJECT))
    score = replayed(FOUND, TRUE, [checked("physics.py:own")]).test_set.metrics["own"]
    (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
    assert checked("physics.py:own").is_scored(score) != changes
    # A job that was planned before the edit must not store new values under the old version.
    assert figures(FOUND, TRUE, [planned])["own"] == ("edited" if changes else score.value)


def test_a_file_that_only_one_test_set_reads_is_known_too_and_is_not_the_models(tmp_path):
    code = f"""
    def own(predictions, targets):
        return float(np.loadtxt(f"{{targets.shape[-1]}}.txt")) * {GAP}
    """
    for name in "8.txt", "16.txt":
        (tmp_path / name).write_text("1")
    metric, of_model = checked(written(code)), Watcher({})
    with of_model.watching():
        score = replayed(*fields(2, 3, 2, 16), [metric]).test_set.metrics["own"]
    assert metric.is_scored(score)
    assert not [name for name in of_model.reads(tmp_path).files if name.endswith(".txt")]
    (tmp_path / "16.txt").write_text("2")
    assert not checked("physics.py:own").is_scored(score)


def test_an_object_from_python_is_known_by_the_values_that_it_holds():
    @opbench.metric(higher_is_better=True)
    def weighed(predictions, targets, weights):
        return ((predictions - targets) * weights).flatten(1).mean(1)

    one, same, other = (
        checked(partial(weighed, weights=torch.full((8,), w))) for w in (1.0, 1.0, 2.0)
    )
    assert one.version == same.version != other.version
    assert one.higher_is_better
    sent = pickle.loads(pickle.dumps(other))
    assert figures(FOUND, TRUE, [sent])["own"] == pytest.approx(
        2 * float((FOUND - TRUE).mean()), 1e-4
    )


def test_an_object_that_this_command_lacks_keeps_its_scores_and_gives_no_others():
    (metric,) = find_metrics(["(callable) own"])
    assert metric.is_scored(METRICS["mse"].score(value=1).replaced(version="earlier"))
    assert figures(FOUND, TRUE, [metric]) == {"own": "metric_missing"}


def test_a_metric_is_found_in_a_module():
    written(f"def own(predictions, targets):\n    return {GAP}", "conserved.py")
    found = figures(FOUND, TRUE, [checked("conserved:own"), "mae"])
    assert found["own"] == pytest.approx(found["mae"])
