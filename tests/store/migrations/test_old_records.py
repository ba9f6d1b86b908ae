"""Records of formats 1 and 2 open as format 3, with facts in place of their sentences."""

import json
import shutil
from pathlib import Path

import pytest

from opbench.core.errors import Failure
from opbench.core.io import digest
from opbench.core.protocol import ArrayLayout, Cut
from opbench.core.record import Change, Departure, Fallback, StepPlan, UntrainedWeights
from opbench.store.records import DamagedRecord, read_record
from tests.store.migrations.released import RELEASED, assert_whole, record_files

NET = "format2/sweep-size/train_size-10/records/net.py-net-07b0a3-s16-seed0.json"
WNO = "format2/notes/records/wno-s32-seed0.json"
GRID = "format2/grid/records/fno-s16-seed0.json"
ROLLOUT = "format2/rollout/records/fno-s16-seed0.json"
OLDEST_NET = "format1/out/records/net.py-net-07b0a3-s16-seed0.json"


def released(pattern):
    (path,) = RELEASED.glob(pattern)
    return read_record(path)


@pytest.fixture
def opened(tmp_path):
    """Reads a released record in which some fields, named with dots, have other values."""

    def read(name, fields, folder="out"):
        content = json.loads((RELEASED / name).read_bytes())
        for field, value in fields.items():
            *steps, last = field.split(".")
            holder = content
            for step in steps:
                holder = holder[step]
            holder[last] = value
        path = tmp_path / folder / "records/record.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content))
        return read_record(path)

    return read


@pytest.mark.parametrize("release", ["format1", "format1-built-ins", "format2"])
def test_every_released_record_opens_whole(release):
    paths = record_files(RELEASED / release)
    assert paths
    for path in paths:
        assert_whole(path)


@pytest.mark.parametrize(
    ("sentence", "kind", "step", "message"),
    [
        ("out of memory", "out_of_memory", None, ""),
        ("the loss was inf in epoch 12", "loss_not_finite", 12, "inf"),
        ("its predictions are not finite", "predictions_not_finite", None, ""),
        ("its rollout blew up at step 3 of 5", "blow_up", 3, ""),
        ("it was stopped early in epoch 2, far behind earlier trials", "pruned", 2, ""),
        ("it has not finished", "unfinished", None, ""),
        ("its worker ended with status 3", "died", None, "its worker ended with status 3"),
        ("SLURM job 7_1 ended without a result", "died", None, None),
        ("net.py changed after the command began; run it again", "edited", None, "net.py"),
        ("other programs were using the processor", "busy_processor", None, ""),
        ("other programs were using the GPU", "busy_gpu", None, ""),
        ("it was trained under --debug", "debug", None, ""),
        ("ValueError: the rows\nare out of memory", "error", None, None),
    ],
)
def test_a_reason_becomes_a_failure(opened, sentence, kind, step, message):
    fields = {"status": "failed", "scores": None, "reason": sentence}
    record = opened(NET, fields | {"untimed": sentence, "replacement_failure": sentence})
    failure = Failure(kind=kind, step=step, message=sentence if message is None else message)
    assert record.failure == record.untimed == record.replacement_failure == failure


def test_a_skipped_models_reason_is_its_own_whatever_it_says(opened):
    record = opened(NET, {"status": "skipped", "scores": None, "reason": "out of memory"})
    assert record.failure == Failure(kind="unsupported", message="out of memory")


def test_other_resolutions_become_test_sets(opened):
    transfer = {
        "8": {"rel_l2": 0.5, "max_error": 0.75},
        "32": "it would not fit in memory on that grid",
        "64": "the model raises IndexError on that grid",
        "128": "its saved weights do not give the trained model back",
        "256": "it is tied to its grid",
    }
    fields = {"scores.transfer": transfer, "scores.fft_differences": {"8": 0.1, "16": 0.2}}
    record = opened(NET, fields)
    assert record.scores.keys() == {"test", "s=8"}
    assert record.scores["s=8"] == {"rel_l2": [0.5], "max_error": [0.75]}
    assert [record.test_sets[name].fft_difference for name in ("s=8", "test")] == [0.1, 0.2]
    assert [record.test_sets[f"s={size}"].failure for size in (32, 64, 128, 256)] == [
        Failure(kind="out_of_memory"),
        Failure(kind="other_grid", message="IndexError"),
        Failure(kind="weights"),
        Failure(kind="unsupported", message="it is tied to its grid"),
    ]


