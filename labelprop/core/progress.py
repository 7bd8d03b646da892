"""How long work tells whoever is watching how far it has come."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Takes the task, how much is done, and the total (0 when unknown)."""


def no_progress(task: str, done: int, total: int) -> None:
    pass
