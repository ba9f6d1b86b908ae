"""Follows the options that a refusal offers, as a user would at a shell."""

import shlex

import pytest

from opbench.core.errors import InputError
from tests.data.saved_files import opened


def offered(path, **given):
    """By each line of options in the refusal, the data set that it opens."""
    with pytest.raises(InputError, match="Choose a reading") as raised:
        opened(path, **given)
    found = {}
    for line in str(raised.value).splitlines()[2::2]:
        words, options = shlex.split(line), {}
        for flag, value in zip(words[::2], words[1::2], strict=True):
            name = flag.removeprefix("--").replace("-", "_")
            is_repeatable = name.endswith("key") and name != "mask_key"
            options[name] = [*options.get(name, ()), value] if is_repeatable else value
        kept = {name: given[name] for name in given if not name.endswith("axes")}
        found[line.strip()] = opened(path, **kept | options)
    return found
