"""Rollouts in tables, figures and files."""

import base64
import re
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from opbench.core.recipe import Recipe
from opbench.report import write_report, write_tables
from opbench.report.figures import films, horizon, tradeoffs
from opbench.report.figures.canvas import house_style
from opbench.report.figures.scene import Scene
from opbench.report.results import load_results
from tests.report.shapes import HORIZON, UNTRAINED, cloud, in_time, rolled, rollout_study
from tests.report.synthetic import caption_in, cells, record, save, timing


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    directory = save(tmp_path_factory.mktemp("rollouts") / "out", rollout_study())
    assert not write_tables(directory).problems
    return directory


@pytest.fixture
def scene_of(tmp_path, monkeypatch):
    for module in (films, horizon, tradeoffs):
        monkeypatch.setattr(module, "picture", lambda name, caption, figure: figure)
    with house_style():
        yield lambda records: Scene(load_results(save(tmp_path, records)), "rel_l2")


def test_every_caption_gives_the_frames_and_the_mode(folder):
    captions = {path.stem: caption_in(path) for path in folder.glob("table*.tex")}
    assert set(captions) == {"table", "table-rollout", "table-costs"}
    for name, caption in captions.items():
        assert "2 given frames, not scored" in caption
        assert "8 predicted frames" in caption
        assert "single steps from true frames, unless a row says otherwise" in caption
        assert (
            "unrolled through 4 steps with input noise 0.01" in (folder / f"{name}.tex").read_text()
        )
        assert "MCNO: Trained unrolled through 4 steps" in (folder / f"{name}.md").read_text(
            "utf-8"
        )
    assert "error of the whole predicted trajectory" in captions["table"]
    assert "epoch is a pass over every training window" in captions["table"]
    assert "whole horizon of 8 steps" in captions["table-costs"]
    setup = (folder / "setup.tex").read_text()
    assert "Input noise is Gaussian" in setup
    assert "ushforward" not in setup
    assert setup.count("VRMSE is") == 1


def test_a_fit_in_closed_form_is_not_said_to_be_unrolled(tmp_path):
    shared = in_time(recipe=Recipe(unroll=3, pushforward=1))
    rows = [rolled("fno", shared), rolled("linear", shared, **UNTRAINED)]
    text = write_tables(
        save(tmp_path, [*rows, rolled("persistence", shared, parameters=0, **UNTRAINED)])
    ).text
    assert "unrolled through 3 steps with pushforward of up to 1 step" in caption_in(
        tmp_path / "table.tex"
    )
    assert re.findall(r"(\w+): Trained (.*)", text) == [
        ("LINEAR", "on single steps from true frames.")
    ]


@pytest.mark.parametrize("parameters", [0, 136])
def test_only_a_row_with_parameters_can_be_trained_differently(tmp_path, parameters):
    shared = in_time(recipe=Recipe(normalise=True))
    control = rolled(
        "control", shared, parameters=parameters, operator={"recipe": Recipe()}, **UNTRAINED
    )
    write_tables(save(tmp_path, [rolled("fno", shared), control]))
    assert ("Trained differently" in (tmp_path / "table.tex").read_text()) == bool(parameters)


def test_the_overview_gives_each_problems_mode_and_ranks_a_blow_up_last(tmp_path, folder):
    unrolled = in_time(recipe=Recipe(unroll=8))
    folders = {
        "waves": folder,
        "flow": save(tmp_path / "flow", [rolled("fno", unrolled)]),
        "steady": save(tmp_path / "steady", [record("fno")]),
    }
    write_tables(folders, out=tmp_path)
    caption = caption_in(tmp_path / "table.tex")
    assert "unrolled through 8 steps (for flow)" in caption
    assert "in a rollout, of the whole predicted trajectory" in caption
    assert cells(tmp_path / "table.md")["UNET"][-1] == "–"
    assert set(pd.read_csv(tmp_path / "rollout.csv").problem) == {"waves", "flow"}


def test_the_rollout_table_has_each_score_with_its_spread(folder):
    table = cells(folder / "table-rollout.md")
    assert table["FNO"][:5] == [
        "**0.0550** ± 0.0071",
        "**0.0110** ± 0.0014",
        "≥ 2",
        "**0.0990** ± 0.0127",
        "**0.0330** ± 0.0042",
    ]
    # Above 0.8 for four steps of 0.25 in one seed, and for three in the other.
    assert table["MCNO"][2] == "0.875 ± 0.177"


def test_correlation_is_in_steps_without_a_time_step_and_bounded_if_any_seed_is(tmp_path):
    shared = in_time(data={"time_step": None})
    constant = rolled("flat", shared)
    undefined = constant.rollout.model_copy(update={"correlation": [None] * HORIZON})
    records = [rolled("fno", shared, rate, seed=seed) for seed, rate in enumerate((0.01, 0.045))]
    write_tables(save(tmp_path, [*records, constant.replaced(rollout=undefined)]))
    table = cells(tmp_path / "table-rollout.md")
    assert table["FNO"][2] == "≥ 6 ± 2.83"
    assert table["FLAT"][2].startswith("n/a")
    assert "(in steps)" in caption_in(tmp_path / "table-rollout.tex")


