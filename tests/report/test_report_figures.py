import html
import math
import os
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.colors import to_rgb

from opbench.report import View, write_report, write_tables
from opbench.report.comparison import compare
from opbench.report.figures import curves, gallery, predictions, sample, sweeps, tradeoffs
from opbench.report.figures.canvas import house_style
from opbench.report.figures.scene import Scene
from opbench.report.merging import read_source
from opbench.report.results import load_results
from tests.report.synthetic import (
    AWKWARD,
    awkward_study,
    contents,
    darcy_study,
    paper_study,
    record,
    save,
    scores,
    sizes,
    swept,
    timing,
)


@pytest.fixture
def scene_of(tmp_path, monkeypatch):
    """With this, the functions that draw return matplotlib's figures, unsaved."""
    for module in (curves, predictions, sample, sweeps, tradeoffs):
        monkeypatch.setattr(module, "picture", lambda name, caption, figure: figure)
    with house_style():
        yield lambda records, **view: Scene(
            load_results(save(tmp_path, records), View(**view)), "rel_l2"
        )


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    directory = save(tmp_path_factory.mktemp("awkward") / "out", awkward_study())
    write_report(directory)
    return directory


def test_every_figure_comes_as_pdf_and_png_without_type_3_fonts(awkward):
    files = contents(awkward / "figures")
    names = ["error-frequency", "error-inference", "error-resolution", "error-time"]
    names += ["learning-curves", "predictions", "sample"]
    assert sorted(files) == [f"{name}.{kind}" for name in names for kind in ("pdf", "png")]
    for name in names:
        assert b"/FontFile2" in files[f"{name}.pdf"]
        assert b"/Type3" not in files[f"{name}.pdf"]


