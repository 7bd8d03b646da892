"""Reads the parts of one YAML document, and collects what is wrong with them instead of stopping."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeVar

from labelprop.files.yaml_tree import TEMPLATE, UNRENDERED, Items, Map, Text, Tree, is_null
from labelprop.model.groups import Entry
from labelprop.model.keys import Key, parse_taint
from labelprop.model.problems import BadInput
from labelprop.model.text import printable, quote

Parsed = TypeVar("Parsed")

_TRUE = ("true", "yes", "on", "t", "y", "1")
_FALSE = ("false", "no", "off", "f", "n", "0")


@dataclass(frozen=True, slots=True)
class Document:
    file: str
    tree: Map


@dataclass(slots=True)
class Reader:
    """Only what is asked for is judged: a fault in an unrelated field is not ours to report."""

    file: str
    whose: str = ""
    faults: list[str] = field(default_factory=list)

    def place(self, line: int) -> str:
        return f"{self.file}:{line}: {printable(self.whose)}: " if self.whose else f"{self.file}:{line}: "

    def fault(self, line: int, message: str) -> None:
        self.faults.append(self.place(line) + message)

    def repeats(self, parent: Map, only: str | None = None) -> None:
        for key in parent.repeats:
            if only in (None, key):
                self.fault(key.line, f"{quote(key)} is given twice. Keep one of them.")

    def get(self, parent: Map, key: str) -> Tree | None:
        self.repeats(parent, key)
        # kops would ignore `nodelabels`, and so would we, and then --prune would strip its labels.
        if key not in parent:
            for other in parent:
                if _is_slip(other, key):
                    self.fault(
                        parent.line_of(other), f"there is no field {quote(other)}. Did you mean {quote(key)}?"
                    )
        return None if is_null(parent.get(key)) else parent[key]

    def map(self, parent: Map, *path: str) -> Map:
        for key in path:
            found = self.get(parent, key)
            if found is not None and not isinstance(found, Map):
                self.wrong(found, f"{quote(key)} must be a mapping, one `key: value` a line.")
            parent = found if isinstance(found, Map) else Map()
        return parent

    def text(self, parent: Map, key: str) -> str:
        found = self.get(parent, key)
        if found is None or self._is_text(found, f"{quote(key)} must be one piece of text."):
            return str(found or "")
        return ""

    def required(self, parent: Map, key: str) -> str:
        before = len(self.faults)
        if not (text := self.text(parent, key)) and len(self.faults) == before:
            self.fault(parent.line, f"{quote(key)} is missing here. Add it.")
        return text

    def flag(self, parent: Map, key: str, *, default: bool) -> bool:
        if (found := self.get(parent, key)) is None:
            return default
        word = found.lower() if isinstance(found, Text) else ""
        if word not in _TRUE + _FALSE:
            self.wrong(found, f"{quote(key)} must be true or false.")
        return word in _TRUE

    def literal(self, parent: Map, key: str) -> str:
        """A label's value: the text as typed, even `null`."""
        found = self.get(parent, key) or parent.get(key, Text(""))
        return str(found) if self._is_text(found, f"{quote(key)} must be one piece of text.") else ""

    def labels(self, parent: Map, key: str) -> dict[str, Entry]:
        labels = self.map(parent, key)
        self.repeats(labels)
        return {
            name: Entry(Key(str(name)), str(value), self.place(labels.line_of(name)))
            for name, value in labels.items()
            if self._is_text(value, f"the value of {quote(name)} must be one piece of text.")
            and (not isinstance(name, Text) or self._is_text(name, ""))
        }

    def items(self, parent: Map, key: str, example: str) -> Sequence[Tree]:
        found = self.get(parent, key)
        if found is not None and not isinstance(found, Items):
            self.wrong(found, f"{quote(key)} must be a list, such as {example}.")
        return found if isinstance(found, Items) else []

    def maps(self, parent: Map, key: str, example: str) -> list[Map]:
        items = self.items(parent, key, example)
        for item in items:
            if not isinstance(item, Map):
                self.wrong(item, f"each entry of {quote(key)} must be a mapping, as in {example}.")
        return [item for item in items if isinstance(item, Map)]

    def taints(self, parent: Map, key: str) -> list[Entry]:
        shape = 'a taint is one piece of text with no spaces, such as "dedicated=db:NoSchedule".'
        return [
            Entry(*taint, self.place(item.line))
            for item in self.items(parent, key, '["dedicated=db:NoSchedule"]')
            if (taint := self.parsed(item, parse_taint, shape))
        ]

    def parsed(
        self, tree: Tree, parse: Callable[[str], Parsed], shape: str = "this must be one piece of text."
    ) -> Parsed | None:
        """None after a fault."""
        try:
            return parse(str(tree)) if self._is_text(tree, shape) else None
        except BadInput as error:
            self.fault(tree.line, str(error))
            return None

    def _is_text(self, tree: Tree, otherwise: str) -> bool:
        if isinstance(tree, Text) and not TEMPLATE.search(tree):
            return True
        self.wrong(tree, otherwise)
        return False

    def wrong(self, tree: Tree, message: str, line: int = 0) -> None:
        # With a no-break space after the colon, YAML reads `key: value` as one piece of text.
        if isinstance(tree, Text) and ":\u00a0" in tree:
            self.fault(tree.line, "replace the character U+00A0 with a plain space.")
            return
        is_template = isinstance(tree, Text) and TEMPLATE.search(tree)
        self.fault(line or tree.line, UNRENDERED if is_template else message)


def _is_slip(written: str, meant: str) -> bool:
    """Case, punctuation and a plural aside, they are the same. In a longer word, one letter may be wrong too."""
    return not _near(written).isdisjoint(_near(meant))


@lru_cache(maxsize=4096)
def _near(field_name: str) -> frozenset[str]:
    word = re.sub("[^a-z0-9]", "", field_name[:80].lower())
    shorter = (word[:i] + word[i + 1 :] for i in range(len(word)) if len(word) > 5)
    return frozenset([word, word.rstrip("s"), *shorter])
