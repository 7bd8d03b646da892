"""The README's picture is the demo's output on a terminal. UPDATE_DOCS=1 draws it again."""

import io
import os
import pty
import re
import subprocess
from contextlib import suppress

from rich.console import Console
from rich.text import Text

from tests.docs.pages import ROOT
from tests.testbed.replica import LABELPROP, process_environment

PICTURE = ROOT / "docs" / "demo.svg"


def demo_on_a_terminal():
    screen, terminal = pty.openpty()
    environment = process_environment({"NO_COLOR": None})
    output = b""
    with subprocess.Popen([*LABELPROP, "demo"], stdout=terminal, stderr=terminal, env=environment) as demo:
        os.close(terminal)
        # Linux ends a terminal with an error.
        with os.fdopen(screen, "rb", buffering=0) as stream, suppress(OSError):
            while piece := stream.read(4096):
                output += piece
    assert demo.returncode == 0, output
    return output.decode().replace("\r\n", "\n")


def draw(output):
    console = Console(file=io.StringIO(), record=True, width=110)
    console.print(Text.from_ansi(output.rstrip()))
    svg = console.export_svg(title="labelprop demo", unique_id="demo")
    # rich would have the reader's browser fetch a font.
    svg = re.sub(r"(?s)@font-face \{.*?\}|<!--.*?-->", "", svg)
    svg = re.sub(r"font-family: [^;]*", "font-family: Menlo, DejaVu Sans Mono, Consolas, monospace", svg)
    return "".join(f"{line.strip()}\n" for line in svg.splitlines() if line.strip())


def test_the_picture_shows_todays_demo_with_its_hold_in_colour_and_loads_nothing():
    output = demo_on_a_terminal()
    assert "held (HarmsWorkload)" in output
    assert "\x1b[31m" in output
    # The approval that the hold offers ends a week from today.
    picture = draw(re.sub(r"\d{4}-\d\d-\d\d", "2027-01-07", output))
    if os.environ.get("UPDATE_DOCS"):
        PICTURE.write_text(picture)
    assert PICTURE.read_text() == picture, "Draw it again with UPDATE_DOCS=1."
    assert re.findall(r"\w+://[^\"]*", picture) == ["http://www.w3.org/2000/svg"]
