"""Runs the command line, for `python -m trialyard`."""

from trialyard.cli.main import main

main()
