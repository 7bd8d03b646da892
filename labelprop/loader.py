"""The one loader. It reads YAML and JSON into a tree in which every scalar is the text as typed, and knows its line."""

import json
import re
import sys
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any, Self

import yaml

from labelprop.model.errors import BadInput
from labelprop.model.text import printable

STDIN = Path("-")
MIB = 2**20
MOST_BYTES = 16 * MIB
MOST_DEPTH = 64
MOST_VALUES = 1_000_000
"""Counted with every alias expanded, like the bytes."""

TEMPLATE = re.compile(r"\{\{|\{%|\$\{|\$\(|<%")
UNRENDERED = "this looks like an unrendered template. Render it first."

_TOO_DEEP = f"the file nests deeper than the limit of {MOST_DEPTH} levels. Flatten it."
_PASTED = (
    (r"\s*```", "the ``` of a Markdown block came with it. Remove those lines."),
    (r"[^#\"']*\xa0", "there is a no-break space, as from a web page. Replace it with a plain space."),
    (r"\s*/[/*]", "a comment cannot start with // or /*. Remove it."),
)
"""What comes along when text is copied from a page, and the words for it."""
_SURROGATE_PAIR = re.compile(r"\\\\|\\u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})")
_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def file_name(path: Path) -> str:
    return "<stdin>" if path == STDIN else printable(str(path))


def read_text(path: Path, most_bytes: int = MOST_BYTES, name: str = "") -> str:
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


class Text(str):
    __slots__ = ("line", "style", "tag")
    line: int
    style: str | None
    """Its quotes, or `|` or `>`. None when it was written plain."""
    tag: str | None

    def __new__(cls, value: str, line: int = 0, style: str | None = None, tag: str | None = None) -> Self:
        text = super().__new__(cls, value)
        text.line = line
        text.style = style
        text.tag = tag
        return text


class Items(list["Tree"]):
    line = 0
    key_line = 0
    """The line of the key that it is the value of."""


class Map(dict[str, "Tree"]):
    """Its keys are `Text` too."""

    line = 0
    anchored = False
    repeats: tuple[Text, ...] = ()
    """Keys that came a second time. The last value stands, and it is for the reader to object."""

    def line_of(self, key: str) -> int:
        if isinstance(key, Text):
            return key.line
        return next((k.line for k in self if k == key and isinstance(k, Text)), self.line)


Tree = Text | Items | Map


def is_null(tree: Tree | None) -> bool:
    return tree is None or (
        isinstance(tree, Text) and not tree.style and tree in ("", "~", "null", "Null", "NULL")
    )


def read_documents(path: Path) -> list[Tree]:
    return parse_documents(read_text(path), file_name(path))


def parse_documents(text: str, name: str, *, large: bool = False, unused: Collection[str] = ()) -> list[Tree]:
    """The documents, without the empty ones. No message shows any of the text, which may hold a token.

    A `large` file is limited by its own size. The lists and mappings under an `unused` key are not kept.
    """
    # `cat` of files that Windows saved leaves marks in the middle.
    text = text.lstrip("\ufeff").replace("\n\ufeff", "\n")
    if control := yaml.reader.Reader.NON_PRINTABLE.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise BadInput(f"{name}:{line}: there is a control character here. Remove it, and save as UTF-8.")
    is_json = text.lstrip().startswith(("{", "["))
    if is_json:
        text = _SURROGATE_PAIR.sub(_as_one_escape, text)
    loader = partial(_Composer, room=len(text) if large else 0, unused=unused)
    try:
        trees = [_tree(node, is_json) for node in yaml.compose_all(text, loader)]  # type: ignore[arg-type]
    except _Refused as error:
        raise BadInput(f"{name}:{error.line}: {error.message}") from None
    except yaml.MarkedYAMLError as error:
        language = "JSON" if is_json or name.lower().endswith(".json") else "YAML"
        raise BadInput(f"{name}:{_syntax_fault(error, text, language)}") from None
    return [tree for tree in trees if not is_null(tree)]


def _as_one_escape(match: re.Match[str]) -> str:
    """JSON may write an emoji as two escapes, which YAML refuses. An escaped backslash stays as it is."""
    if not match[1]:
        return match[0]
    return f"\\U{ord(bytes.fromhex(match[1] + match[2]).decode('utf-16-be')):08x}"


def _syntax_fault(error: yaml.MarkedYAMLError, text: str, language: str) -> str:
    """The line number and the message."""
    lines = re.split(r"\r\n?|\n", text)
    found = [mark.line for mark in (error.problem_mark, error.context_mark) if mark]
    marks = [min(line, len(lines) - 1) for line in found or [0]]
    if "nesting depth" in f"{error.problem}":  # The scanner reads ahead of us, and has its own limit.
        return f"{marks[0] + 1}: {_TOO_DEEP}"
    for mark in marks:
        if TEMPLATE.search(lines[mark]):
            return f"{mark + 1}: {UNRENDERED}"
    # The parser may stumble only on the line after the cause.
    for mark in range(max(marks[0] - 1, 0), marks[0] + 1):
        for pattern, cause in _PASTED:
            if re.match(pattern, lines[mark]):
                return f"{mark + 1}: this is not valid {language}: {cause}"
    if language == "YAML" and re.match(" *\t", lines[marks[0]]):
        fix = "Indent with spaces, not tabs."
    elif "alias" in f"{error.context}":
        fix = "Put a value that starts with * in quotes."
    else:
        fix = "Check the indentation, quotes and brackets here."
    return f"{marks[0] + 1}: this is not valid {language}: {printable(f'{error.problem}')}. {fix}"


