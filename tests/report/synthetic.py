"""Made-up records for the report's tests, and readers of the files that a report writes."""

import re

import numpy as np

from opbench.core.errors import Failure
from opbench.core.io import digest
from opbench.core.protocol import Cut, DataInfo, FilePart, FileReading, Protocol
from opbench.core.recipe import Recipe
from opbench.core.record import (
    Change,
    Departure,
    Fallback,
    Fingerprint,
    ModelInfo,
    Pretraining,
    Probe,
    Record,
    SourceFile,
    Timing,
    Tuning,
)
from opbench.core.scores import TEST, Diagnostics, Example, Score, TestSet, resolution_test
from opbench.report import View, write_tables
from opbench.scoring.metrics import METRICS
from opbench.store.records import write_record

BURGERS = (256, 512, 1024, 2048, 4096, 8192)
AWKWARD = (
    "a_b % & # {x} \\input{y} $z$ ~^",
    "<script>window.broken=1</script>",
    "=1+1 | *two* `three`",
    '[x] "Müller" -- Łódź',
    "_νέος 神经算子 🙂",
    "two\nlines \x1b[31m}",
)
EDITED = (Change(kind="file", name="net.py"),)


def cut(field, value, usual):
    return Cut(field=field, value=value, usual=usual)


def raised(message):
    """The failure of a model whose code raised."""
    return Failure(kind="error", message=message)


def protocol(grid=(8192,), title="Burgers' equation", reading=None, data=None, **fields):
    """A protocol on generated data, or on a file if `reading` is a dictionary of its fields."""
    part = FilePart(file="data.npz", span=(0, 999), inputs=(), targets=())
    info = DataInfo(
        title=title,
        fingerprint="f00d",
        grid=grid,
        in_channels=1,
        out_channels=1,
        periodic=len(grid) == 1,
        reading=None if reading is None else FileReading(train=part, test=part, **reading),
        **(data or {}),
    )
    return Protocol(
        **{"suite": "burgers", "train_size": 1000, "test_size": 100, "data": info} | fields
    )


def timing(seconds=0.4, **fields):
    defaults = {
        "device": "Test CPU, 2 threads",
        "engine": "tuned",
        "epoch_seconds": seconds,
        "epochs_timed": 3,
        "inference_seconds": (seconds or 0.01) / 3000,
        "peak_memory_bytes": 52_000_000,
    }
    return Timing(**defaults | fields)


def scores(error, on_grid=True):
    errors = {"rel_l2": [error] * 2, "max_error": [2 * error] * 2}
    return errors | ({"rel_h1": [3 * error] * 2} if on_grid else {})


def diagnostics(error, dimensions=1):
    shape = (48,) if dimensions == 1 else (12, 16)
    axes = np.meshgrid(*(np.linspace(0, 1, size) for size in shape), indexing="ij")
    truth = np.prod([np.sin(2 * np.pi * axis) for axis in axes], axis=0).ravel()

    def example(sample, scale):
        prediction = truth + scale * error * np.cos(20 * axes[0]).ravel()
        return Example(
            sample=sample,
            shape=shape,
            input=np.roll(truth, 5).tolist(),
            truth=truth.tolist(),
            prediction=prediction.tolist(),
        )

    return Diagnostics(
        error_spectrum=[error / (1 + frequency) for frequency in range(24)],
        target_spectrum=[0.0] + [0.6**frequency for frequency in range(23)],
        median=example(1, 1),
        worst=example(0, 3),
    )


