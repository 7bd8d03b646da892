"""Spares a command with only plain options the import of pydantic.

typer converts every option that is not a flag with pydantic, even one that was left out, and that import is
a quarter of a CronJob's run. Values that need no checking are passed on here. All others, and so every usage
error, are still typer's.
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from typer.core import TyperCommand, TyperGroup


class PlainGroup(TyperGroup):
    def get_help_option(self, ctx: Any) -> Any:
        return _plain_flag(super().get_help_option(ctx))


class PlainCommand(TyperCommand):
    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        hints = get_type_hints(self.callback, include_extras=True)
        for option in self.params:
            hint = hints.get(option.name or "")
            kind, *details = get_args(hint) if get_origin(hint) is Annotated else [hint]
            customised = option.callback or any(getattr(detail, "parser", None) for detail in details)
            if option.nargs == 1 and not (customised or option.required or option.multiple):
                option.process_value = partial(_convert, kind, option.process_value)  # type: ignore[method-assign]

    def get_help_option(self, ctx: Any) -> Any:
        return _plain_flag(super().get_help_option(ctx))


def _plain_flag(option: Any) -> Any:
    """typer converts a flag too, unless it is true or false already, and `--help` is None when left out."""
    option.default = False
    return option


def _convert(kind: object, by_typer: Callable[[Any, Any], Any], context: Any, value: Any) -> Any:
    if value is None:
        return None
    if isinstance(value, str):
        if kind in (str, str | None) or (get_origin(kind) is Literal and value in get_args(kind)):
            return value
        if kind in (Path, Path | None) and os.access(value, os.R_OK) and Path(value).is_file():
            return Path(value)
    return by_typer(context, value)
