"""The figures of predictions against the truth."""

import numpy as np
import pytest

from opbench.report.figures.predictions import prediction_figures, sample_figure
from tests.report.synthetic import darcy_study, record


def test_fields_in_two_dimensions_are_images(scene_of):
    figures = [picture.figure for picture in prediction_figures(scene_of(darcy_study()))]
    images = [axes.images[0] for figure in figures for axes in figure.axes if axes.images]
    bars = [axes for figure in figures for axes in figure.axes if axes.collections]
    assert len(bars) == 4 * 2 * 3
    assert len(images) == 4 * 2 * 4
    assert {image.get_array().shape for image in images} == {(12, 16)}
    assert images[1].get_clim() == images[2].get_clim()


def test_one_sample_is_drawn_for_all_models_on_one_scale(scene_of):
    axes = sample_figure(scene_of(darcy_study())).figure.axes
    images = [panel.images[0] for panel in axes if panel.images]
    assert (len(images), len(axes)) == (10, 12)
    fields, differences = (
        [image for image in images if image.cmap.name == name] for name in ("viridis", "RdBu_r")
    )
    assert (len(fields), len(differences)) == (5, 4)
    assert len({image.get_clim() for image in fields}) == 1
    assert {image.get_clim()[1] for image in differences} == {
        max(np.abs(image.get_array()).max() for image in differences)
    }


def test_a_model_that_kept_other_samples_is_named_and_not_drawn(scene_of):
    odd = record("wno")
    kept = odd.diagnostics
    others = {name: getattr(kept, name).replaced(sample=7) for name in ("median", "worst")}
    odd = odd.replaced(diagnostics=kept.replaced(**others))
    picture = sample_figure(scene_of([record("fno"), record("mcno"), odd]))
    assert "test sample 0" in picture.caption.text
    assert "It is the worst sample of FNO, MCNO. Not drawn for WNO." in picture.caption.text


def test_a_control_does_not_set_the_scale_of_the_differences(scene_of):
    _, below = sample_figure(scene_of([record("fno"), record("linear", error=0.5)])).figure.axes
    assert below.get_ylim() == pytest.approx((-0.033, 0.033))