@pytest.mark.parametrize(
    ("sentence", "changes"),
    [
        ("it was ../a.py:Net", [("source", "", "../a.py:Net")]),
        ("it was to be trained again", [("retrain",)]),
        ("--retrain was asked for", [("withdrawn",)]),
        ("opbench's training changed", [("training",)]),
        ("its version was 1, now 2", [("version", "", 1, 2)]),
        (
            "modes was [2, 3], now 4, activation was relu, now gelu, clip was None, now 0.1",
            [
                ("setting", "modes", [2, 3], 4),
                ("setting", "activation", "relu", "gelu"),
                ("setting", "clip", None, 0.1),
            ],
        ),
        ("net.py, parts/gate.py changed", [("file", "net.py"), ("file", "parts/gate.py")]),
        ("its code changed", [("file", "(callable)")]),
        ("it now imports a.py, b.py", [("import", "a.py"), ("import", "b.py")]),
        ("its parameters' shapes changed", [("shapes",)]),
        ("its loss in step 1 changed", [("probe", "loss in step 1")]),
        ("its RESIDUAL (with 0 GPUs) changed", [("probe", "RESIDUAL")]),
        ("its saved weights no longer give its error", [("weights",)]),
        ("it cannot be compared", [("other", "it cannot be compared")]),
    ],
)
def test_why_a_record_is_out_of_date_becomes_changes(opened, sentence, changes):
    expected = tuple(Change(**dict(zip(Change.model_fields, c, strict=False))) for c in changes)
    assert opened(NET, {"outdated": sentence}).outdated == expected


def test_departures_become_facts_but_for_those_that_the_recipe_states(opened):
    quirky = released("format2/notes/records/quirky-*")
    assert quirky.departures == (
        Departure(field="batch_norm", value=True),
        Departure(field="extra_loss", value=True),
    )
    assert (quirky.model.recipe.optimiser, quirky.model.recipe.clip) == ("adamw", 0.1)
    assert released("format2/notes/records/subset-*").departures == (
        Departure(field="forward_subset", value=True),
        Departure(field="precision", value="float32"),
    )
    assert released("format2/notes/records/plain-*").departures == (
        Departure(field="ignored_by_optimiser", value="weight_decay"),
    )
    assert released("format1/out/records/linear-*").departures == (
        Departure(field="gradients", value=False),
    )
    assert opened(NET, {"departures": ["Odd."], "notes": []}).notes == ("Odd.",)


def test_notes_on_untrained_weights_become_facts(opened):
    assert released("format2/notes/records/quirky-*").untrained == (
        UntrainedWeights(kind="unregistered", count=2),
        UntrainedWeights(kind="no_gradient", count=3, names=("spare",)),
    )
    note = (
        "1,024 of its parameters were made during training, and never trained (a, b, c and more)."
    )
    record = opened(NET, {"notes": [note]})
    late = UntrainedWeights(kind="made_late", count=1024, names=("a", "b", "c"), has_more=True)
    assert (record.untrained, record.notes) == ((late,), ())


def test_only_opbenchs_own_notes_say_sample_for_row(opened):
    note = "It mixes the rows of the grid."
    fields = {"notes": [note], "protocol.data.notes": [note], "operator.label": note}
    users = opened(NET, fields)
    assert (users.notes, users.protocol.data.notes) == ((note,), (note,))
    built_in = opened(WNO, fields)
    assert built_in.notes == built_in.protocol.data.notes == (note.replace("rows", "samples"),)
    assert built_in.model.label == users.model.label == note


