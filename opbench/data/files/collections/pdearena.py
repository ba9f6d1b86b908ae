"""PDEArena's smoke flow and Kuramoto-Sivashinsky files, which LPSDA's resemble."""

import re
from dataclasses import replace
from pathlib import Path

from .collection import Arrays, Collection, Known, described, numbers_for_samples

# The published Kuramoto-Sivashinsky files have so many frames or more. Every fourth is used.
_KS_FRAMES, _KS_STRIDE = 140, 4


def recognise(arrays: Arrays, path: Path) -> Known:
    name = re.split("train|valid|test", path.stem)[0]
    collection = Collection("PDEArena", name, metrics=("arena_mse",))
    known: Arrays = {}
    for part in ("train", "valid", "test"):
        if f"{part}/vx" in arrays:
            known |= described(arrays, f"{part}/u {part}/vx {part}/vy", "ntxy")
        # Several such keys are one data set at several resolutions.
        elif keys := [key for key in arrays if re.fullmatch(rf"{part}/pde_\d+-\d+", key)]:
            finest = max(keys, key=lambda key: arrays[key].shape[::-1])
            viscosity = numbers_for_samples(arrays, f"{part}/v")
            known |= described(arrays, finest, "ntx") | viscosity
            collection = replace(collection, rollout_metrics=(("correlation_time", 1),))
            # LPSDA, which uses every frame, has no viscosity in its files or their names.
            is_arenas = viscosity or "viscosity" in path.stem
            if is_arenas and arrays[finest].shape[1:2] >= (_KS_FRAMES,):
                collection = replace(collection, frame_stride=_KS_STRIDE)
    return collection, known
