"""The two exceptions that opbench gives a meaning to."""


class InputError(ValueError):
    """A request that cannot be met. The command line prints its message and exits with 2."""


class Unsupported(ValueError):
    """An operator cannot handle this task or grid. The message is the reason shown in tables."""
