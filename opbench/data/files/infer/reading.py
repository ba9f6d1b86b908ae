"""The one function that finds how to read a file."""

import numpy as np

from ....core.errors import InputError
from ..accounts import require_complete
from ..contents import Contents
from ..layout import Layout
from .choice import Chooser, Unclear
from .offers import with_offers
from .request import Request


def infer_layout(contents: Contents, request: Request) -> Layout:
    """The layout of a file that has just one reading, given the options and the results folder.

    For any other file it raises an `InputError` that lists the readings, each as the options that
    select it. The mask, the forcing and the choice of channels are left to the caller.
    """
    chooser = Chooser(contents)
    with np.errstate(all="ignore"):  # The survey names a sample that is not finite.
        try:
            return chooser.layout(request)
        except Unclear as error:
            require_complete(contents, request.options.input_key + request.options.output_key)
            raise InputError(with_offers(str(error), chooser, request)) from None
