"""Turns the sentences that formats 1 and 2 stored into the facts that they state."""

import ast
import re
from collections.abc import Iterable, Iterator
from typing import Any

from ...core.recipe import CALLABLE, Recipe

Json = dict[str, Any]

# Each pattern's named groups are fields of the fact. The first pattern that matches counts.
_FAILURES = {
    r"out of memory|it would not fit in memory on that grid": "out_of_memory",
    r"(?P<message>its worker .*|it left no result|SLURM job \S+ ended without a result)": "died",
    r"(?P<message>.*\.py) changed after the command began; run it again": "edited",
    r"the loss was (?P<message>\S+) in epoch (?P<step>\d+)": "loss_not_finite",
    r"its predictions are not finite": "predictions_not_finite",
    r"its rollout blew up at step (?P<step>\d+) of \d+": "blow_up",
    r"it was stopped early in epoch (?P<step>\d+), far behind earlier trials": "pruned",
    r"it has not finished": "unfinished",
    r"the model raises (?P<message>\w+) on that grid": "other_grid",
    r"its saved weights do not give the trained model back": "weights",
    r"other programs were using the processor": "busy_processor",
    r"other programs were using the GPU": "busy_gpu",
    r"it was trained under --debug": "debug",
}
_FALLBACKS = {
    r"a user's optimiser is not captured": "users_optimiser",
    r"it keeps state that a trial could not undo": "unrestorable",
    r"the rows differ in their number of points": "unequal_points",
    r"it has no training step": "no_step",
}
_CHANGES = {
    r"--retrain was asked for": "withdrawn",
    r"it was to be trained again": "retrain",
    r"it was (?P<before>.*)": "source",
    r"opbench's training changed": "training",
    r"its saved weights no longer give its error": "weights",
    r"its parameters' shapes changed": "shapes",
    r"its (?!code changed)(?P<name>.*?)(?: \(with \d+ GPUs\))? changed": "probe",
}
_UNTRAINED = {
    r"It uses (?P<count>[\d,]+) weights that are not among its parameters, and so are neither "
    r"counted nor trained\.": "unregistered",
    r"(?P<count>[\d,]+) of its parameters never got a gradient \((?P<names>.*)\)\.": "no_gradient",
    r"(?P<count>[\d,]+) of its parameters were made during training, and never trained "
    r"\((?P<names>.*)\)\.": "made_late",
}
_DEPARTURES = {
    "Not trained by gradient.": ("gradients", False),
    "Trained on subsets of the points, and scored on the whole grid.": ("forward_subset", True),
    "Batch norm's statistics are recomputed on the training rows.": ("batch_norm", True),
    "It adds a term of its own to the loss.": ("extra_loss", True),
    "Trained in float32, since only a GPU has TF32.": ("precision", "float32"),
    **{
        f"The optimiser does not take the recipe's {name.replace('_', ' ')}.": (
            "ignored_by_optimiser",
            name,
        )
        for name in Recipe.model_fields
    },
}
# How the departures began that only repeated a field of the model's own recipe.
_OWN_RECIPE = (
    "Inputs and targets are ",
    *(f"{name.replace('_', ' ').capitalize()} " for name in Recipe.model_fields),
)
_SWITCHES = {
    "normalised": ("normalise", True),
    "not normalised": ("normalise", False),
    "channels weighed": ("weigh_channels", True),
    "channels not weighed": ("weigh_channels", False),
}
_COUNTS = {"epoch": "epochs", "training row": "train_size", "test row": "test_size"}
_ARRAY = re.compile(
    r"""(?P<key>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*") (?P<shape>\([\d, ]*\)), axes (?P<axes>\w*)"""
    r"(?:, time (?P<time>\d+)|, times (?P<first>\d+) to (?P<last>\d+)(?: in steps of (?P<by>\d+))?"
    r"|, channel (?P<channel>\d+)|(?P<step>, as each row's time step))?"
)


def _fact(sentence: str, kinds: dict[str, str]) -> Json | None:
    for pattern, kind in kinds.items():
        if match := re.fullmatch(pattern, sentence, re.S):
            return {"kind": kind, **match.groupdict()}
    return None


def literal(text: str) -> Any:
    """The value that Python printed as this text. Anything else was a string."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def failure(sentence: str | None, otherwise: str = "error") -> Json | None:
    """The `Failure` that a reason states. One that opbench did not write is of kind `otherwise`."""
    if sentence is None:
        return None
    return _fact(sentence, _FAILURES) or {"kind": otherwise, "message": sentence}


def fallback(sentence: str | None) -> Json | None:
    """The `Fallback` that says why a GPU's step ran eagerly."""
    if sentence is None:
        return None
    return _fact(sentence, _FALLBACKS) or {"kind": "capture", "message": sentence}


def step_plan(phrase: str | None) -> Json | None:
    """The `StepPlan` of a phrase such as "micro-batches of 5, compiled"."""
    if phrase is None:
        return None
    size = re.search(r"micro-batches of (\d+)", phrase)
    forms = {"1×1 convolutions as products": "products", "channels last": "channels_last"}
    return {
        "micro_batch": int(size[1]) if size else None,
        "onednn": "oneDNN's products" in phrase,
        "convolutions": next((form for words, form in forms.items() if words in phrase), None),
        "compiled": "compiled" in phrase,
    }


