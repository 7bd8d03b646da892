"""The context that the hcloud CLI is logged in to. No message quotes the file, since it holds tokens."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from labelprop.files.text import MIB, read_text
from labelprop.model.problems import BadInput
from labelprop.model.text import printable, quote, some
from labelprop.transport.shapes import Json, WrongShape, field

_CHECK = "Check it with `hcloud context list`."


@dataclass(frozen=True, slots=True, repr=False)
class Context:
    place: str
    """Its name and file, for messages."""
    token: str
    endpoint: str


def active_context(environ: Mapping[str, str]) -> Context | None:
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
        return _choose(_document(path, file), asked, file)
    except WrongShape as error:
        raise BadInput(f"{file}: this is not the hcloud CLI's config: {error}. {_CHECK}") from None


def _document(path: Path, file: str) -> Json:
    text = re.sub(r"\r\n?", "\n", read_text(path.absolute(), MIB, file))
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        found = re.search(r"\(at line (\d+), column \d+\)$", str(error))
        number = int(found[1]) if found else text.count("\n") + 1
    line = text.split("\n")[number - 1]
    if odd := re.search("[\u00a0\u200b\u2018\u2019\u201c\u201d]", line):
        fix = f"Replace the character U+{ord(odd[0]):04X} with a plain space or quote."
    elif line.startswith("```"):
        fix = "Remove the Markdown fence."
    else:
        fix = "Look for a missing quote or a repeated key."
    raise BadInput(f"{file}:{number}: this is not valid TOML. {fix}")


def _choose(document: Json, asked: str, file: str) -> Context | None:
    contexts = field(document, "contexts", list, [])
    names = [field(raw, "name", str) for raw in contexts]
    name = asked or field(document, "active_context", str, "")
    if not (name or names):
        return None
    if name not in names:
        source = "HCLOUD_CONTEXT" if asked else "active_context"
        cause = (
            f"{source} is {quote(_masked(name))}, and there is no such context"
            if name
            else "no context is active"
        )
        choices = f"use` with one of: {_masked(some(names))}" if names else "create NAME`"
        raise BadInput(f"{file}: {cause}. Set HCLOUD_TOKEN, or run `hcloud context {choices}.")
    place = f"the hcloud CLI's context {quote(_masked(name))} in {file}"
    if names.count(name) > 1:
        raise BadInput(f"{place} is there twice, and they may be different projects. Remove or rename one.")
    chosen = contexts[names.index(name)]
    if not (token := field(chosen, "token", str, "")).strip():
        raise BadInput(f"{place} has no token. Set HCLOUD_TOKEN, or create the context again.")
    # A preference of the context wins over one for the whole file.
    own, shared = (
        field(field(raw, "preferences", dict, {}), "endpoint", str, "") for raw in (chosen, document)
    )
    return Context(place, token, own or shared)


def _masked(text: str) -> str:
    """People paste a token, which is 64 letters and digits, where a name or a path belongs."""
    return printable(re.sub(r"[A-Za-z0-9]{48,}", "[token]", text))
