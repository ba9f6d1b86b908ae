"""A run can be followed as it trains."""

from pathlib import Path

import pandas as pd
import pytest

import opbench
from tests.studies import TINY, only_record

pytestmark = pytest.mark.usefixtures("project", "hurried")


def test_a_run_can_be_followed_by_callback_csv_and_tensorboard():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    seen = []
    opbench.run(
        **{**TINY, "epochs": 7}, models="net.py:build", tensorboard=True, on_epoch=seen.append
    )
    record, (path,) = only_record(), Path("out/curves").iterdir()
    assert (
        [epoch["train_loss"] for epoch in seen]
        == record.train_curve
        == list(pd.read_csv(path).train_loss)
    )
    assert (seen[-1]["epoch"], seen[-1]["model"]) == (7, "net.py:build")
    assert seen[-1]["test_error"] == pytest.approx(record.mean(), rel=1e-5)
    events = EventAccumulator(f"out/tensorboard/{path.stem}").Reload().Scalars("train_loss")
    assert [event.value for event in events] == pytest.approx(record.train_curve)
