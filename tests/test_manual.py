"""The manual's links lead somewhere, and its job pages run as they are written, on less data."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import typer

from opbench.cli import app
from opbench.config.options import OPTIONS, parse_flags
from tests.studies import CHECKOUT, OPBENCH, waves

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
JOBS = ["first-table", "your-own", "own-data", "studies", "rollouts", "meshes", "clusters"]
JOBS += ["reviewer", "fine-tuning", "sharing", "metrics", "suites"]
SMALL = "--train-size 10 --test-size 2 --transfer none"
# Commands on the published files, which are not here. They must get as far as missing them.
PUBLISHED = re.compile("NavierStokes_V1e-5|folder_of_the_published_files|standard.toml|darcy_train")


def blocks_of(page):
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text("utf-8"), re.M | re.S)
    return [(language, textwrap.dedent(text)) for language, text in found]


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    links = re.findall(r'(?:\]\(|src=")([\w./-]*)(?:#([\w-]+))?[)"]', page.read_text("utf-8"))
    for path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), (path, anchor)


def test_the_readme_shows_the_example_study_as_it_is():
    assert ("toml", (CHECKOUT / "examples/short.toml").read_text()) in blocks_of(PAGES[0])


def readers_folder(folder):
    """The files that the pages speak of as the reader's own."""
    for name in ("examples", "studies"):
        shutil.copytree(CHECKOUT / name, folder / name)
    shutil.copy(CHECKOUT / "examples/my_net.py", folder)
    initial, final = waves(size=64).values()
    scipy.io.savemat(folder / "mine.mat", {"a": initial, "u": final})
    frames = np.stack([np.roll(initial, step, 1) for step in range(20)], 1)
    scipy.io.savemat(folder / "flow.mat", {"u": frames, "t": np.arange(20.0)})
    places = np.random.default_rng(0).random((30, 50, 2))
    np.savez(folder / "wings.npz", xy=places, pressure=1 + places.prod(2))


def made_small(command):
    """A command of `run` or `sweep` on little data, in a form that is still valid."""
    flags = set(shlex.split(command))
    # Reference results exist only for the full protocol, and there is no cluster here.
    cannot_run = flags & {"--reference", "--slurm"} and "--dry-run" not in flags
    dry_run = " --dry-run" if cannot_run else ""
    names_its_problem = flags & {"--suite", "--data"} or any(one.endswith(".toml") for one in flags)
    # A folder is small already, and any further option would make a command that scores also train.
    if "--reference" in flags or not names_its_problem:
        return command + dry_run
    budget = "--steps 2" if "--steps" in flags else "--epochs 1"
    if re.search(r"--epochs 0\b", command):
        budget = "--epochs 0"
    rest = re.sub(r" +--(epochs|steps|train-size|test-size|transfer) \S+", "", command)
    return f"{rest} {budget} {SMALL}{dry_run}"


def commands_of(page):
    """Without those that install, test and benchmark, which have their own steps in CI."""
    text = "".join(text for kind, text in blocks_of(page) if kind == "sh")
    for line in text.replace("\\\n", " ").splitlines():
        command = re.sub(r"\s+#.*|pip install \S+ && ", "", line).strip()
        if command.startswith(("opbench run", "opbench sweep")):
            yield made_small(command)
        elif command.startswith(("opbench", "(cd")):
            yield command


@pytest.mark.parametrize(
    ("command", "added"),
    [
        ("opbench run --suite kdv --reference", "--dry-run"),
        ("opbench run --out results/kdv --test noisy.noise=0.1", ""),
        ("opbench run --out results/kdv --metric mse --slurm", "--dry-run"),
        ("opbench run paper.toml --test shifted", f"--epochs 1 {SMALL}"),
    ],
)
def test_a_command_is_made_small_only_where_that_keeps_its_meaning(command, added):
    assert made_small(command) == f"{command} {added}".strip()


@pytest.mark.parametrize(
    ("given", "small"),
    [("--steps 900", "--steps 2"), ("--epochs 0", "--epochs 0"), ("--test-size 9", "--epochs 1")],
)
def test_a_small_command_has_one_budget_and_each_flag_once(given, small):
    command = "opbench run --suite kdv"
    assert made_small(f"{command} {given}") == f"{command} {small} {SMALL}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_has_valid_options(page):
    """Parses what `test_a_job_page_runs` would run, and the other pages' commands too."""
    verbs = typer.main.get_command(app).commands
    for command in commands_of(page):
        _, verb, *words = shlex.split(command)
        if verb in ("run", "sweep"):
            given = verbs[verb].make_context(verb, words).params
            parse_flags({name: given[name] for name in OPTIONS if given[name] not in ((), [])})


@pytest.mark.external
@pytest.mark.parametrize("page", [PAGES[0], *(CHECKOUT / f"docs/{each}.md" for each in JOBS)])
def test_a_job_page_runs(page, tmp_path):
    readers_folder(tmp_path)
    environment = os.environ | {"PATH": f"{Path(OPBENCH).parent}:{os.environ['PATH']}"}

    def run(*words):
        options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL}
        return subprocess.run(words, cwd=tmp_path, env=environment, check=False, **options)

    blocks = blocks_of(page)
    named = {text: re.match(r"# (\S+\.\w+)\n", text) for _, text in blocks}
    for text, name in named.items():
        if name:
            (tmp_path / name[1]).write_text(text)
    commands = list(commands_of(page))
    assert commands
    for command in commands:
        result = run("bash", "-c", command)
        if PUBLISHED.search(command):
            assert result.returncode == 2 and re.search(r"\.(mat|npy|pt)", result.stderr), command
        else:
            assert result.returncode == 0, (command, result.stdout[-2000:], result.stderr)
    script = "\n".join(text for kind, text in blocks if kind == "python" and not named[text])
    result = run(sys.executable, "-c", script)
    assert result.returncode == 0, result.stderr
