"""All of a report's figures: their files, their bytes and their layout."""

import os
import shutil
import subprocess
import sys

import pytest
from matplotlib.transforms import Bbox

from opbench.report import write_report, write_tables
from opbench.report.figures.gallery import draw_figures
from tests.report.shapes import mesh_study, pipe, plate, rollout_study
from tests.report.synthetic import (
    awkward_study,
    contents,
    paper_study,
    protocol,
    record,
    save,
    swept,
    timing,
)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    directory = save(tmp_path_factory.mktemp("awkward") / "out", awkward_study())
    write_report(directory)
    return directory


def test_every_figure_comes_as_pdf_and_png_without_type_3_fonts(awkward):
    files = contents(awkward / "figures")
    names = ["error-frequency", "error-inference", "error-resolution", "error-time"]
    names += ["error-training-time", "learning-curves", "predictions", "sample"]
    assert sorted(files) == [f"{name}.{kind}" for name in names for kind in ("pdf", "png")]
    for name in names:
        assert b"/FontFile2" in files[f"{name}.pdf"]
        assert b"/Type3" not in files[f"{name}.pdf"]


def test_a_report_has_the_same_bytes_whatever_the_order_process_and_matplotlibrc(awkward, tmp_path):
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


def test_no_plot_has_a_title(scene_of):
    scene = scene_of([*paper_study(seeds=(0,)), swept(25), swept(50)])
    pictures = draw_figures(scene.results, "rel_l2")
    plots = [picture.figure for picture in pictures if not picture.name.startswith("predictions")]
    assert len(plots) == 9
    assert not any(axes.get_title() for figure in plots for axes in figure.axes)


def long_titles():
    shared, lone = protocol(validation=True), timing(includes_warm_up=True)
    return [swept(n, "a_long_option" * 6, protocol=shared, timing=lone) for n in (1, 2)]


@pytest.mark.parametrize(
    "study",
    [
        awkward_study,
        rollout_study,
        lambda: rollout_study(nodes=plate(12))[:4],
        lambda: mesh_study(pipe()),
        long_titles,
    ],
    ids=["awkward", "waves", "rollout on a mesh", "long mesh", "long titles"],
)
def test_no_figure_cuts_off_a_label_or_has_a_long_caption(scene_of, study):
    for picture in draw_figures(scene_of(study()).results, "rel_l2"):
        assert len(picture.caption.text.split()) <= 50
        figure = picture.figure
        # An axes' own tight box leaves out the length of its titles.
        titles = [axis.label for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)]
        boxes = [figure.get_tightbbox()] + [
            title.get_window_extent().transformed(figure.dpi_scale_trans.inverted())
            for title in titles
            if title.get_text()
        ]
        left, bottom, right, top = Bbox.union(boxes).extents
        width, height = figure.get_size_inches()
        assert width == 3.4
        assert 0 <= left < right <= width, picture.name
        assert 0 <= bottom < top <= height, picture.name
