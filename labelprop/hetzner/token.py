"""Where the Hetzner token, and the endpoint that goes with it, come from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from loguru import logger

from labelprop.files.text import read_text
from labelprop.model.problems import BadInput
from labelprop.transport.settings import is_url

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
    """The hcloud CLI's file is not even read when a variable gives the token, so its endpoint never gets that one."""
    endpoint = environ.get("HCLOUD_ENDPOINT", "")
    if not (environ.get("HCLOUD_TOKEN", "").strip() or environ.get("HCLOUD_TOKEN_FILE")):
        from labelprop.hetzner.cli_context import active_context

        if context := active_context(environ):
            token = _checked(context.token, context.place)
            if context.endpoint and not endpoint:
                endpoint = checked_endpoint(context.endpoint, f"the endpoint of {context.place}")
            elif context.endpoint and context.endpoint != endpoint:  # As in the hcloud CLI.
                logger.warning(
                    "HCLOUD_ENDPOINT replaces the context's own endpoint. Unset it if that is not meant."
                )
            logger.info("using {}.", context.place)
            return Project(lambda: token, endpoint or ENDPOINT, context.place)
    return Project(token_source(environ), endpoint or ENDPOINT)


def checked_endpoint(endpoint: str, place: str = "HCLOUD_ENDPOINT") -> str:
    if not is_url(endpoint.strip()):
        raise BadInput(f"{place} must be a URL such as {ENDPOINT}. Correct or unset it.")
    return endpoint.strip().rstrip("/")


def token_source(environ: Mapping[str, str]) -> Callable[[], str]:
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