def test_cuts_become_fields_with_their_values(opened):
    protocol = released(WNO).protocol
    assert [(cut.field, cut.value, cut.usual) for cut in protocol.cuts] == [
        ("epochs", 2, 500),
        ("train_size", 20, 1000),
        ("test_size", 4, 100),
        ("suite.viscosity", 0.2, 0.1),
        ("batch_size", 5, 20),
        ("learning_rate", 0.002, 0.001),
        ("schedule", "cosine", "step"),
    ]
    assert not any("departs" in note for note in protocol.data.notes)
    cuts = {
        "1 epoch instead of 500": Cut(field="epochs", value=1, usual=500),
        "history 2 instead of 4": Cut(field="history", value=2, usual=4),
        "not normalised": Cut(field="normalise", value=False, usual=True),
        "channels weighed": Cut(field="weigh_channels", value=True, usual=False),
        "clip 0.333333 instead of none": Cut(field="clip", value=1 / 3, usual=None),
        "noise 0.5 instead of 0.0": Cut(field="suite.noise", value=0.5, usual=0.0),
        "kind smooth": Cut(field="suite.kind", value="smooth", has_usual=False),
        "data solved on a small grid": Cut(field="quick_data", value=True, usual=False),
    }
    record = opened(ROLLOUT, {"protocol.cuts": list(cuts), "protocol.recipe.clip": 1 / 3})
    assert record.protocol.cuts == tuple(cuts.values())


def test_the_arrays_that_were_read_become_layouts(opened):
    inputs = "\"it's; 'a' (2,), axes n\" (9, 4, 8), axes ncx, channel 3; 't' (9,), axes n"
    fields = {
        "protocol.data.recipe.train.input": f"{inputs}, as each row's time step",
        "protocol.data.recipe.train.output": (
            "'u' (9, 21, 8), axes ntx, times 0 to 20 in steps of 2 of 0 to 20"
        ),
        "protocol.data.recipe.test.output": "'u' (9, 21, 8), axes ntx, time 0 of 0 to 20",
    }
    reading = opened(GRID, fields).protocol.data.reading
    assert reading.train.inputs == (
        ArrayLayout(key="it's; 'a' (2,), axes n", shape=(9, 4, 8), axes="ncx", channel=3),
        ArrayLayout(key="t", shape=(9,), axes="n", is_time_step=True),
    )
    assert (reading.train.targets[0].frames, reading.test.targets[0].time) == ((0, 20, 2), 0)
    assert (reading.shuffle, reading.repeats_left_out, reading.is_retired) == (2, 2, False)


@pytest.mark.parametrize(
    ("note", "fields"),
    [
        (
            "The training and test rows have 16 x 8 and 32 x 16 points; both are read at 16 x 8, "
            "the finest grid that striding gives from both. The test rows' own grid is scored as "
            "a transfer.",
            {"grids": ((16, 8), (32, 16)), "finer_test_grid": True},
        ),
        (
            "The training and test files have 32 and 16 points; both are read at 16, the finest "
            "grid that striding gives from both.",
            {"grids": ((32,), (16,))},
        ),
        (
            "The training rows have up to 20 points, and the test rows up to 30.",
            {"grids": ((20,), (30,))},
        ),
        (
            "The arrays that were read are not those of the published benchmark in shape.",
            {"unlike_standard": True},
        ),
        ("3 of the test rows repeat training rows, and are scored.", {"repeats_scored": 3}),
        ("The points of 'x' are not evenly spaced, but are treated so.", {"uneven_key": "x"}),
        (
            "The rows are sorted by 'nu', so the test rows measure extrapolation.",
            {"is_sorted": True, "sorted_by": "nu"},
        ),
        (
            "The rows seem sorted by some parameter, so the validation rows measure extrapolation.",
            {"is_sorted": True},
        ),
        ("Each row's own time step is an input, from 't'.", {}),
    ],
)
def test_a_note_on_a_file_becomes_a_fact_of_its_reading(opened, note, fields):
    data = opened(GRID, {"protocol.data.notes": ["The suite's own.", note]}).protocol.data
    assert data.reading == released(GRID).protocol.data.reading.replaced(**fields)
    assert data.notes == ("The suite's own.",)


def test_the_engines_phrases_become_a_step_plan_and_a_fallback(opened):
    fields = {
        "environment.pace": "micro-batches of 5, oneDNN's products, channels last, compiled",
        "timing.pace": "1×1 convolutions as products",
        "timing.fallback": "it keeps state that a trial could not undo",
    }
    record = opened(NET, fields)
    plan = StepPlan(micro_batch=5, onednn=True, convolutions="channels_last", compiled=True)
    assert record.step_plan == plan
    assert "pace" not in record.environment
    assert record.timing.step_plan == StepPlan(convolutions="products")
    assert record.timing.fallback == Fallback(kind="unrestorable")
    timing = opened(NET, {"timing.fallback": "it calls .item()"}).timing
    assert timing.fallback == Fallback(kind="capture", message="it calls .item()")


