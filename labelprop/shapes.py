"""Checked access to JSON, so that an odd reply or file is an error and never a misread."""

import sys
from typing import Any, TypeVar

Json = dict[str, Any]
Value = TypeVar("Value")


class WrongShape(ValueError):
    pass


_NAMES = {dict: "an object", list: "a list", str: "a string", int: "a whole number", bool: "true or false"}


def field(parent: object, name: str, kind: type[Value], default: Value | None = None) -> Value:
    """With no default, the field is required."""
    if not isinstance(parent, dict):
        raise WrongShape(f'expected an object with "{name}"')
    value = parent.get(name)
    if value is None and default is not None:
        return default
    if type(value) is not kind:
        raise WrongShape(f'"{name}" is missing' if value is None else f'"{name}" must be {_NAMES[kind]}')
    return value


def inner(parent: object, *names: str) -> Json:
    """The object at the end of this path of fields. It is empty if any of them is absent."""
    for name in names[:-1]:
        parent = field(parent, name, dict, {})
    return field(parent, names[-1], dict, {})


def shared_strings(labels: Json) -> dict[str, str]:
    """Labels repeat across a fleet, so one copy of each string saves most of their memory."""
    try:
        return {sys.intern(key): sys.intern(value) for key, value in labels.items()}
    except TypeError:
        raise WrongShape("every label value must be a string, in quotes") from None
