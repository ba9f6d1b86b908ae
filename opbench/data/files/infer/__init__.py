"""Finds how to read a user's file. `infer_layout` stands for all of it.

`keys` and `axes` list the possible readings, `rules` says which of them count, and `choice` takes
the only one. Where there is not just one, `offers` lists them as options.
"""

from .choice import with_aside
from .reading import infer_layout
from .request import Request

__all__ = ["Request", "infer_layout", "with_aside"]
