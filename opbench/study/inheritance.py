"""What a fine-tuned model takes over from the one whose weights it starts from."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from ..config.names import default_name
from ..config.study import ModelSpec
from ..core.errors import InputError
from ..core.protocol import Protocol
from ..core.recipe import CALLABLE
from ..core.record import Record

# The recipe's fields that decide what a call of a rollout's model takes and gives.
CALL_FIELDS = {"bundle", "lead_time"}


def scaling_fields(name: str, stated: Mapping[str, Any], *, is_scaled: bool) -> dict[str, Any]:
    """The recipe's fields by which a model is scaled as its starting weights were."""
    rescale = _is_true(stated.get("rescale"))
    if "normalise" not in stated:
        return {"normalise": is_scaled or rescale}
    if is_scaled and not (rescale or _is_true(stated["normalise"])):
        raise InputError(
            f"the weights that {name} starts from were trained on scaled data, and mean nothing "
            "under --no-normalise; leave that out, or add --rescale if you want it"
        )
    return {}


def inheriting(
    spec: ModelSpec, source: Record, protocol: Protocol, stated: Mapping[str, Any]
) -> ModelSpec:
    """A model that is built and called as the one whose weights it starts from."""
    old, fields = source.model, dict(spec.inherited_recipe)
    if old.recipe.normalise and _roles(source.protocol) != _roles(protocol):
        fields["rescale"] = True
    if protocol.rollout and not stated.keys() & CALL_FIELDS:
        fields |= old.recipe.model_dump(include=CALL_FIELDS, exclude_defaults=True)
    if old.recipe.lead_time and (rollout := source.protocol.rollout):
        unit = old.lead_unit or source.protocol.data.frames - rollout.history
        spec = replace(spec, lead_unit=unit)
    is_alike = source.protocol.data.dimension == protocol.data.dimension and has_operator(
        source, spec
    )
    return replace(spec, inherited=old.options if is_alike else {}, inherited_recipe=fields)


def _is_true(value: object) -> bool:
    """Whether a switch is on. A model's own settings may still be text."""
    return str(value).lower() in ("true", "yes", "on", "1")


def _roles(protocol: Protocol) -> tuple[object, ...]:
    """What a problem's channels are. One problem's scaling suits another only if this is equal."""
    data, history = protocol.data, protocol.rollout and protocol.rollout.history
    channels = data.in_channels, data.out_channels, data.forcing_channels
    return *channels, data.has_mask, data.geometry and data.dimension, history


def has_operator(record: Record, spec: ModelSpec) -> bool:
    source = PurePath(record.model.source).name.removeprefix(CALLABLE).strip()
    return source == default_name(spec.source)
