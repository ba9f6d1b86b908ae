"""The MCNO paper's layout."""

import pytest

from tests.report.synthetic import caption_in, cells, protocol, record, written


def test_the_papers_operators_stand_at_their_lowest_seed_and_the_rest_apart(tmp_path):
    kdv = {"protocol": protocol(suite="kdv")}
    records = [record("fno", 128, seed, 0.03 - seed / 100, **kdv) for seed in (0, 1, 2)]
    records += [
        record(name, s, **kdv) for name in ("gno", "mwt", "wno", "linear") for s in (128, 256)
    ]
    records.append(record("mine", 128, model={"source": "net.py:build"}, **kdv))
    source = written(tmp_path, records, layout="paper")
    main = cells(tmp_path / "table.md")
    assert list(main) == ["MWT", "FNO", "GNO", "MINE"]
    assert main["FNO"][2].strip("<ins>/") == "0.0300"
    assert "one seed" in source and "superscript" not in source
    assert cells(tmp_path / "table-seeds.md") == {"FNO": ["0.0200 ± 0.0100"]}
    assert "over 3 seeds" in caption_in(tmp_path / "table-seeds.tex")
    extra = cells(tmp_path / "table-extra.md")
    assert {name: row[-1] for name, row in extra.items()} == {"WNO": "0.0100", "LINEAR": "0.0100"}


@pytest.mark.parametrize(("suite", "name"), [("darcy", "fno"), ("burgers", "unet")])
def test_without_any_of_the_papers_operators_the_table_is_the_usual_one(tmp_path, suite, name):
    records = [record(name, protocol=protocol(suite=suite))]
    assert written(tmp_path, records, layout="paper") == written(tmp_path, records)
