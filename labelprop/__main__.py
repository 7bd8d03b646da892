"""`python -m labelprop`."""

from labelprop.cli import main

main()
