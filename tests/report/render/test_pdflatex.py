"""The LaTeX files, compiled by pdflatex."""

import re
import shutil
import subprocess

import pytest

from opbench.papers.mcno.convergence import measure
from opbench.report import Quoted, View, write_report, write_tables
from tests.report.shapes import airfoil, mesh_study, plate, rollout_study
from tests.report.synthetic import (
    AWKWARD,
    BURGERS,
    REVIEWED,
    awkward_study,
    crowded_study,
    darcy_study,
    fine_tuning,
    marked_study,
    paper_study,
    problems,
    raised,
    record,
    reviewed_study,
    save,
    sizes,
    swept,
    tuned,
)

pytestmark = pytest.mark.external


STUDIES = {
    "paper": paper_study,
    "awkward": awkward_study,
    "crowded": crowded_study,
    "darcy": darcy_study,
    "marked": marked_study,
    "sweep": lambda: [swept(n, seed=seed, error=1 / n) for n in (25, 50, 200) for seed in (0, 1)],
    "rollout": lambda: rollout_study(nodes=plate(12)),
    "waves": rollout_study,
    "airfoil": lambda: mesh_study(
        airfoil(),
        grid=(221, 51),
        suite="airfoil",
        reading={"published": True},
    ),
    "failed": lambda: [record(failure=raised("/a/long/path" * 40))],
}


def run(program, *arguments, directory):
    assert shutil.which(program), f"{program} is not on PATH"
    done = subprocess.run(
        [program, *arguments], cwd=directory, capture_output=True, text=True, errors="replace"
    )
    assert done.returncode == 0, done.stdout[-2000:]
    return done.stdout


def compile_cleanly(directory, name):
    arguments = ("-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", name)
    run("pdflatex", *arguments, directory=directory)
    if r"\bibdata" in (directory / f"{name}.aux").read_text():
        run("bibtex", name, directory=directory)
    run("pdflatex", *arguments, directory=directory)
    log = (directory / f"{name}.log").read_text(errors="replace")
    assert not re.findall(".*(?:Overfull|too large|multiply defined|Missing character).*", log)
    # Where LaTeX's default fonts lack an outline, it takes a bitmap.
    assert not re.search(r"\.\d+pk", log.replace("\n", ""))


def compile_with_booktabs(directory, sources, options=""):
    inputs = "".join(rf"\input{{{source.name}}}\clearpage" for source in sources)
    (directory / "paper.tex").write_text(
        rf"\documentclass[{options}]{{article}}\usepackage{{booktabs}}"
        rf"\begin{{document}}{inputs}\end{{document}}"
    )
    compile_cleanly(directory, "paper")


@pytest.mark.parametrize("study", STUDIES)
def test_the_preview_compiles_with_nothing_overfull(tmp_path, study):
    write_report(save(tmp_path, STUDIES[study]()))
    compile_cleanly(tmp_path, "preview")


def pasted(directory):
    return [*sorted(directory.glob("table*.tex")), directory / "setup.tex"]


@pytest.mark.parametrize("options", ["10pt", "12pt", "twocolumn"])
@pytest.mark.parametrize("study", ["paper", "awkward", "marked", "darcy", "waves", "airfoil"])
def test_tables_and_setup_need_only_booktabs(tmp_path, study, options):
    write_tables(save(tmp_path, STUDIES[study]()))
    compile_with_booktabs(tmp_path, pasted(tmp_path), options)


@pytest.mark.parametrize("text", ["noisy", " ".join(AWKWARD), "W" * 60])
def test_a_dozen_metrics_test_sets_comparisons_and_gains_compile(tmp_path, text):
    folder = save(tmp_path / "scores", reviewed_study(label=text, family=text))
    write_report(folder, REVIEWED, view=View(against="fno"))
    compile_cleanly(folder, "preview")
    compile_with_booktabs(folder, pasted(folder), "twocolumn")
    write_report(fine_tuning(tmp_path, text), out=tmp_path, series="train_size")
    compile_cleanly(tmp_path, "preview")


