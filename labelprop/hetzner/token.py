"""Where the Hetzner token, and the endpoint that goes with it, come from. No message quotes a token."""

import os
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from loguru import logger

from labelprop.loader import MIB, read_text
from labelprop.model.errors import BadInput
from labelprop.model.text import printable, quote, some
from labelprop.shapes import Json, WrongShape, field, inner
from labelprop.transport import is_url

ENDPOINT = "https://api.hetzner.cloud/v1"
VARIABLES = "HCLOUD_TOKEN or HCLOUD_TOKEN_FILE"
_MOST_BYTES = 4096


@dataclass(frozen=True, slots=True)
class Project:
    token: Callable[[], str]
    endpoint: str
    origin: str = VARIABLES
    """Where the token came from, for messages."""


def find_project(environ: Mapping[str, str]) -> Project:
    """The hcloud CLI's file is not read when a variable gives the token, so its endpoint never gets that token."""
    endpoint = environ.get("HCLOUD_ENDPOINT", "")
    is_given = environ.get("HCLOUD_TOKEN", "").strip() or environ.get("HCLOUD_TOKEN_FILE")
    if is_given or not (context := _active_context(environ)):
        return Project(_token_source(environ), endpoint or ENDPOINT)
    if context.endpoint and not endpoint:
        endpoint = checked_endpoint(context.endpoint, f"the endpoint of {context.origin}")
    elif context.endpoint and context.endpoint != endpoint:  # As in the hcloud CLI.
        logger.warning("HCLOUD_ENDPOINT replaces the context's own endpoint. Unset it if that is not meant.")
    logger.info("using {}.", context.origin)
    return replace(context, endpoint=endpoint or ENDPOINT)


def checked_endpoint(endpoint: str, place: str = "HCLOUD_ENDPOINT") -> str:
    if not is_url(endpoint.strip()):
        raise BadInput(f"{place} must be a URL such as {ENDPOINT}. Correct or unset it.")
    return endpoint.strip().rstrip("/")


def _token_source(environ: Mapping[str, str]) -> Callable[[], str]:
    """A file is read anew on every call, so that a rotated token needs no restart."""
    given = environ.get("HCLOUD_TOKEN", "")
    path = environ.get("HCLOUD_TOKEN_FILE", "")
    if given.strip():
        return lambda: _checked(given, "HCLOUD_TOKEN")
    if not path:
        raise BadInput(
            "there is no Hetzner token. Set HCLOUD_TOKEN, or HCLOUD_TOKEN_FILE to a file that holds it, "
            "or log in with `hcloud context create NAME`."
        )

    def from_file() -> str:
        # The message leaves the path out: people paste the token itself into this variable.
        return _checked(read_text(Path(path), _MOST_BYTES, name="HCLOUD_TOKEN_FILE"), "HCLOUD_TOKEN_FILE")

    return from_file


def _checked(text: str, place: str) -> str:
    token = text.strip()
    if not token:
        raise BadInput(f"{place}: the file is empty. Put the Hetzner token in it.")
    if not (token.isascii() and token.isprintable()) or any(character in token for character in " \"'"):
        raise BadInput(f"{place}: give the token alone, with no quotes, spaces, comments or further lines.")
    return token


def _active_context(environ: Mapping[str, str]) -> Project | None:
    """None when the CLI has never been logged in, and no variable says that it should have been."""
    given = environ.get("HCLOUD_CONFIG", "")
    asked = environ.get("HCLOUD_CONTEXT", "")
    home = environ.get("HOME") or os.path.expanduser("~")  # noqa: PTH111
    path = Path(given or Path(home, ".config", "hcloud", "cli.toml"))
    file = _masked(str(path))
    if not os.access(path, os.F_OK):
        if given or asked:
            raise BadInput(
                f"there is no Hetzner token, and the hcloud CLI's config {file} does not exist. "
                "Set HCLOUD_TOKEN, or check HCLOUD_CONFIG and HCLOUD_CONTEXT."
            )
        return None
    try:
        return _choose(tomllib.loads(read_text(path.absolute(), MIB, file)), asked, file)
    except (tomllib.TOMLDecodeError, WrongShape, RecursionError) as error:
        raise BadInput(
            f"{file}: this is not the hcloud CLI's config: {_masked(str(error))}. Check it with `hcloud context list`."
        ) from None


def _choose(document: Json, asked: str, file: str) -> Project | None:
    contexts = field(document, "contexts", list, [])
    names = [field(raw, "name", str) for raw in contexts]
    name = asked or field(document, "active_context", str, "")
    if not (name or names):
        return None
    if name not in names:
        source = "HCLOUD_CONTEXT" if asked else "active_context"
        cause = f"{source} is {quote(_masked(name))}, and there is no such context"
        cause = cause if name else "no context is active"
        choices = f"use` with one of: {_masked(some(names))}" if names else "create NAME`"
        raise BadInput(f"{file}: {cause}. Set HCLOUD_TOKEN, or run `hcloud context {choices}.")
    place = f"the hcloud CLI's context {quote(_masked(name))} in {file}"
    if names.count(name) > 1:
        raise BadInput(f"{place} is there twice, and they may be different projects. Remove or rename one.")
    chosen = contexts[names.index(name)]
    if not (token := field(chosen, "token", str, "")).strip():
        raise BadInput(f"{place} has no token. Set HCLOUD_TOKEN, or create the context again.")
    # A preference of the context wins over one for the whole file.
    own, shared = (field(inner(raw, "preferences"), "endpoint", str, "") for raw in (chosen, document))
    token = _checked(token, place)
    return Project(lambda: token, own or shared, place)


def _masked(text: str) -> str:
    """People paste a token, which is 64 letters and digits, where a name or a path belongs."""
    return printable(re.sub(r"[A-Za-z0-9]{48,}", "[token]", text))
