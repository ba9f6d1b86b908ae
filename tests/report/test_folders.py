"""Reading and merging folders of records."""

import json

import pytest

from opbench.core.errors import InputError
from opbench.core.recipe import Recipe
from opbench.core.record import Change
from opbench.report import write_tables
from tests.report.shapes import in_time, rolled
from tests.report.synthetic import contents, fingerprint, folders_of, protocol, record, save


def test_a_colleagues_seeds_give_the_report_of_one_folder(tmp_path):
    runs = [record(seed=seed, error=0.01 * (1 + seed)) for seed in range(3)]
    untimed = runs[1].replaced(timing=None, key="other")
    folders = folders_of(tmp_path, runs[:2], [untimed, runs[2], runs[0]])
    write_tables(save(tmp_path / "whole/out", runs))
    for number, order in enumerate([folders, folders[::-1], folders * 2]):
        write_tables(order, out=tmp_path / f"{number}/out")
        assert contents(tmp_path / f"{number}/out") == contents(tmp_path / "whole/out")
    assert not any(map(contents, folders))


@pytest.mark.parametrize(
    ("other", "phrase"),
    [
        ({"seed": 0, "error": 0.02}, "both hold"),
        ({"seed": 0, "fingerprint": fingerprint("b")}, "both hold"),
        ({"model": {"options": {"width": 3}}}, "options"),
        ({"model": {"options": {"depth": 3}, "changed_options": {"depth": 3}}}, "options"),
        ({"model": {"recipe": Recipe(clip=1)}}, "recipe"),
        ({"model": {"version": 2}}, "version"),
        ({"model": {"source": "other.py:net"}}, "source"),
        ({"fingerprint": fingerprint("b")}, "code"),
        ({"fingerprint": fingerprint(output=1.1)}, "probed"),
    ],
)
def test_two_versions_of_a_model_are_never_merged(tmp_path, other, phrase):
    usual = {"model": {"options": {"width": 2}}, "fingerprint": fingerprint()}
    folders = folders_of(tmp_path, [record(**usual)], [record(**usual | {"seed": 1} | other)])
    with pytest.raises(InputError, match=f"folder0.*folder1.*{phrase}"):
        write_tables(folders, out=tmp_path / "out")


def test_another_processors_probe_merges_and_an_older_training_is_left_out(tmp_path):
    folders = folders_of(
        tmp_path,
        [record(fingerprint=fingerprint(), training_version=2)],
        [record(seed=1, fingerprint=fingerprint(output=1.00001), training_version=2)],
        [record(seed=2, error=0.5)],
    )
    text = write_tables(folders, out=tmp_path / "out").full_text
    assert "0.0100" in text
    assert "Left out as out of date: seed 2." in text


@pytest.mark.parametrize(
    ("other", "phrase"),
    [
        ({"seed": 0}, "both hold"),
        ({"protocol": protocol(train_size=10)}, "train_size"),
        ({"model": {"options": {"width": 3}}}, "options"),
        ({"model": {"recipe": Recipe(normalise=True)}}, "recipe"),
        ({"fingerprint": fingerprint("b")}, "code"),
        ({"model": {"version": 2}}, "version"),
    ],
)
def test_records_that_cannot_share_a_table_are_refused(tmp_path, other, phrase):
    first = record(model={"options": {"width": 2}}, fingerprint=fingerprint())
    save(tmp_path, [first, record(**{"seed": 1} | other)])
    with pytest.raises(InputError, match=rf"0000\.json and 0001\.json.*{phrase}"):
        write_tables(tmp_path)
    assert not (tmp_path / "table.md").exists()


def test_a_suite_with_other_values_is_another_problem(tmp_path):
    def run(seed, value):
        data = {"generator": {"code": "a"}, "checksums": ((1.0, value),)}
        return record(seed=seed, protocol=protocol(data=data))

    folders = folders_of(tmp_path, [run(0, 0.5)], [run(1, 0.7)], [run(2, 0.500001)])
    frame = write_tables(folders, out=tmp_path / "out").frame
    assert list(frame.problem) == ["folder0", "folder0", "folder1"]
    with pytest.raises(InputError, match="the suite's values"):
        write_tables(save(tmp_path / "mixed", [run(0, 0.5), run(1, 0.7)]))


def test_going_back_to_an_earlier_version_does_not_put_it_out_of_date(tmp_path):
    changes = (Change(kind="version", before=2, after=1),)
    dropped = record(seed=1, model={"version": 2}, outdated=changes)
    frame = write_tables(save(tmp_path, [record(), dropped])).frame
    assert list(frame.outdated.isna()) == [True, False]


def test_damaged_records_are_named_and_left_out(tmp_path):
    save(tmp_path, [record("fno"), record("mcno"), record("wno")])
    (tmp_path / "records/0001.json").write_text('{"format": 1, "ke')
    content = json.loads((tmp_path / "records/0002.json").read_text())
    content["diagnostics"]["worst"]["truth"].pop()
    (tmp_path / "records/0002.json").write_text(json.dumps(content))
    summary = write_tables(tmp_path)
    assert list(summary.frame["model"]) == ["fno"]
    assert [line.split()[0] for line in summary.problems] == ["0001.json", "0002.json"]
    assert "2 damaged records are left out" in (tmp_path / "table.tex").read_text()
    assert "Left out: 0001.json" in (tmp_path / "setup.tex").read_text()


def test_a_film_of_the_wrong_size_is_damage(tmp_path):
    good = rolled("fno", in_time())
    film = good.rollout.film.replaced(steps=[1])
    bad = rolled("mcno", in_time()).replaced(rollout=good.rollout.replaced(film=film))
    assert len(write_tables(save(tmp_path, [good, bad])).problems) == 1