def test_the_bare_tabular_compiles(tmp_path):
    write_tables(save(tmp_path, marked_study()))
    (tmp_path / "mine.tex").write_text(r"\begin{table}\centering\input{tabular}\end{table}")
    compile_with_booktabs(tmp_path, [tmp_path / "mine.tex"])


@pytest.mark.parametrize("kind", ["overview", "awkward", "series"])
def test_reports_of_several_protocols_compile(tmp_path, kind):
    out, folders = tmp_path / "out", (sizes if kind == "series" else problems)(tmp_path)
    quoted = [Quoted(label="LSM", cite="wu_2023:lsm", errors={"flow": 0.15})]
    if kind == "awkward":
        folders = dict.fromkeys(AWKWARD, folders["kdv"])
        folders["W" * 60] = save(tmp_path / "long", [tuned(name) for name in AWKWARD])
        quoted = [Quoted(label=text, cite=text, errors={text: 1e-9}) for text in AWKWARD]
    view = View(quoted=quoted, latex={"fno": r"[Ours] ($\gamma = 1$)"})
    write_report(folders, out=out, view=view, series="train_size" if kind == "series" else None)
    compile_cleanly(out, "preview")
    compile_with_booktabs(out, pasted(out), "twocolumn")


@pytest.mark.parametrize("options", ["10pt", "twocolumn"])
@pytest.mark.parametrize("columns", [("error",), ("error", "time")])
def test_every_mark_at_once_takes_three_lines(tmp_path, columns, options):
    folders = {"a": save(tmp_path / "a", marked_study())}
    folders["b"] = save(tmp_path / "b", [tuned("fno", model={"source": "other.py:fno"})])
    view = View(columns=columns, quoted=[Quoted(label="LSM", errors={"a": 0.1})])
    write_tables(folders, out=tmp_path, view=view)
    source = (tmp_path / "table.tex").read_text()
    key = source.splitlines()[-2]
    assert key.count("superscript") == 9 + len(columns)
    counted = key.replace(r"\par}", r"\par\edef\lines{\the\prevgraf}\typeout{lines: \lines}}")
    (tmp_path / "table.tex").write_text(source.replace(key, counted))
    compile_with_booktabs(tmp_path, [tmp_path / "table.tex"], options)
    assert re.search("lines: [23]$", (tmp_path / "paper.log").read_text(), re.MULTILINE)


def test_every_layout_fits_and_every_known_character_sets(tmp_path):
    characters = "".join(
        map(chr, [*range(33, 0x180), *range(0x391, 0x3CA), *range(0x2010, 0x2090)])
    )
    sources = []
    for count in range(1, 7):
        for length in (1, 4, 7, 12):
            records = [
                record(name, s, seed, error * (1 + seed), notes=(characters,))
                for name, error in (("Mw" * length, 3e-5), ("b", 120))
                for s in BURGERS[:count]
                for seed in range(1 + length % 2)
            ]
            folder = tmp_path / f"{count}-{length}"
            write_tables(save(folder, records))
            for name in ("table", "setup"):
                sources.append(tmp_path / f"{folder.name}-{name}.tex")
                shutil.copy(folder / f"{name}.tex", sources[-1])
    compile_with_booktabs(tmp_path, sources)
    compile_with_booktabs(tmp_path, sources, "twocolumn")


def test_the_convergence_tables_compile(tmp_path):
    measure(tmp_path)
    compile_with_booktabs(tmp_path, [tmp_path / "convergence.tex"], "twocolumn")


@pytest.mark.parametrize(("options", "space"), [("10pt", r"\\"), ("twocolumn", r"\,")])
def test_deviations_stay_on_their_line_where_the_page_has_room(tmp_path, options, space):
    write_tables(save(tmp_path, [run for run in paper_study() if run.resolution <= 2048]))
    path = tmp_path / "table.tex"
    shown = r"\typeout{break: \meaning\opbenchbreak}\end{table*}"
    path.write_text(path.read_text().replace(r"\end{table*}", shown))
    compile_with_booktabs(tmp_path, [path], options)
    assert f"break: macro:->{space}" in (tmp_path / "paper.log").read_text()
