"""What a pasted table says of seeds, sizes, kernels and devices: the rule, and the exceptions."""

from importlib import import_module

import pandas as pd
import pytest

from opbench.core.record import Costs
from opbench.report.literature import AUTHORS_SIZES
from tests.report.synthetic import caption_in, cells, flags_in, record, timing, written


@pytest.mark.parametrize(
    ("seeds", "rule", "flag"),
    [
        ([(0,), (0,), (0, 1, 2)], "one seed", r"3 seeds, $\pm$ SD"),
        ([(0, 1, 2), (0, 1, 2), (0,)], "over 3 seeds", "Fewer seeds"),
        ([(0,), (0,), (7,)], "one seed", "Other seeds"),
    ],
)
def test_the_caption_has_the_seeds_of_most_cells_and_the_rest_are_marked(
    tmp_path, seeds, rule, flag
):
    records = [record(name, seed=n) for name, own in zip("abc", seeds, strict=True) for n in own]
    flags = flags_in(written(tmp_path, [*records, record("linear")]))
    assert flags == {"A": set(), "B": set(), "C": {flag}, "LINEAR": set()}
    assert rule in caption_in(tmp_path / "table.tex")


@pytest.mark.parametrize("name", AUTHORS_SIZES)
def test_the_authors_sizes_are_those_that_the_operators_name(name):
    assert AUTHORS_SIZES[name] == import_module(f"opbench_baselines.{name}").AUTHORS_SIZES


def test_a_reduced_size_is_marked_unless_every_model_has_one(tmp_path):
    quick = {"sizes": "quick", "size_options": {"width": 8}, "options": {"width": 8}}
    small = [record("gno", model={"options": {"width": 32}}), record("fno", model=quick)]
    full = record("lno", model={"options": AUTHORS_SIZES["lno"]})
    flags = flags_in(written(tmp_path / "some", [*small, full]))
    assert flags == {"GNO": {"Reduced size"}, "FNO": {"Reduced size"}, "LNO": set()}
    source = written(tmp_path, [*small, record("linear")])
    assert "the models are at reduced sizes" in source
    assert not any(flags_in(source).values())


@pytest.mark.parametrize(
    ("fast", "flag"), [("ab", "No specialised kernel"), ("c", "Specialised kernel")]
)
def test_the_rarer_kind_of_kernel_is_marked_and_plain_times_never(tmp_path, fast, flag):
    records = [
        record(
            name, timing=timing(fast_form="fused" if name in fast else None, plain_epoch_seconds=2)
        )
        for name in "abc"
    ]
    source = written(tmp_path, records)
    assert flags_in(source) == {"A": set(), "B": set(), "C": {flag}}
    assert ("with specialised kernels unless marked" in source) == (fast == "ab")
    source = written(tmp_path, records, columns=["plain_time", "error"])
    assert not any(flags_in(source).values()) and "with specialised" not in source
    assert cells(tmp_path / "table.md")["C"][0] == "2.00 s"


def test_a_time_says_how_many_devices_it_is_of(tmp_path):
    ranks = {"a": 4, "b": 4, "c": 1}
    source = written(
        tmp_path, [record(n, timing=timing(device="H100", ranks=r)) for n, r in ranks.items()]
    )
    assert "times are on 4 devices (H100)" in source
    assert flags_in(source) == {"A": set(), "B": set(), "C": {"Time not comparable: on 1 device"}}
    assert list(pd.read_csv(tmp_path / "results.csv").ranks) == [4, 4, 1]
    # Inference takes one device, however many trained.
    costs = flags_in((tmp_path / "table-costs.tex").read_text())
    assert (costs["A"], costs["C"]) == ({"On one of 4 devices"}, set())


def test_without_any_time_the_costs_stay_and_the_columns_of_times_go(tmp_path):
    written(tmp_path, [record(timing=None, counted=Costs(peak_memory_bytes=2e6, flops=3000))])
    assert cells(tmp_path / "table.md") == {"MCNO": ["0.0100"]}
    assert cells(tmp_path / "table-costs.md") == {"MCNO": ["1,663,681", "2.00 MB", "3.00 k"]}
    assert pd.read_csv(tmp_path / "results.csv").flops[0] == 3000


def test_a_gpu_that_may_have_been_shared_is_said_to_be(tmp_path):
    assert "did not tell whether" in written(
        tmp_path, [record(timing=timing(sharing_unknown=True))]
    )
