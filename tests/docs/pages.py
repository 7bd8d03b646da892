"""Reads the docs: their code blocks, the files that they show, and their commands."""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
GUIDES = {path.stem: path for path in PAGES if path.parent.name == "guides"}
_BLOCK = re.compile(r'(?ms)^```(?P<language>\w+)(?: title="(?P<title>\S+)")?\n(?P<body>.*?)^```')
_COMMAND = re.compile(r"(?m)^\$ (?P<line>(?:.*\\\n)*.*)\n(?P<shown>(?:(?!\$ ).*\n)*)")
_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:T[\d:.]+Z)?")


@dataclass
class Command:
    line: str
    shown: str
    span: tuple
    """Where its output is in the page."""

    def shows(self, output):
        """`...` stands for any text, or on a line of its own for any lines. A time stands for any time."""
        lines = _TIME.sub("TIME", self.shown).splitlines()
        parts = [
            r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"
            for line in lines
        ]
        return re.fullmatch("".join(parts), _TIME.sub("TIME", output)) is not None

    def updated(self, output):
        """The output, with the page's `...` lines kept where they still fit."""
        old, new, kept = self.shown.splitlines(True), output.splitlines(True), []
        for _, i, j, k, m in SequenceMatcher(None, old, new).get_opcodes():
            before, after = old[i:j], new[k:m]
            if before.count("...\n") == 1 and len(after) >= len(before) - 1:
                head = before.index("...\n")
                after[head : len(after) - (len(before) - head - 1)] = ["...\n"]
            kept += after
        return "".join(kept)


def blocks(page, language=None):
    return [block for block in _BLOCK.finditer(page.read_text()) if language in (None, block["language"])]


def commands(page):
    return [
        Command(found["line"], found["shown"], tuple(block.start("body") + i for i in found.span("shown")))
        for block in blocks(page, "console")
        for found in _COMMAND.finditer(block["body"])
    ]


def save_files(page, folder):
    """A block is a file when it has a title, or when its first line is a comment with a file's name."""
    for block in blocks(page):
        comment = re.match(r"# (\S+\.yaml)\n", block["body"])
        if name := block["title"] or (comment and comment[1]):
            (folder / name).write_text(block["body"])