def record(name="mcno", resolution=256, seed=0, error=0.01, model=None, transfer=None, **fields):
    """A run with this error, or without scores if it has a `failure`.

    `model` holds fields of its `ModelInfo`. `transfer` has an error or a `Failure` for each other
    resolution, and `fft` the FFT's difference at any resolution.
    """
    shared = fields.pop("protocol", None) or protocol()
    fft = fields.pop("fft", {})
    info = {"name": name, "label": name.upper(), "source": name, "recipe": shared.recipe}
    defaults = {
        "key": digest([name, resolution, seed]),
        "protocol": shared,
        "model": ModelInfo(**info | (model or {})),
        "resolution": resolution,
        "seed": seed,
        "environment": {"device": "Test CPU", "torch": "2.11"},
        "command": ("opbench", "run", "--suite", shared.suite),
    }
    if failure := fields.get("failure"):
        return Record(**defaults | {"status": failure.status} | fields)
    defaults |= {
        "status": "ok",
        "parameters": 1_663_681,
        "diagnostics": diagnostics(error, len(shared.data.grid)),
        "timing": timing(0.1 * len(name) * resolution / 256),
        "train_curve": [error * (1 + 30 / epoch**2) for epoch in range(1, 21)],
        "test_curve": {epoch: error * 20 / epoch for epoch in (5, 10, 15, 20)},
    }
    run = Record(**defaults | fields)
    for s, outcome in ({resolution: error} | (transfer or {})).items():
        failure = outcome if isinstance(outcome, Failure) else None
        run = run.with_test_set(
            TEST if s == resolution else resolution_test(s),
            TestSet(resolution=s, failure=failure, fft_difference=fft.get(s)),
            {} if failure else scores(outcome, on_grid=not shared.data.geometry),
        )
    return run


def scored(run, metric, values, test=TEST, **fields):
    """The run with one more score: of the samples' values, of a lone figure, or a `Failure`."""
    samples = {metric: list(values)} if isinstance(values, list | np.ndarray) else {}
    if isinstance(values, Failure):
        fields["failure"] = values
    else:
        fields.setdefault("value", float(np.mean(values)))
    label = METRICS[metric].label if metric in METRICS else metric
    held = run.test_sets[test]
    held = held.replaced(metrics=held.metrics | {metric: Score(**{"label": label} | fields)})
    return run.with_test_set(test, held, run.scores.get(test, {}) | samples)


def with_test(run, name, error, **fields):
    """The run with one more test set, on which it has this error or `Failure`."""
    failure = error if isinstance(error, Failure) else None
    fields.setdefault("family", name.partition("[")[0])
    test_set = TestSet(resolution=run.resolution, failure=failure, **fields)
    return run.with_test_set(name, test_set, {} if failure else scores(error))


REVIEWED = (
    *("rel_l2", "rel_h1", "mse", "pdebench_rmse", "pdebench_nrmse", "pdebench_max"),
    *("pdebench_crmse", "pdebench_frmse_low", "pdebench_frmse_high", "cno_l1", "mass", "drag"),
)


def reviewed_study(label="Mass error", family="noisy"):
    """Three models with a dozen metrics, two channels, and further test sets."""
    records = []
    for name, error in {"fno": 0.01, "mcno": 0.0102, "unet": 0.05, "linear": 0.4}.items():
        for seed in (0,) if name == "linear" else (0, 1, 2):
            own = error * (1 + (seed + len(name)) % 3 / 30)
            run = record(name, seed=seed, error=own)
            run = scored(run, "rel_l2", [own] * 2, channels=[own / 2, 2 * own])
            for power, metric in enumerate(REVIEWED[2:-2]):
                run = scored(run, metric, [own * 10.0 ** (2 * power - 7)] * 2)
            mass = (
                Failure(kind="metric_error", message="KeyError: 3")
                if name == "unet"
                else [-own] * 2
            )
            run = scored(run, "mass", mass, label=label)
            run = scored(
                run, "drag", 1 - 4 * own, label="Drag R²", reduce="r2", higher_is_better=True
            )
            for noise in (0.1, 0.01, 0.03):
                keys = {"family": family, "settings": {"noise": noise}, "varied": "noise"}
                run = with_test(run, f"{family}[noise={noise}]", own + noise / len(name), **keys)
            thin = Failure(kind="predictions_not_finite") if name == "unet" else 3 * own
            records.append(with_test(run, "thin", thin, settings={"suite.viscosity": 0.02}))
    return records


def fine_tuning(directory, origin="Darcy flow"):
    """A series in which the error is 1 / √size, and a quarter of that after pretraining."""
    start = Pretraining(checksum="c", origin=origin, fresh=("head.weight",), scaling="pretrained")
    folders = {}
    for size in (8, 64, 512):
        shared = protocol(train_size=size, cuts=(cut("train_size", size, 1000),))
        tuned = {"source": "fno", "recipe": Recipe(start_from="darcy")}
        records = [
            record("fno", error=size**-0.5, protocol=shared),
            record("mcno", error=0.5, protocol=shared),
            record("tuned", error=size**-0.5 / 4, protocol=shared, model=tuned, pretraining=start),
        ]
        folders[str(size)] = save(directory / str(size), records)
    return folders


