"""The ways in which people's editors and shells save one text."""

import codecs

SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 unmarked": lambda text: text.encode("utf-16-le"),
    "comments": lambda text: ("# café\n" + text.replace("\n", "  # why\n")).encode(),
    "empty documents": lambda text: f"---\n# none\n---\n{text}\n---\n".encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}
