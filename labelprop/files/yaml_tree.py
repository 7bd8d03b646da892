"""Reads YAML and JSON into a tree in which every scalar is the text as typed, and knows its line."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Self

import yaml

from labelprop.files.text import MIB, file_name, read_text
from labelprop.model.problems import BadInput
from labelprop.model.text import printable

MOST_BYTES = 16 * MIB
MOST_DEPTH = 64
MOST_VALUES = 1_000_000
"""Counted with every alias expanded, like the bytes."""

TEMPLATE = re.compile(r"\{\{|\{%|\$\{|\$\(|<%")
UNRENDERED = "this looks like an unrendered template. Render it first."

_TOO_DEEP = f"the file nests deeper than the limit of {MOST_DEPTH} levels. Flatten it."
_SURROGATE_PAIR = re.compile(r"\\\\|\\u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})")
_C_COMMENT = re.compile(r"(?:^|\s)/[/*]")
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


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
    return parse_documents(read_text(path, MOST_BYTES), file_name(path))


def parse_documents(
    text: str, name: str, *, large: bool = False, unused: Collection[str] = (), expected: str = ""
) -> list[Tree]:
    """The documents, without the empty ones. No message shows any of the text, which may hold a token.

    A `large` file is limited by its own size. The lists and mappings under an `unused` key are not kept.
    `expected` is what a syntax error says that the file is not. By default that is valid YAML, or valid JSON.
    """
    # `cat` of files that Windows saved leaves marks in the middle.
    text = text.lstrip("\ufeff").replace("\n\ufeff", "\n")
    builder = _Builder(name, text, len(text) if large else 0, unused)
    try:
        return [document for document in builder.documents() if not is_null(document)]
    except yaml.MarkedYAMLError as error:
        raise builder.syntax_error(error, expected) from None
    except yaml.reader.ReaderError:
        line = next(
            (n for n, s in enumerate(text.split("\n"), 1) if yaml.reader.Reader.NON_PRINTABLE.search(s)), 1
        )
        raise builder.error(
            line, "there is a control character here. Remove it, and save as UTF-8."
        ) from None


def _as_one_escape(match: re.Match[str]) -> str:
    """JSON may write an emoji as two escapes, which YAML refuses. An escaped backslash stays as it is."""
    if not match[1]:
        return match[0]
    return f"\\U{ord(bytes.fromhex(match[1] + match[2]).decode('utf-16-be')):08x}"


class _Builder:
    """Works from the parser's events, so that a file past a limit is refused before it is built."""

    def __init__(self, name: str, text: str, room: int, unused: Collection[str]) -> None:
        self._name = name
        self._text = text
        self._unused = unused
        self._most_values = max(MOST_VALUES, room)
        self._most_characters = max(MOST_BYTES, room)
        self._is_json = text.lstrip().startswith(("{", "["))
        if self._is_json:
            text = _SURROGATE_PAIR.sub(_as_one_escape, text)
        self._events: Iterator[Any] = yaml.parse(text, _LOADER)
        self._anchors: dict[str, tuple[Tree, int, int, int]] = {}
        self._values = self._characters = self._deepest = 0

    def documents(self) -> Iterator[Tree]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                self._anchors.clear()
                yield self._tree(event, 1)

    def error(self, line: int, message: str) -> BadInput:
        return BadInput(f"{self._name}:{line}: {message}")

    def syntax_error(self, error: yaml.MarkedYAMLError, expected: str) -> BadInput:
        lines = self._text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        marks = [min(mark.line, len(lines) - 1) for mark in (error.problem_mark, error.context_mark) if mark]
        if "nesting depth" in f"{error.problem}":  # The scanner reads ahead of us, and has its own limit.
            return self.error(marks[0] + 1, _TOO_DEEP)
        for mark in marks:
            if TEMPLATE.search(lines[mark]):
                return self.error(mark + 1, UNRENDERED)
        number = marks[0] if marks else 0
        line = lines[number]
        # A pasted no-break space after a colon shows as an error only on the next line.
        for near in (number, max(number - 1, 0)):
            if odd := re.search("[\u00a0\u200b\u2018\u2019\u201c\u201d]", lines[near].partition("#")[0]):
                return self.error(
                    near + 1, f"replace the character U+{ord(odd[0]):04X} with a plain space or quote."
                )
        is_json = self._is_json or self._name.lower().endswith(".json")
        if not is_json and "\t" in line[: len(line) - len(line.lstrip())]:
            fix = "Indent with spaces, not tabs."
        elif line.startswith("```"):
            fix = "Remove the Markdown fence."
        elif any(_C_COMMENT.search(near) for near in lines[max(number - 3, 0) : number + 1]):
            fix = "Remove the comment near here that starts with // or /*."
        elif "alias" in f"{error.context}":
            fix = "Put a value that starts with * in quotes."
        else:
            fix = "Check the indentation, quotes and brackets here."
        expected = expected or ("valid JSON" if is_json else "valid YAML")
        return self.error(number + 1, f"this is not {expected}: {printable(f'{error.problem}')}. {fix}")

    def _tree(self, event: Any, depth: int) -> Tree:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self.error(line, "the * here names no earlier anchor. Put it in quotes if it is text.")
            tree, values, characters, height = self._anchors[event.anchor]
            self._count(line, values, characters, depth + height)
            return tree

        # Else `selector: !staging` would read as no selector at all.
        if event.tag and event.tag.startswith("!"):
            raise self.error(line, "YAML reads the ! here as a tag. Put the whole value in quotes.")
        values = self._values
        characters = self._characters
        deepest = self._deepest
        self._deepest = 0
        self._count(line, 1, len(getattr(event, "value", "")), depth)
        if isinstance(event, yaml.ScalarEvent):
            no_value = self._is_json and not event.style and event.value == "null"
            tree = Text("" if no_value else event.value, line, event.style or None, event.tag)
        elif isinstance(event, yaml.SequenceStartEvent):
            tree = Items(self._children(depth))
        else:
            tree = self._map(self._children(depth))
            tree.anchored = bool(event.anchor)
        tree.line = line
        if event.anchor:
            size = (self._values - values, self._characters - characters, self._deepest - depth)
            self._anchors[event.anchor] = (tree, *size)
        self._deepest = max(deepest, self._deepest)
        return tree

    def _children(self, depth: int) -> Iterator[Tree]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._tree(event, depth + 1)

    def _map(self, children: Iterator[Tree]) -> Map:
        own = Map()
        merged = Map()
        repeats: list[Text] = []
        for key, value in zip(children, children, strict=True):
            if not isinstance(key, Text):  # YAML reads `{{ x }}` as a mapping inside a key.
                raise self.error(key.line, UNRENDERED if isinstance(key, Map) else "a key must be text.")
            if key == "<<" and not key.style:
                sources = value if isinstance(value, Items) else [value]
                for source in sources:
                    if not isinstance(source, Map):
                        raise self.error(key.line, '"<<" merges mappings only, as in "<<: *defaults".')
                    repeats += source.repeats
                    for item in source.items():
                        merged.setdefault(*item)
            elif key not in self._unused or isinstance(value, Text):
                if key in own:
                    repeats.append(key)
                own[key] = value
        own.update((key, value) for key, value in merged.items() if key not in own)
        own.repeats = tuple(repeats)
        return own

    def _count(self, line: int, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MOST_DEPTH:
            raise self.error(line, _TOO_DEEP)
        if self._values > self._most_values or self._characters > self._most_characters:
            limits = f"{self._most_values:,} values or {self._most_characters // MIB} MiB"
            raise self.error(
                line, f"with its aliases expanded, the file passes the limit of {limits}. Split it."
            )
