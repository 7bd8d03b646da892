"""Where the Hetzner token comes from."""

from collections.abc import Callable, Mapping
from pathlib import Path

from labelprop.core.errors import BadInput
from labelprop.edges.files.text import read_text

_MOST_BYTES = 4096


def token_source(environ: Mapping[str, str]) -> Callable[[], str]:
    """A file is read anew on every call, so that a rotated token needs no restart."""
    given, path = environ.get("HCLOUD_TOKEN", ""), environ.get("HCLOUD_TOKEN_FILE", "")
    if given.strip():
        return lambda: _checked(given, "HCLOUD_TOKEN")
    if not path:
        raise BadInput(
            "there is no Hetzner token. Set HCLOUD_TOKEN, or HCLOUD_TOKEN_FILE to a file that holds it."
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
