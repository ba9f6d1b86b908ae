"""What the setup says of each way of training, whether it is shared or one model's."""

import pandas as pd
import pytest

from opbench.core.recipe import Recipe
from opbench.core.record import Departure, Pretraining, Selection
from tests.report.shapes import rollout_study
from tests.report.synthetic import flags_in, protocol, record, timing, written

SETTINGS = [
    ({"steps": 3000}, "3000 updates", "3,000 updates"),
    ({"micro_batch": 5}, "from 5 samples at a time", "from 5 samples at a time"),
    ({"optimiser": "soap"}, "by SOAP", "Optimiser soap"),
    ({"optimiser": "muon"}, "by Muon", "Optimiser muon"),
    ({"select": "best"}, "at the best validation epoch", "weights of the best epoch"),
    ({"patience": 7}, "stops after 7 epochs without", "stops after 7 epochs without"),
    ({"ema": 0.995}, "moving average with decay 0.995", "moving average with decay 0.995"),
    ({"freeze": ("lift", "head")}, "match lift, head are frozen", "match lift, head are frozen"),
    ({"epochs": 0}, "Scored without any training", "Scored without training"),
]


@pytest.mark.parametrize(("fields", "shared", "own"), SETTINGS)
def test_each_setting_is_stated(tmp_path, fields, shared, own):
    recipe = Recipe(**fields)
    assert shared in written(
        tmp_path / "a", [record(protocol=protocol(recipe=recipe))], "setup.tex"
    )
    records = [record(), record("fno", model={"recipe": recipe})]
    assert own in written(tmp_path, records, "setup.tex").partition("FNO: ")[2]
    flags = flags_in((tmp_path / "table.tex").read_text())
    budgets = {"steps": "Trained for 3000 updates", "epochs": "Not trained"}
    assert flags == {"FNO": {budgets.get(next(iter(fields)), "Trained differently")}, "MCNO": set()}


def test_validation_is_stated_with_its_samples_and_epochs(tmp_path):
    shared = protocol(recipe=Recipe(select="best", patience=5))
    records = [
        record(
            seed=seed,
            protocol=shared,
            selection=Selection(validation_samples=100, held_out=True, epoch=n, last_epoch=n + 5),
        )
        for seed, n in enumerate((12, 30))
    ]
    setup = written(tmp_path, records, "setup.tex")
    assert "Trained on 900 samples (100 more are held out for validation) for up to 500" in setup
    assert "epoch 12 to 30 were scored, and training ended after epoch 17 to 35" in setup
    assert "after the last epoch" not in setup
    assert list(pd.read_csv(tmp_path / "results.csv").scored_epoch) == [12, 30]


def test_a_pretrained_model_is_marked_and_a_control_beside_it_is_not(tmp_path):
    shared = protocol(recipe=Recipe(epochs=0, start_from="w.safetensors"))
    start = Pretraining(checksum="c", origin="w", is_file=True, fresh=("head",), scaling="own")
    untrained = {"protocol": shared, "train_curve": [], "test_curve": {}, "timing": timing(None)}
    records = [record("fno", pretraining=start, **untrained), record("linear", **untrained)]
    flags = flags_in(written(tmp_path, records))
    assert flags == {"FNO": {"Pretrained weights from w"}, "LINEAR": set()}
    setup = (tmp_path / "setup.tex").read_text()
    for phrase in ("1 tensor started afresh (head)", "could not be compared", "without training"):
        assert phrase in setup
    assert "0 epochs in" not in setup and "Adam" not in setup


def test_a_mask_an_ensemble_and_a_models_own_loss_are_stated(tmp_path):
    own = (Departure(field="training_loss", value=True),)
    run = record(protocol=protocol(data={"has_mask": True}), departures=own)
    run = run.replaced(test_sets={"test": run.test_sets["test"].replaced(ensemble=8)})
    table = written(tmp_path, [run])
    assert "inside the mask" in table and "mean of 8 predictions" in table
    assert r"its own training\_loss" in (tmp_path / "setup.tex").read_text()


@pytest.mark.parametrize(
    ("fields", "phrase"),
    [({"bundle": 4}, "a bundle of 4 frames"), ({"lead_time": True}, "all pairs")],
)
def test_a_rollouts_mode_and_forcing_are_stated(tmp_path, fields, phrase):
    records = rollout_study()
    data = records[0].protocol.data.replaced(forcing_channels=1)
    shared = records[0].protocol.replaced(data=data, recipe=Recipe(**fields))
    records = [
        run.replaced(protocol=shared, model=run.model.replaced(recipe=shared.recipe))
        for run in records
    ]
    table = written(tmp_path, records)
    assert phrase in table and "with the forcing given" in table


def test_an_earlier_releases_rollout_scores_never_have_the_published_names(tmp_path):
    def earlier(run):
        return run.replaced(rollout=run.rollout and run.rollout.replaced(as_published=False))

    records = rollout_study()
    table = written(tmp_path, list(map(earlier, records)), "table-rollout.md")
    assert "Scaled RMSE" in table and "VRMSE" not in table.partition("\n- ")[0]
    table = written(tmp_path, [earlier(records[0]), *records[1:]], "table-rollout.md")
    assert "VRMSE" in table and table.count("n/a<sup>") == 2


def test_the_metric_that_chose_the_weights_is_named_if_the_table_shows_another(tmp_path):
    chosen = Selection(validation_samples=9, held_out=True, epoch=1, last_epoch=1, curve={1: 0.1})
    records = [record(selection=chosen)]
    assert "judged by" not in written(tmp_path, records, "table.md")
    assert "judged by Relative L² error" in written(
        tmp_path, records, "table.md", metrics=["rel_h1"]
    )


def test_copies_of_one_untrained_model_count_as_one_run(tmp_path):
    shared = protocol(recipe=Recipe(epochs=0))
    start = Pretraining(checksum="c", origin="w", is_file=True)
    records = [
        record("fno", seed=n, error=0.9, protocol=shared, pretraining=start, train_curve=[])
        for n in (0, 1, 2)
    ]
    own = {"recipe": Recipe(steps=2)}
    records += [record(seed=n, error=0.1 + n / 1e3, protocol=shared, model=own) for n in (0, 1, 2)]
    assert "Same start" in flags_in(written(tmp_path, records, against="mcno"))["FNO"]
    (row,) = pd.read_csv(tmp_path / "comparisons.csv").itertuples()
    assert row.difference == pytest.approx(0.799) and pd.isna(row.p)
    notes = (tmp_path / "table.md").read_text("utf-8")
    assert "Trained for 2 updates" in notes and "Epochs 500" not in notes
