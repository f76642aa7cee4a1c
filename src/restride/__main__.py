"""`python -m restride` is the `restride` command."""

from restride.cli import main

main()
