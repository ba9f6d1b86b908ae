"""`python -m opbench`."""

from .cli import main

main()