def swept(value, option="samples", name="mcno", **fields):
    model = {
        "label": name.upper(),
        "source": name,
        "swept_from": name,
        "swept": {option: value},
        "options": {option: value},
        "changed_options": {option: value},
    }
    return record(f"{name}[{option}={value}]", model=model, **fields)


def save(directory, records):
    for number, item in enumerate(records):
        write_record(directory / "records" / f"{number:04}.json", item)
    return directory


def cells(path):
    """A Markdown table's body, by the rows' names."""
    lines = [line for line in path.read_text("utf-8").splitlines() if line.startswith("|")]
    rows = [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines[2:]]
    return {row[0]: row[1:] for row in rows}


def contents(directory):
    paths = [
        path for path in directory.rglob("*") if path.is_file() and path.parent.name != "records"
    ]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def caption_in(path):
    return re.search(r"\\caption\{(.*)\}", path.read_text("ascii"))[1]


def said_in(path):
    """A LaTeX table's caption, with the notes under the table."""
    notes = re.findall(r"^\{\\fontsize.*", path.read_text("ascii"), re.MULTILINE)
    return " ".join([caption_in(path), *notes])


def table_of(directory, records, name="table", **options):
    write_tables(save(directory, records), **options)
    path = directory / f"{name}.md"
    return cells(path), path.read_text("utf-8")


def written(directory, records, name="table.tex", **view):
    write_tables(save(directory, records), view=View(**view))
    return (directory / name).read_text("utf-8")


def flags_in(source):
    """The phrases that each line of a LaTeX table is marked with, by the row's name."""
    phrases = dict(re.findall(r"\\textsuperscript\{(\w)\}\\,([^.]*)\.", source))
    lines = re.findall(r"^(\w+)(.* & .*)", source, re.MULTILINE)
    return {
        name: {phrases[letter] for letter in re.findall(r"[{,]([a-z])(?=[,}])", rest)}
        for name, rest in lines
        if name != "Model"
        for rest in ["".join(re.findall(r"superscript(\{.*?\})", rest))]
    }


def folders_of(directory, *studies):
    return [save(directory / f"folder{n}", records) for n, records in enumerate(studies)]


def fingerprint(syntax="a", output=1.0):
    probe = Probe(shapes="s", settings={}, numbers={"outputs": (1.0, output)}, repeatable=True)
    return Fingerprint(sources={"net": SourceFile(path="net.py", syntax=syntax)}, probe=probe)


def tuned(name, trials=20, model=None, **fields):
    rate = 0.0031622776
    tuning = Tuning(
        trials=trials,
        pruned=6,
        failed=1,
        choices={"width": [32, 64, 128]},
        ranges={"learning_rate": (1e-4, 1e-2)},
        winner={"width": 128, "learning_rate": rate},
        error=0.0123,
        default_error=0.0456,
        resolution=256,
        validation_samples=200,
    )
    own = {"tuning": tuning, "recipe": Recipe(learning_rate=rate), "options": {"width": 128}}
    return record(name, model=own | (model or {}), **fields)


def marked_study():
    """Every mark that a table can have."""
    sized = {"matched_parameters": 1_600_000}
    slow = {"recipe": Recipe(epochs=900)}
    return [
        *(tuned("fno", seed=n, error=0.010 + n / 500, model=sized) for n in (0, 1)),
        *(tuned("mcno", 10, seed=n, error=0.011 + n / 400, start="same") for n in (0, 1)),
        record("wno", error=0.02, timing=timing(device="H100"), parameters=10, model=slow),
        record("gno", error=0.001, outdated=EDITED),
        record("lno", failure=Failure(kind="out_of_memory")),
        record("linear", error=0.3, timing=timing(None), train_curve=[], test_curve={}),
        record("unet", error=0.4, fft={256: 0.2}),
    ]


def problems(directory):
    """A study's folders, by their problems' names. The last has not been run."""
    burgers = [run for run in paper_study() if run.resolution <= 512]
    kdv = protocol(suite="kdv", title="KdV", cuts=(cut("epochs", 20, 500),))
    studies = {
        "burgers": [run for run in burgers if run.model.name in ("fno", "mcno", "linear")],
        "darcy": darcy_study(),
        "kdv": [tuned(name, protocol=kdv, error=len(name) / 50) for name in ("fno", "mcno")],
        "flow": [],
    }
    return {name: save(directory / name, records) for name, records in studies.items()}