def test_the_same_bytes_whatever_the_order_process_and_matplotlibrc(awkward, tmp_path):
    directory = save(tmp_path / "out", awkward_study()[::-1])
    (tmp_path / "matplotlibrc").write_text(
        "text.usetex: True\npdf.fonttype: 3\nfont.family: serif\nsavefig.bbox: tight\n"
    )
    script = (
        "import sys; from opbench.report import write_report; write_report(sys.argv[1]); "
        "assert 'torch' not in sys.modules"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7", "SOURCE_DATE_EPOCH": "1"}
    command = [sys.executable, "-W", "error::UserWarning", "-c", script, directory]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert contents(directory) == contents(awkward)


def test_the_page_is_self_contained_and_keeps_text_as_text(awkward):
    page = (awkward / "report.html").read_text("utf-8")
    assert all(link.startswith(("#", "data:")) for link in re.findall('(?:src|href)="(.*?)"', page))
    assert page.count("<script>") == 1
    commands = re.findall('<pre class="command">(.*?)</pre>', page, flags=re.DOTALL)
    assert {tuple(shlex.split(html.unescape(command))[3:]) for command in commands} >= {
        ("my data; echo $HOME.npz", label) for label in AWKWARD
    }


def test_stale_outputs_go_and_users_files_stay(awkward, tmp_path):
    directory = shutil.copytree(awkward, tmp_path / "out")
    write_tables(directory)
    assert contents(directory) == contents(awkward)

    mine = ["figures/sweep-error.pdf", "table-sweep.tex", "notes.md", "figures/error-time.png"]
    for name in mine:
        (directory / name).write_text("mine")
    shutil.rmtree(directory / "records")
    write_tables(save(directory, [record("mine")]))
    files = contents(directory)
    assert {name for name in files if files[name] == b"mine"} == set(mine)
    assert not {"report.html", "table-transfer.tex", "figures/error-time.pdf"} & set(files)


def test_a_folder_without_any_result_still_gets_its_page(tmp_path):
    write_report(save(tmp_path, [record(error=None, status="failed", reason="no such file")]))
    assert "no such file" in (tmp_path / "report.html").read_text("utf-8")
    assert not list(tmp_path.glob("figures/*"))


def test_a_cell_with_a_diverged_seed_is_a_gap_and_zero_is_on_the_axis(scene_of):
    records = [record("fno", s, seed, 0.01 + 0.02 * seed) for s in (64, 256) for seed in (0, 1)]
    records += [record("fno", 128), record("fno", 128, 1, None, status="diverged")]
    records += [record("linear", 64, error=0.0), record("mcno", 64, error=1e3)]
    (axes,) = curves.resolution_figure(scene_of(records)).axes
    np.testing.assert_allclose(axes.lines[0].get_ydata(), [0.02, np.nan, 0.02])
    low, high = axes.get_ylim()
    assert low < 0 < 1e3 < high


def test_a_diverged_seed_keeps_its_learning_curve(scene_of):
    diverged = record(seed=1, error=None, status="diverged", train_curve=[1.0, 1e38])
    axes = curves.learning_figure(scene_of([record(), diverged])).axes[0]
    assert list(axes.lines[1].get_ydata()) == [1.0, 1e38]
    assert [text.get_text() for text in axes.texts] == ["diverged"]


def test_pareto_front():
    points = [(2, 0.5), (1, 0.5), (3, 0.1), (3, 0.2), (4, 0.3)]
    assert tradeoffs.pareto_front(points) == [(1, 0.5), (3, 0.1)]


def test_the_solver_has_a_line_and_another_device_stays_off_the_front(scene_of):
    (axes,) = tradeoffs.inference_figure(scene_of(darcy_study())).axes
    front, *others = (list(line.get_ydata()) for line in axes.lines)
    assert min(front) == 0.01
    assert [0.2, 1e-3, 2e-6] in others
    assert axes.get_ylim()[1] < 10
    assert "validation" in axes.get_ylabel()


def test_fields_in_two_dimensions_are_images(scene_of):
    figures = list(predictions.prediction_figures(scene_of(darcy_study())))
    images = [axes.images[0] for figure in figures for axes in figure.axes if axes.images]
    assert sum(len(figure.axes) for figure in figures) - len(images) == 4 * 2 * 3
    assert len(images) == 4 * 2 * 4
    assert {image.get_array().shape for image in images} == {(12, 16)}
    assert images[1].get_clim() == images[2].get_clim()


def test_sweep_figures_have_bands_over_seeds(scene_of):
    records = [
        swept(n, seed=seed, error=(1 + seed) / n, timing=timing(n / 100, device=device))
        for n, device in ((100, "CPU"), (25, "CPU"), (50, "GPU"))
        for seed in (0, 1)
    ]
    errors, times = (figure.axes[0] for figure in sweeps.sweep_figures(scene_of(records)))
    assert errors.get_xlabel() == "N"
    np.testing.assert_allclose(errors.lines[0].get_xydata(), [[25, 0.06], [50, 0.03], [100, 0.015]])
    band = errors.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == (0.01, 0.08)
    np.testing.assert_allclose(times.lines[0].get_ydata(), [0.25, np.nan, 1.0])


@pytest.mark.parametrize(
    ("values", "ticks"), [([True, False], ["false", "true"]), (["$a$", None], ["$a$", "null"])]
)
def test_a_sweep_over_names_has_a_tick_for_each(scene_of, values, ticks):
    figure, _ = sweeps.sweep_figures(scene_of([swept(value, "kind") for value in values]))
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == ticks


def test_every_row_has_its_own_style_and_a_legend_inside_the_figure(scene_of):
    labels = ["_hidden", "W" * 60, *(f"operator {number}" for number in range(28))]
    scene = scene_of([record(label) for label in labels] + [record("mcno")])
    assert len({style.colour for style in scene.styles.values()}) == 31
    figure = curves.resolution_figure(scene)
    (legend,) = figure.legends
    assert len(legend.texts) == 31
    assert all(figure.bbox.contains(*corner) for corner in legend.get_window_extent().corners())


def test_a_users_colour_is_far_from_every_built_in_beside_it(scene_of):
    names = ["mcno", "fno", "wno", "mwt", "gno", "lno", "mgno", "galerkin", "unet", "deeponet"]
    styles = scene_of([record(name) for name in [*names, "mine"]]).styles
    mine = to_rgb(styles.pop("mine").colour)
    assert min(math.dist(mine, to_rgb(style.colour)) for style in styles.values()) > 0.3


def test_a_highlighted_row_is_thicker_and_on_top(scene_of):
    scene = scene_of([record("fno"), record("mcno")], highlight=("fno",))
    fno, mcno = curves.resolution_figure(scene).axes[0].lines
    assert fno.get_linewidth() > 2 * mcno.get_linewidth()
    assert fno.get_zorder() > mcno.get_zorder()


def test_no_plot_has_a_title(scene_of):
    scene = scene_of([*paper_study(seeds=(0,)), swept(25), swept(50)])
    figures = gallery.draw_figures(scene.results, "rel_l2")
    plots = [figure for figure in figures if figure.axes[0].get_xlabel()]
    assert len(plots) == 8
    assert not any(axes.get_title() for figure in plots for axes in figure.axes)


def test_the_front_joins_its_points_and_reaches_no_edge(scene_of):
    runs = {"fno": (1, 0.1), "mcno": (2, 0.01), "wno": (3, 0.05)}
    scene = scene_of([record(n, error=e, timing=timing(t)) for n, (t, e) in runs.items()])
    front = tradeoffs.training_figure(scene).axes[0].lines[0]
    assert front.get_xydata().tolist() == [[1, 0.1], [2, 0.01]]


def test_one_sample_is_drawn_for_all_models_on_one_scale(scene_of):
    axes = sample.sample_figure(scene_of(darcy_study())).axes
    images = [each.images[0] for each in axes if each.images]
    assert (len(images), len(axes)) == (10, 12)
    assert len({image.get_clim() for image in images[:5]}) == 1
    assert {image.get_clim()[1] for image in images[6:]} == {
        max(np.abs(image.get_array()).max() for image in images[6:])
    }


def test_a_model_that_kept_other_samples_is_named_and_not_drawn(tmp_path):
    kept = scores(0.01)
    others = {
        name: getattr(kept, name).model_copy(update={"row": 7}) for name in ("median", "worst")
    }
    records = [record("fno"), record("mcno"), record("wno", scores=kept.model_copy(update=others))]
    with house_style():
        picture = sample.sample_figure(Scene(load_results(save(tmp_path, records)), "rel_l2"))
    assert "test sample 0" in picture.caption
    assert "It is the worst sample of FNO, MCNO. Not drawn for WNO." in picture.caption


def test_a_control_does_not_set_the_scale_of_the_differences(scene_of):
    _, below = sample.sample_figure(scene_of([record("fno"), record("linear", error=0.5)])).axes
    assert below.get_ylim() == pytest.approx((-0.033, 0.033))


@pytest.mark.parametrize(
    ("option", "values", "scale"),
    [
        ("learning_rate", [1e-4, 1e-3], "log"),
        ("epochs", [100, 200], "linear"),
        ("optimiser", ["adam", "adamw"], "linear"),
    ],
)
def test_models_swept_over_one_field_share_a_figure(scene_of, option, values, scale):
    scene = scene_of([swept(value, option, name) for value in values for name in ("fno", "mine")])
    errors, _ = sweeps.sweep_figures(scene)
    assert [text.get_text() for text in errors.legends[0].texts] == ["FNO, s=256", "MINE, s=256"]
    assert errors.axes[0].get_xscale() == scale
    assert len({scene.style(row).colour for row in scene.results.rows}) == 4


def test_a_sweep_across_protocols_has_a_curve_for_each_row(scene_of, tmp_path):
    sources = {name: read_source(folder) for name, folder in sizes(tmp_path).items()}
    errors, times = gallery.draw_figures(compare(sources, View(), (), "train_size"), "rel_l2")
    (axes,) = errors.axes
    assert (axes.get_xscale(), axes.get_yscale(), axes.get_xlabel()) == ("log", "log", "train_size")
    expected = [[size, 2.25 / size] for size in (100, 300, 1000)]
    np.testing.assert_allclose(axes.lines[0].get_xydata(), expected)
    assert list(times.axes[0].lines[1].get_ydata()) == [20, 60, 200]
