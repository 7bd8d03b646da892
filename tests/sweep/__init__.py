"""Interrupts each command at every one of its requests, in every way, and checks that nothing breaks.

`scenes.py` has the commands and their rivals, `ways.py` the interruptions, and `trial.py` the oracle.
"""