def test_a_blow_up_is_named_with_its_step_and_neither_averaged_nor_ranked(folder):
    main, scores = cells(folder / "table.md"), cells(folder / "table-rollout.md")
    assert main["UNET"][1].startswith("blew up at step 5 (1 of 2)")
    assert main["WNO"][1].startswith("blew up at steps 1 to 3")
    # Its one-step error is the lowest, and its other seed's errors are too.
    assert scores["UNET"][1:] == ["0.0010", *["blew up"] * 5]
    assert "iverged" not in (folder / "table.md").read_text("utf-8")


def test_a_blow_up_on_another_grid_is_named_too(tmp_path):
    scored = {"transfer": {32: "its rollout blew up at step 6 of 8"}}
    write_tables(save(tmp_path, [rolled("fno", in_time(), scored=scored)]))
    assert cells(tmp_path / "table-transfer.md")["FNO"][0].startswith("blew up at step 6")


def test_the_csv_files_hold_the_scores_and_the_steps(folder):
    runs = pd.read_csv(folder / "results.csv").set_index(["model", "seed"])
    fields = ["one_step_rel_l2", "correlation_steps", "correlation_time", "vrmse", "unroll"]
    assert list(runs.loc["mcno", 0][fields]) == pytest.approx([0.045, 4, 1, 0.405, 4])
    assert [runs.correlation_fell[name, 0] for name in ("fno", "mcno")] == [False, True]
    assert runs.blow_up_step["unet", 0] == 5
    assert runs.loc["unet", 0][["test_rel_l2", "vrmse", "correlation_time"]].isna().all()
    steps = pd.read_csv(folder / "rollout.csv").query("seed == 0").set_index("model")
    assert list(steps.rel_l2["fno"]) == pytest.approx(0.01 * np.arange(1, HORIZON + 1))
    assert list(steps.time["unet"]) == [0.25, 0.5, 0.75, 1]


def test_a_film_of_the_wrong_size_is_damage(tmp_path):
    good = rolled("fno", in_time())
    film = good.rollout.film.model_copy(update={"steps": [1]})
    bad = rolled("mcno", in_time()).replaced(rollout=good.rollout.model_copy(update={"film": film}))
    assert len(write_tables(save(tmp_path, [good, bad])).problems) == 1


def test_a_blow_up_ends_its_curve_with_a_mark_and_sets_no_scale(scene_of):
    scene = scene_of(rollout_study())
    for axes in horizon.step_figure(scene).axes:
        crosses = [line.get_xydata()[0] for line in axes.lines if line.get_marker() == "X"]
        assert sorted(step for step, _ in crosses) == [0, 2, 4]
        low, high = axes.get_ylim()
        assert all(low <= value <= high < 5 for _, value in crosses)
    shown = films.films_of(scene)
    assert shown.difference_scale[2] == pytest.approx(0.045 * HORIZON)
    assert shown.field_scale[2] <= 1


def test_a_space_time_plot_sorts_its_points_and_stops_at_a_blow_up(scene_of):
    nodes = cloud(1, 30)
    shared = in_time(nodes=nodes)
    scene = scene_of(
        [rolled(n, shared, blow_up=b, nodes=nodes) for n, b in (("a", 4), ("b", None))]
    )
    (figure,) = films.film_figures(scene)
    truth, prediction = (axes.collections[0].get_array() for axes in figure.axes[:2])
    steps = np.arange(1, HORIZON + 1)[:, None]
    assert np.allclose(truth, np.sin(6 * np.sort(nodes[:, 0]) - steps / 2))
    assert list(np.ma.getmaskarray(prediction).all(1)) == [False] * 3 + [True] * 5


def test_the_solver_at_a_coarser_resolution_is_drawn_but_is_not_on_the_front(scene_of):
    shared, quick = in_time(), UNTRAINED | {"timing": timing(None, inference_seconds=1e-6)}
    records = [rolled(name, shared) for name in ("fno", "mcno")]
    scene = scene_of([*records, rolled("solver", shared, 0.001, resolution=16, **quick)])
    (axes,) = tradeoffs.inference_figure(scene).axes
    assert [(each.get_text(), each.xy) for each in axes.texts] == [("s=16", (1e-6, 0.005))]
    assert min(axes.lines[0].get_xdata()) > 1e-6


def test_the_page_holds_a_film_that_is_clear_after_a_blow_up(tmp_path):
    shared = in_time((64, 64))
    write_report(save(tmp_path, [rolled("a", shared, blow_up=4), rolled("b", shared, blow_up=7)]))
    assert {"error-step", "rollout"} < {path.stem for path in tmp_path.glob("figures/*.pdf")}
    found = re.findall(
        r"url\(data:image/png;base64,(.*?)\)", (tmp_path / "report.html").read_text("utf-8")
    )
    images = (Image.open(BytesIO(base64.b64decode(each))).convert("RGBA") for each in found)
    frames = [np.asarray(image)[::16, 0, 3].astype(bool).sum() for image in images]
    assert frames == [6, 3, 3, 6, 6]