def sizes(directory):
    """A sweep over the size of the training set, by its values."""
    folders = {}
    for size in (1000, 100, 300):
        cuts = (cut("train_size", size, 1000),) if size != 1000 else ()
        shared = protocol(train_size=size, cuts=cuts)
        records = [
            record(
                n, 256, seed, e * (1 + seed / 4) / size, protocol=shared, timing=timing(size / e)
            )
            for n, e in (("fno", 2), ("mine", 5))
            for seed in (0, 1)
        ]
        folders[str(size)] = save(directory / str(size), records)
    return folders


def paper_study(seeds=(0, 1, 2)):
    errors = {"gno": 0.06, "lno": 0.02, "mgno": 0.03, "wno": 0.011, "fno": 0.002, "mcno": 0.0078}
    errors |= {"mwt": 0.0021, "linear": 0.36}
    tied = Failure(kind="unsupported", message="Its weights are tied to the grid")
    records = []
    for name, error in errors.items():
        for s in BURGERS:
            for seed in seeds:
                outcome = tied if name == "wno" else 1.5 * error
                transfer = {other: outcome for other in BURGERS if other != s}
                noisy = error * (1 + seed / 10 + s / 1e5)
                closed_form = {"timing": timing(None), "train_curve": [], "test_curve": {}}
                extra = closed_form if name == "linear" else {}
                records.append(record(name, s, seed, noisy, transfer=transfer, **extra))
    return records


def awkward_study():
    """Users' text in every place that takes any."""
    text = " ".join(AWKWARD)
    shared = protocol(
        suite="=my_data%",
        title=text,
        cuts=(cut("suite.wall", text, "soft"),),
        data={"notes": (text,), "citations": (text,)},
    )
    records = [
        record(
            label,
            s,
            error=0.01 * (number + 1),
            model={"label": label, "changed_options": {"k_1": label}, "options": {"k_1": label}},
            transfer={64: raised(label)},
            protocol=shared,
            notes=(label,),
            departures=(Departure(field="ignored_by_optimiser", value=label),),
            timing=timing(
                device=label, fast_form=label, fallback=Fallback(kind="capture", message=label)
            ),
            environment={label: label},
            command=("opbench", "run", "--data", "my data; echo $HOME.npz", label),
        )
        for number, label in enumerate(AWKWARD)
        for s in (256, 512)
    ]
    return [*records, record("bad", failure=raised(text), protocol=shared)]


def crowded_study(resolutions=tuple(2**power for power in range(5, 15)), seeds=(0, 1)):
    """Thirty long labels, errors from 1e-7 to 1e3 and zero, and runs that did not finish."""
    records = []
    for number in range(30):
        label = "W" * 60 if number == 3 else f"A rather long name for operator number {number}"
        for s in resolutions:
            for seed in seeds:
                error = 10 ** (number / 2.9 - 7) * (1 + seed / 5) if number != 5 else 0.0
                fields = {"error": error, "notes": (f"A note on operator {number}, " * 4,)}
                if number % 7 == 1 and seed == 1 and s < 300:
                    fields = {"failure": Failure(kind="loss_not_finite", step=s, message="nan")}
                records.append(record(f"net{number:02}", s, seed, model={"label": label}, **fields))
    return records


def darcy_study():
    """Two dimensions, validation samples, and a solver with variants on another device."""
    shared = protocol(grid=(421, 421), title="Darcy flow", suite="darcy", validation=True)
    variants = {
        "steps=2": None,
        "steps=3": 4e16,
        "steps=5": 0.2,
        "steps=20": 1e-3,
        "steps=80": 2e-6,
    }
    seconds = {name: 2e-5 * 4**number for number, name in enumerate(variants)}
    solver = record(
        "solver",
        43,
        error=1e-3,
        protocol=shared,
        variants=variants,
        timing=timing(None, device="Other CPU", inference_seconds=3.2e-4, variant_seconds=seconds),
        train_curve=[],
        test_curve={},
    )
    errors = {"fno": 0.01, "mcno": 0.04, "deeponet": 0.08}
    return [solver, *(record(n, 43, error=e, protocol=shared) for n, e in errors.items())]
