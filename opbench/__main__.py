"""The program's first moments. `cli` has the commands."""

import atexit
import gc
import sys
from contextlib import suppress

from .core.errors import InputError
from .processes import fork_server

_WITH_WORKERS = {"run", "sweep", "check", "time"}


def main() -> None:
    # The server takes longest, so it imports torch while this process imports the rest.
    if _WITH_WORKERS & {*sys.argv[1:2]} and not {"--debug", "--help", "-h"} & {*sys.argv}:
        with suppress(InputError, OSError):  # The command will meet it again.
            fork_server.start()
    # Or Python would search all that was imported for garbage, as it leaves.
    atexit.register(gc.freeze)
    from . import cli

    cli.main()


if __name__ == "__main__":
    main()