def test_a_probes_global_texts_and_a_sources_role_are_set_apart(opened):
    settings = {"RESIDUAL (with 2 GPUs)": "a", "Net.slope": "b"}
    probe = opened(NET, {"fingerprint.probe.settings": settings}).fingerprint.probe
    assert (probe.global_texts, probe.gpus) == ({"RESIDUAL": "a"}, 2)
    assert probe.settings == {"Net.slope": "b"}
    sources = released("format2/matched/records/net*").fingerprint.sources
    assert {name: file.role for name, file in sources.items()} == {
        "net": "operator",
        "loss: fitting": "loss",
    }


def test_a_built_in_gets_the_options_that_it_has_gained():
    assert released("format1-built-ins/darcy/records/fno-*").model.options["activation"] == "relu"
    assert released("format1-built-ins/darcy/records/solver-*").model.options["refinement"] == 1


def test_a_users_model_of_format_1_is_known_by_its_files_bytes(opened, tmp_path):
    fingerprint = released(OLDEST_NET).fingerprint
    assert fingerprint.probe is None
    assert {name: (file.path, file.content) for name, file in fingerprint.sources.items()} == {
        name: (path, digest((RELEASED / "format1" / path).read_bytes()))
        for name, path in (("net", "net.py"), ("slope", "slope.py"), ("gain.txt", "gain.txt"))
    }
    assert released("format1/out/records/mcno-*").fingerprint is None

    for path in ("nets/__init__.py", "nets/deep.py", "nets/parts/gate.py"):
        Path(tmp_path, path).parent.mkdir(exist_ok=True)
        Path(tmp_path, path).touch()
    names = ("nets.py", "nets.deep.py", "nets.parts.gate.py", "__mp_main__.py", "torch")
    fields = {"operator.source": "../nets/deep.py:Net", "operator.code": dict.fromkeys(names, "0")}
    sources = opened(OLDEST_NET, fields).fingerprint.sources
    assert {name: file.path for name, file in sources.items()} == {
        "nets": "__init__.py",
        "nets.deep": "deep.py",
        "nets.parts.gate": "parts/gate.py",
    }
    fields = {"operator.source": "(callable) Net", "operator.code": {"(callable)": "0"}}
    assert list(opened(OLDEST_NET, fields).fingerprint.sources) == ["(callable)"]


def test_a_record_knows_whether_its_folder_has_the_default_name(opened, tmp_path):
    spelled = f"burgers-2epochs-20rows-{digest(released(WNO).protocol.identity())[:6]}"
    for name in (spelled, "burgers-quick"):
        assert opened(WNO, {}, name).default_folder == name
    for name in ("burgers", "burgers-2epochs-20rows-abcdef", "mine"):
        assert opened(WNO, {}, name).default_folder is None
    sweep = "burgers-quick-sweep-wno.level"
    assert opened(WNO, {"operator.swept": {"level": 2}}, sweep).default_folder == sweep
    assert opened(WNO, {"operator.swept": {"width": 2}}, sweep).default_folder is None
    assert opened(WNO, {}, sweep).default_folder is None
    assert opened(WNO, {"protocol.cuts": []}, "burgers").default_folder == "burgers"

    (superseded := tmp_path / spelled / "records/superseded").mkdir()
    assert read_record(Path(shutil.copy(RELEASED / WNO, superseded))).default_folder == spelled


@pytest.mark.parametrize(
    "fields",
    [
        {"protocol": None},
        {"operator": []},
        {"scores.rel_l2": []},
        {"scores.median": 3},
        {"notes": [3]},
        {"protocol.cuts": [None]},
        {"unknown": 1},
    ],
)
def test_an_old_record_that_is_not_whole_is_called_damaged(opened, fields):
    with pytest.raises(DamagedRecord):
        opened(NET, fields)
