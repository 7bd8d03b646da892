"""Reads a text file however it was saved."""

import json
import sys
from pathlib import Path

from labelprop.model.problems import BadInput
from labelprop.model.text import printable

STDIN = Path("-")
MIB = 2**20


def file_name(path: Path) -> str:
    return "<stdin>" if path == STDIN else printable(str(path))


def read_text(path: Path, most_bytes: int, name: str = "") -> str:
    name = name or file_name(path)
    try:
        if path == STDIN:
            data = sys.stdin.buffer.read(most_bytes + 1)
        elif path.stat().st_size > most_bytes:
            raise _too_large(name, most_bytes)
        else:
            with path.open("rb") as file:
                data = file.read(most_bytes + 1)
    except OSError as error:
        raise BadInput(f"{name}: cannot read the file: {error.strerror}. Check the path.") from None
    if len(data) > most_bytes:
        raise _too_large(name, most_bytes)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(
            f"{name}:{line}: this is not valid {error.encoding.upper()} text. Save the file as UTF-8."
        ) from None


def _too_large(name: str, most_bytes: int) -> BadInput:
    limit = f"{most_bytes // MIB} MiB" if most_bytes >= MIB else f"{most_bytes} bytes"
    return BadInput(
        f"{name}: the file is larger than the limit of {limit}. Check the path, or split the file."
    )
