"""What tables and figures say about their times: what was timed, and on what."""

from collections.abc import Collection, Iterator

from ..results import Results, clock_for
from .marks import clock_text, devices_text
from .phrases import as_sentences, joined, so_many

ROLLOUT_EPOCH = "an epoch is a pass over every training window"


def clock_phrases(results: Results, fields: Collection[str]) -> Iterator[str]:
    """What a caption must say of the fields of `Timing` that stand beside it."""
    timings = [run.timing for run in results.records if run.timing]
    timings = [one for one in timings if any(getattr(one, field) for field in fields)]
    if results.clock and timings:
        clock = max(clock_for(field, results.clock) for field in fields)
        text = f"times are on {devices_text(clock)}"
        if results.usually_specialised and {*fields} != {"plain_epoch_seconds"}:
            plain = "plain or " if "plain_epoch_seconds" in fields else ""
            text += f", with specialised kernels unless {plain}marked"
        yield text
    if any(timing.sharing_unknown for timing in timings):
        yield "the GPU's driver did not tell whether other programs were using it"


def time_phrases(results: Results, field: str = "epoch_seconds") -> list[str]:
    """What a field of `Timing` is the time of, in a rollout. Elsewhere it needs no words."""
    if not (rollout := results.protocol.rollout):
        return []
    if field == "epoch_seconds":
        return [ROLLOUT_EPOCH]
    return [f"inference is of a sample's whole horizon of {so_many(rollout.horizon, 'step')}"]


def clock_sentence(results: Results, field: str = "epoch_seconds") -> str:
    """What a field of `Timing` was measured on."""
    if results.clock and _has_times(results, field):
        clock = clock_for(field, results.clock)
        text = f"Times are medians, on {clock_text(clock)}"
        if clock.engine != results.clock.engine:
            text += "; only training steps run as a CUDA graph"
        timings = (record.timing for record in results.records)
        sampled = field == "epoch_seconds" and any(one and one.sampled_steps for one in timings)
        scaled = "a long epoch's time is scaled up from some of its steps" if sampled else ""
        return joined(f"{text}.", as_sentences([*time_phrases(results, field), scaled]))
    own = (record for record in results.records if not record.is_reference)
    devices = sorted({record.environment.get("device", "") for record in own} - {""})
    return f"Run on {' and on '.join(devices)}; not timed." if devices else "Not timed."


def clock_sentences(results: Results) -> list[str]:
    """What the epochs and the inference were timed on, or else that nothing was timed."""
    fields = ("epoch_seconds", "inference_seconds")
    timed = [field for field in fields if _has_times(results, field)]
    return [clock_sentence(results, field) for field in timed or fields[:1]]


def _has_times(results: Results, field: str) -> bool:
    return any(getattr(record.timing, field, None) for record in results.records)