class _Refused(Exception):
    """Valid YAML that we do not read."""

    def __init__(self, where: Any, message: str) -> None:
        self.line = where.start_mark.line + 1
        self.message = message


class _Composer(yaml.composer.Composer, yaml.resolver.BaseResolver):
    """PyYAML's composer over its fast parser. It refuses a file that is past a limit before building it."""

    def __init__(self, text: str, room: int, unused: Collection[str]) -> None:
        yaml.composer.Composer.__init__(self)
        yaml.resolver.BaseResolver.__init__(self)
        parser: Any = _PARSER(text)
        self.check_event = parser.check_event
        self.peek_event = parser.peek_event
        self.get_event = parser.get_event
        self.dispose = parser.dispose
        self._unused = unused
        self._most_values = max(MOST_VALUES, room)
        self._most_characters = max(MOST_BYTES, room)
        self._values = self._characters = self._depth = 0
        self._sizes: dict[yaml.Node, tuple[int, int]] = {}
        """The values and characters in each finished node that has an anchor."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        if isinstance(event, yaml.AliasEvent):
            if self.anchors.get(event.anchor) not in self._sizes:
                raise _Refused(event, "the * here names no earlier anchor. Put it in quotes if it is text.")
            self._count(event, *self._sizes[self.anchors[event.anchor]])
            return super().compose_node(parent, index)
        # Else `selector: !staging` would read as no selector at all.
        if event.tag and event.tag.startswith("!"):
            raise _Refused(event, "YAML reads the ! here as a tag. Put the whole value in quotes.")
        if self._depth >= MOST_DEPTH:
            raise _Refused(event, _TOO_DEEP)

        values = self._values
        characters = self._characters
        self._count(event, 1, len(getattr(event, "value", "")))
        self.anchors.pop(event.anchor, None)  # YAML lets an anchor's name be used again, and PyYAML does not.
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        node.tag = event.tag
        node.anchored = bool(event.anchor)
        if event.anchor:
            self._sizes[node] = (self._values - values, self._characters - characters)
        is_unused = isinstance(index, yaml.ScalarNode) and index.value in self._unused
        return None if is_unused and not isinstance(node, yaml.ScalarNode) else node

    def _count(self, event: yaml.Event, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        if self._values > self._most_values or self._characters > self._most_characters:
            limits = f"{self._most_values:,} values or {self._most_characters // MIB} MiB"
            raise _Refused(
                event, f"with its aliases expanded, the file passes the limit of {limits}. Split it."
            )


def _tree(node: Any, is_json: bool, depth: int = 1) -> Tree:
    if depth > MOST_DEPTH:  # Aliases can nest deeper than the text does.
        raise _Refused(node, _TOO_DEEP)
    tree: Tree
    if isinstance(node.value, Text):  # An alias has led here before.
        return node.value
    if isinstance(node, yaml.ScalarNode):
        no_value = is_json and not node.style and node.value == "null"
        tree = node.value = Text("" if no_value else node.value, style=node.style or None, tag=node.tag)
    elif isinstance(node, yaml.SequenceNode):
        tree = Items(_tree(item, is_json, depth + 1) for item in node.value)
    else:
        tree = _map(node, is_json, depth)
    tree.line = node.start_mark.line + 1
    return tree


def _map(node: Any, is_json: bool, depth: int) -> Map:
    own = Map()
    merged = Map()
    repeats: list[Text] = []
    for key_node, value_node in node.value:
        if value_node is None:  # Under an unused key.
            continue
        key = _tree(key_node, is_json, depth + 1)
        value = _tree(value_node, is_json, depth + 1)
        if not isinstance(key, Text):  # YAML reads `{{ x }}` as a mapping inside a key.
            raise _Refused(key_node, UNRENDERED if isinstance(key, Map) else "a key must be text.")
        if isinstance(value, Items):
            value.key_line = key.line
        if key != "<<" or key.style:
            if key in own:
                repeats.append(key)
            own[key] = value
            continue
        for source in value if isinstance(value, Items) else [value]:
            if not isinstance(source, Map):
                raise _Refused(key_node, '"<<" merges mappings only, as in "<<: *defaults".')
            repeats += source.repeats
            for item in source.items():
                merged.setdefault(*item)
    own.update((key, value) for key, value in merged.items() if key not in own)
    own.repeats = tuple(repeats)
    own.anchored = node.anchored
    return own


def parse_in_place(text: Text, name: str) -> list[Tree]:
    """Parses YAML that is a string in another file, with that file's line numbers. A block starts after its `|`."""
    return parse_documents("\n" * (text.line if text.style == "|" else text.line - 1) + text, name)