def changes(sentence: str | None) -> list[Json]:
    """Each `Change` in the reason for which a record was out of date."""
    if not sentence:
        return []
    if change := _fact(sentence, _CHANGES):
        return [change]
    if match := re.fullmatch(r"its version was (\d+), now (\d+)", sentence):
        return [{"kind": "version", "before": int(match[1]), "after": int(match[2])}]
    if match := re.fullmatch(r"it now imports (.*)", sentence):
        return [{"kind": "import", "name": name} for name in match[1].split(", ")]
    if re.match(r"\w+ was .*, now ", sentence):
        settings = re.findall(r"(\w+) was (.*?), now (.*?)(?=, \w+ was .*, now |$)", sentence)
        return [
            {"kind": "setting", "name": name, "before": literal(before), "after": literal(after)}
            for name, before, after in settings
        ]
    if match := re.fullmatch(r"(.*) changed", sentence):
        names = (CALLABLE if name == "its code" else name for name in match[1].split(", "))
        return [{"kind": "file", "name": name} for name in names]
    return [{"kind": "other", "name": sentence}]


def departures(sentences: Iterable[str]) -> tuple[list[Json], list[str]]:
    """Each `Departure`, and the sentences that state none that is known."""
    facts, unknown = [], []
    for sentence in sentences:
        if sentence in _DEPARTURES:
            field, value = _DEPARTURES[sentence]
            facts.append({"field": field, "value": value})
        elif not sentence.startswith(_OWN_RECIPE):
            unknown.append(sentence)
    return facts, unknown


def untrained_weights(notes: Iterable[str]) -> tuple[list[Json], list[str]]:
    """The `UntrainedWeights` in a run's notes, and the other notes, which are the model's own."""
    facts, own = [], []
    for note in notes:
        if fact := _fact(note, _UNTRAINED):
            fact["count"] = int(fact["count"].replace(",", ""))
            if names := fact.get("names"):
                fact["names"] = names.removesuffix(" and more").split(", ")
                fact["has_more"] = names.endswith(" and more")
            facts.append(fact)
        else:
            own.append(note)
    return facts, own


def cut(phrase: str, protocol: Json) -> Json:
    """The `Cut` of a phrase such as "20 epochs instead of 500"."""
    if phrase == "data solved on a small grid":
        return {"field": "quick_data", "value": True, "usual": False}
    if phrase in _SWITCHES:
        field, value = _SWITCHES[phrase]
        return {"field": field, "value": value, "usual": not value}
    if match := re.fullmatch(rf"(\d+) ({'|'.join(_COUNTS)})s? instead of (\d+)", phrase):
        return {"field": _COUNTS[match[2]], "value": int(match[1]), "usual": int(match[3])}
    # A phrase rounded a recipe's numbers, and a suite's option may have the name of its field.
    for field, usual in Recipe():
        value = protocol["recipe"].get(field, usual)
        if phrase == f"{field.replace('_', ' ')} {_spelled(value)} instead of {_spelled(usual)}":
            return {"field": field, "value": value, "usual": usual}
    setting, has_usual, usual = phrase.partition(" instead of ")
    name, _, text = setting.partition(" ")
    is_rollout = (name, literal(text)) in (protocol.get("rollout") or {}).items()
    return {
        "field": name if is_rollout else f"suite.{name}",
        "value": literal(text),
        "usual": literal(usual) if has_usual else None,
        "has_usual": bool(has_usual),
    }


def _spelled(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return "none" if value is None else str(value)


def array_layouts(text: str) -> Iterator[Json]:
    """Each `ArrayLayout` in a text such as "'u' (20, 3, 8), axes ntx, time 2 of 0 to 2"."""
    for array in _ARRAY.finditer(text):
        yield {
            "key": literal(array["key"]),
            "shape": literal(array["shape"]),
            "axes": array["axes"],
            "time": array["time"],
            "frames": array["first"] and (array["first"], array["last"], array["by"] or 1),
            "channel": array["channel"],
            "is_time_step": bool(array["step"]),
        }


def reading_facts(note: str) -> Json | None:
    """The fields of a `FileReading` that a note on the data states. None for a suite's note."""
    if match := re.match(
        r"The training and test (?:rows|files) have ([\dx ]+) and ([\dx ]+) points; both are read",
        note,
    ) or re.match(
        r"The training rows have (?:up to )?(\d+) points, and the test rows \D*(\d+)", note
    ):
        grids = [grid.split(" x ") for grid in match.groups()]
        return {"grids": grids, "finer_test_grid": note.endswith("is scored as a transfer.")}
    if note.startswith("The arrays that were read are not those of the published benchmark"):
        return {"unlike_standard": True}
    if match := re.match(r"(\d+) of the \w+ rows repeat training rows", note):
        return {"repeats_scored": match[1]}
    if match := re.match(r"The points of (.*) are not evenly spaced, but are treated so", note):
        return {"uneven_key": literal(match[1])}
    if match := re.match(
        r"The rows (?:are sorted by (.*)|seem sorted by .*), so the \w+ rows", note
    ):
        return {"is_sorted": True, "sorted_by": match[1] and literal(match[1])}
    # The arrays' layouts and the seed of the shuffle were also stored apart from these notes.
    if note.startswith(("Each row's own time step is an input", "The rows were shuffled, with")):
        return {}
    return None
