"""What commands leave out in order to start quickly, and that it never shows."""

import json
import subprocess
import sys
from pathlib import Path

import cpuinfo
import pytest

import opbench
from opbench.config.names import registered
from opbench.core.host import processor
from opbench.listing import listing
from opbench.report import write_report
from opbench.report.figures import gallery
from opbench.study import redrawing
from opbench.study import reports as summary
from tests.studies import TINY, TINY_WORDS, command


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_built_in_is_listed_without_torch_as_it_is_with_it():
    import torch  # noqa: F401

    printed = python(
        "import sys; from opbench.listing import listing; print(listing(), end='')\n"
        "assert 'torch' not in sys.modules and 'opbench_baselines.fno' not in sys.modules"
    )
    assert printed == listing()
    assert all(f"  {name}: " in printed for name in registered())


def test_an_operator_whose_options_need_torch_is_listed_with_torch(tmp_path):
    (tmp_path / "typed.py").write_text(
        "import torch\ndef build(task, *, kind=torch.float16, tiny=torch.finfo().bits): ..."
    )
    printed = python(
        "import opbench_baselines\n"
        f"opbench_baselines.__path__.append({str(tmp_path)!r})\n"
        "from opbench import listing, registry\n"
        "registry.registered().clear()\n"
        "registry.registered()['typed'] = 'opbench_baselines.typed:build'\n"
        "print(listing.listing())"
    )
    assert "kind=torch.float16, tiny=32" in printed


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere py-cpuinfo is asked itself")
def test_the_processor_has_the_name_that_stored_times_have():
    assert processor() == cpuinfo.get_cpu_info()["brand_raw"]


def test_a_plan_imports_what_it_uses_and_only_the_first_worker_waits_for_it(project):
    Path("spy.py").write_text(
        "import sys\n"
        "print('found', [name for name in ('neuralop', 'torch._dynamo') if name in sys.modules])\n"
        "import neuralop\n"
        "from net import build"
    )
    printed = command("run", *TINY_WORDS, "--models", "spy.py:build", "--dry-run").stdout
    first, *later = (line for line in printed.splitlines() if line.startswith("found"))
    assert (first, {*later}) == ("found []", {"found ['neuralop']"})


def _edit_record():
    (path,) = Path("out/records").glob("*.json")
    record = json.loads(path.read_text())
    # Only the page shows it.
    record["environment"]["platform"] = "another"
    path.write_text(json.dumps(record))


def _highlight():
    path = Path("out/study.toml")
    path.write_text('highlight = ["linear"]\n' + path.read_text())


def test_a_report_is_drawn_again_exactly_when_it_would_differ(project, hurried, monkeypatch):
    drawn = []
    monkeypatch.setattr(summary, "write_report", write_report)
    monkeypatch.setattr(gallery, "draw_figures", lambda *_: drawn.append(1) or [])

    def draws(action):
        drawn.clear()
        action()
        return bool(drawn)

    def run():
        opbench.run(models="linear", **TINY)

    def rewrite(metric="rel_l2"):
        summary.rewrite(Path("out"), metric, figures=True)

    assert (draws(run), draws(run)) == (True, False)
    assert draws(lambda: summary.report_on([Path("out")], "rel_l2"))
    changes = [
        lambda: Path("out/report.html").unlink(),
        lambda: Path("out/report.html").write_text("edited"),
        lambda: Path("out/.report.json").write_text("{"),
        lambda: summary.report_on([Path("out")], "rel_l2", chosen={"digits": 2}),
        lambda: rewrite("rel_h1"),
        lambda: monkeypatch.setattr(redrawing, "_INSTALLATION", "upgraded"),
        _edit_record,
        _highlight,
    ]
    for change in changes:
        change()
        assert (draws(rewrite), draws(rewrite)) == (True, False), changes.index(change)
    assert "another" in Path("out/report.html").read_text()


def test_an_upgraded_library_is_another_installation(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    before = redrawing._installation()
    (tmp_path / "matplotlib-99.dist-info").mkdir()
    assert redrawing._installation() != before
