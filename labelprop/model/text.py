"""Puts things into words for a message. Other people's text is escaped, so that it stays text."""

import difflib
import re
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime
from functools import lru_cache

MOST_LISTED = 3
_MOST_ERRORS = 20
_LONGEST_VALUE = 200
_YAML_WORDS = ("y", "n", "yes", "no", "on", "off", "true", "false", "null")
_PLAIN = re.compile(r"[-\w./=]+", re.ASCII)
_NUMBER = re.compile("[0-9]+")
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}


def printable(text: str) -> str:
    """Escape whatever a terminal or log reader would act on, line breaks included."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quote(text: str) -> str:
    return f'"{printable(text[:320])}{"..." if len(text) > 320 else ""}"'


def shorten(value: str) -> str:
    """Cuts a long value for text output. An annotation can have 256 KiB, and be on every Node."""
    if len(value) <= _LONGEST_VALUE:
        return value
    return f"{value[:_LONGEST_VALUE]}... ({len(value):,} characters)"


def is_text_in_yaml(word: str) -> bool:
    """Whether no YAML parser could read this word, unquoted, as a number, a boolean or null."""
    return word[:1].isalpha() and word.lower() not in _YAML_WORDS


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some(names: Collection[object], most: int = 5) -> str:
    """The first few names, in order, and how many more there are."""
    shown = ", ".join(sorted(map(str, names), key=natural_order)[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def listed(names: Collection[str], *, verbose: bool) -> str:
    """The names for a block or message that several objects share: the first few, or with `-v` all of them."""
    return some(names, len(names) if verbose else MOST_LISTED)


def natural_order(name: str) -> tuple[str, str]:
    """A sort key that puts web-2 before web-10."""
    return _NUMBER.sub(lambda number: number[0].zfill(20), name), name


class _Rest(str):
    """The line that counts the errors which are left out."""


def first_errors(messages: Sequence[str]) -> Sequence[str]:
    """The first twenty, and a count of the rest. Advice under the last error applies to all of them, so it is kept."""
    if len(messages) <= _MOST_ERRORS or isinstance(messages[-1], _Rest):
        return messages
    rest = count(len(messages) - _MOST_ERRORS, "more error")
    _, newline, advice = messages[-1].partition("\n")
    return [
        *messages[:_MOST_ERRORS],
        _Rest(f"and {rest}. Correct those above, and try again.{newline}{advice}"),
    ]


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    return _nearest(word, tuple(choices), cutoff)


@lru_cache(maxsize=2**14)  # YAML's aliases can repeat the same mistakes a thousand times.
def _nearest(word: str, choices: tuple[str, ...], cutoff: float) -> str | None:
    by_lower = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word[:100].lower(), by_lower, n=1, cutoff=cutoff)
    return by_lower[matches[0]] if matches else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append, or nothing when no choice is close."""
    match = nearest(word, choices)
    return f" Did you mean {quote(match)}?" if match else ""


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.3g}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest}s" if rest else f"{minutes}m"


def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def yaml_word(text: str) -> str:
    """The text as it is if that is safe anywhere in YAML, and otherwise in quotes."""
    return text if _PLAIN.fullmatch(text) and is_text_in_yaml(text) else yaml_string(text)


def yaml_string(text: str) -> str:
    escaped = (_ESCAPES.get(c, c if c.isprintable() else f"\\U{ord(c):08x}") for c in text)
    return f'"{"".join(escaped)}"'
