"""Checks a YAML tree against a pydantic model, and collects what is wrong with it instead of stopping.

A field or list item that is wrong is noted with its line and left out, so one run reports every mistake.
pydantic's own messages are never shown, since they quote the input, which may be a token.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetPydanticSchema,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    WrapValidator,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticOmit, PydanticUseDefault, core_schema

from labelprop.loader import TEMPLATE, UNRENDERED, Map, Text, Tree, is_null
from labelprop.model.errors import BadInput
from labelprop.model.groups import Entry
from labelprop.model.keys import Key, parse_taint
from labelprop.model.text import did_you_mean, printable, quote

AnyModel = TypeVar("AnyModel", bound="Model")
Item = TypeVar("Item")

_ONE_TEXT = "must be one piece of text."
_A_MAPPING = "must be a mapping, one `key: value` a line."


@dataclass(frozen=True, slots=True)
class Document:
    file: str
    tree: Map


@dataclass(slots=True)
class Reader:
    """The faults of one file, or of one group in it."""

    file: str
    whose: str = ""
    faults: list[str] = field(default_factory=list)
    path: list[str] = field(default_factory=list)
    """The keys that lead to the value being read. They start a message when `whose` is empty."""
    lines: dict[str, int] = field(default_factory=dict)
    """The line to sort each fault by."""

    def read(self, model: type[AnyModel], tree: Tree) -> AnyModel:
        """Every field of the model must have a default, which stands in for a wrong value."""
        try:
            return model.model_validate(Map() if is_null(tree) else tree, context=self)
        except ValidationError as error:
            self.note(error)
            return model.model_construct()

    def place(self, line: int) -> str:
        whose = self.whose or ".".join(self.path)
        return f"{self.file}:{line}: {printable(whose)}: " if whose else f"{self.file}:{line}: "

    def fault(self, line: int, message: str) -> None:
        self.add(line, [self.place(line) + message])

    def add(self, line: int, faults: Iterable[str]) -> None:
        """Adds faults that name their own place."""
        for fault in faults:
            self.faults.append(fault)
            self.lines[fault] = line

    def repeats(self, parent: Map) -> None:
        for key in parent.repeats:
            self.fault(key.line, f"{quote(key)} is given twice. Keep one of them.")

    def note(self, error: ValidationError, subject: str = "this", example: str = "[a, b]") -> None:
        for found in error.errors():
            tree = found["input"]
            name = quote(str(found["loc"][-1])) if found["loc"] else subject
            cause = found.get("ctx", {}).get("error")
            if isinstance(tree, Text) and TEMPLATE.search(tree):
                message = UNRENDERED
            elif found["type"] == "missing":
                message = f"{name} is missing here. Add it."
            elif found["type"] == "list_type":
                message = f"{name} must be a list, such as {example}."
            else:
                message = f"{name} {cause}" if isinstance(cause, WrongType) else str(cause)
            self.fault(tree.line, message)

    def entries(self, table: Mapping[Text, Text], effect: str = "") -> list[Entry]:
        return [
            Entry(Key(str(key), effect), str(value), self.place(key.line)) for key, value in table.items()
        ]


class WrongType(ValueError):
    """A value of the wrong type. The name of the field is put before the message."""


class Model(BaseModel):
    """A mapping in a file. Only its own fields are judged: a fault in any other is not ours to report."""

    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)
    any_case: ClassVar[bool] = False
    example: ClassVar[str] = ""
    _written: Map = Map()

    @property
    def written(self) -> Map:
        return self._written

    @property
    def line(self) -> int:
        return self._written.line

    @classmethod
    @cache
    def field_keys(cls) -> list[str]:
        return [info.alias or name for name, info in cls.model_fields.items()]

    @classmethod
    def unknown_key(cls, key: str, tree: Map, reader: Reader) -> str | None:
        """The fault in a key that is no field, if any."""
        # kops would ignore `nodelabels`, and so would we, and then --prune would strip its labels.
        for meant in cls.field_keys():
            if meant not in tree and not _near(key).isdisjoint(_near(meant)):
                return f"there is no field {quote(key)}. Did you mean {quote(meant)}?"
        return None

    @model_validator(mode="wrap")
    @classmethod
    def _read_mapping(cls, tree: Any, handler: Callable[[Any], Self], info: ValidationInfo) -> Self:
        reader = reader_of(info)
        if not isinstance(tree, Map):
            raise WrongType(f"must be a mapping, as in {cls.example}." if cls.example else _A_MAPPING)
        fold = str.lower if cls.any_case else str
        known = {fold(key): key for key in cls.field_keys()}
        given = Map()
        given.line = tree.line
        given.repeats = tuple(key for key in tree.repeats if fold(key) in known)
        for key, value in tree.items():
            if not (name := known.get(fold(key))):
                if fault := cls.unknown_key(key, tree, reader):
                    reader.fault(tree.line_of(key), fault)
            elif name in given:
                given.repeats += (Text(key, tree.line_of(key)),)
            elif not is_null(value):
                given[name] = value
        reader.repeats(given)
        model = handler(given)
        model._written = tree
        return model

    @field_validator("*", mode="wrap")
    @classmethod
    def _read_field(cls, tree: Any, handler: Callable[[Any], Any], info: ValidationInfo) -> Any:
        reader = reader_of(info)
        declared = cls.model_fields[info.field_name or ""]
        reader.path.append(key := str(declared.alias))
        try:
            return handler(tree)
        except ValidationError as error:
            if declared.is_required():  # The list item that it belongs to is then left out.
                raise
            reader.note(error, quote(key) if reader.whose else "this", *declared.examples or ())
            raise PydanticUseDefault from None
        finally:
            reader.path.pop()


def reader_of(info: ValidationInfo) -> Reader:
    assert isinstance(info.context, Reader)
    return info.context


@lru_cache(maxsize=4096)
def _near(field_name: str) -> frozenset[str]:
    """Variants of a name. Two names with a common variant differ only in case, punctuation, a plural or a letter."""
    word = re.sub("[^a-z0-9]", "", field_name[:80].lower())
    shorter = (word[:i] + word[i + 1 :] for i in range(len(word)) if len(word) > 5)
    return frozenset([word, word.rstrip("s"), *shorter])


def checked(
    check: Callable[[Any, Reader], object], like: object = None, **schema: object
) -> GetPydanticSchema:
    """Marks a field that `check` reads from its tree. The chart checks it by `schema`, or as the type `like`."""

    def validate(tree: Tree, info: ValidationInfo) -> object:
        try:
            return check(tree, reader_of(info))
        except BadInput as error:
            raise ValueError(str(error)) from None

    def core(_: object, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        shape = handler.generate_schema(like) if like else None
        return core_schema.with_info_plain_validator_function(validate, json_schema_input_schema=shape)

    return GetPydanticSchema(core, None if like else lambda *_: dict(schema))


def parsed(parse: Callable[[str], object], otherwise: str = _ONE_TEXT, **schema: object) -> GetPydanticSchema:
    """Marks a field that is one piece of text, which `parse` turns into its value."""
    return checked(lambda tree, _: parse(str(_text(tree, otherwise))), **{"type": "string"} | schema)


def choice(*choices: str, subject: str = "this") -> GetPydanticSchema:
    def parse(text: str) -> str:
        if text not in choices:
            raise BadInput(f"{subject} must be one of {', '.join(choices)}.{did_you_mean(text, choices)}")
        return text

    return parsed(parse, enum=list(choices))


def _text(tree: Tree, otherwise: str = _ONE_TEXT) -> Text:
    if not isinstance(tree, Text) or TEMPLATE.search(tree):
        raise WrongType(otherwise)
    return tree


def _flag(tree: Tree, _: Reader) -> bool:
    try:
        return _BOOLEAN.validate_python(tree)
    except ValidationError:
        raise WrongType("must be true or false.") from None


def any_map(tree: Tree, _: Reader) -> Map:
    if not isinstance(tree, Map):
        raise WrongType(_A_MAPPING)
    return tree


def read_table(tree: Tree, reader: Reader, *, free_text: bool = False) -> dict[Text, Text]:
    """Keys and values as typed, even `null`. In free text, what looks like a template is no fault."""
    written = any_map(tree, reader)
    reader.repeats(written)
    table = {}
    for key, value in written.items():
        assert isinstance(key, Text)
        if not isinstance(value, Text):
            hint = " Put JSON in single quotes, as in '[\"ssd\"]'." if free_text else ""
            reader.fault(value.line, f"the value of {quote(key)} {_ONE_TEXT}{hint}")
        elif not free_text and (TEMPLATE.search(key) or TEMPLATE.search(value)):
            reader.fault(key.line, UNRENDERED)
        else:
            table[key] = value
    return table


def _taint(tree: Tree, reader: Reader) -> Entry:
    text = _text(tree, 'must be one piece of text with no spaces, such as "dedicated=db:NoSchedule".')
    return Entry(*parse_taint(str(text)), reader.place(text.line))


def _read_item(tree: Any, handler: Callable[[Any], Any], info: ValidationInfo) -> Any:
    reader = reader_of(info)
    try:
        return handler(tree)
    except ValidationError as error:
        reader.note(error, f"each entry of {quote(reader.path[-1])}")
        raise PydanticOmit from None


_BOOLEAN = TypeAdapter(bool)
_TAINT_SCHEMA = {
    "description": "KEY=VALUE:EFFECT, where EFFECT is NoSchedule, PreferNoSchedule or NoExecute",
    "type": "string",
    "pattern": "^[-_./A-Za-z0-9]+(=[-_.A-Za-z0-9]*)?:(NoSchedule|PreferNoSchedule|NoExecute)$",
}

ListOf = list[Annotated[Item, WrapValidator(_read_item)]]
Word = Annotated[Text, checked(lambda tree, _: _text(tree))]
Flag = Annotated[bool, checked(_flag, type="boolean")]
AnyMap = Annotated[Map, checked(any_map)]
"""A mapping that is judged later, or never."""
Table = Annotated[dict[Text, Text], checked(read_table)]
Taints = Annotated[
    ListOf[Annotated[Entry, checked(_taint, **_TAINT_SCHEMA)]],
    Field(examples=['["dedicated=db:NoSchedule"]']),
]
