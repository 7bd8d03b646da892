"""The command line as a whole."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from labelprop import __version__
from labelprop.cli import app
from tests.testbed.bed import labelprop
from tests.testbed.replica import LABELPROP, process_environment


@pytest.mark.parametrize("command", [command.callback.__name__ for command in app.registered_commands])
def test_help_has_examples(command):
    assert f"labelprop {command}" in labelprop(command, "--help").out.partition("Example")[2]


def test_no_summary_is_cut_short():
    assert "..." not in labelprop("--help").out.partition("Commands:")[2]


def test_version():
    assert labelprop("--version").out == f"labelprop {__version__}\n"


def test_the_shell_can_complete_commands():
    asking = {"_LABELPROP_COMPLETE": "complete_bash", "COMP_WORDS": "labelprop enc", "COMP_CWORD": "1"}
    assert subprocess.check_output(LABELPROP, env=process_environment(asking), text=True).split() == [
        "encode"
    ]


def test_the_demo_tells_its_story_in_one_screen():
    result = labelprop("demo")
    first, second, third = (result.out.partition(f"{n}. ")[2].partition(f"\n{n + 1}. ")[0] for n in (1, 2, 3))
    assert all(
        spelling in first
        for spelling in ("lp/tier", "lp-noschedule.dedicated", "node-label.kops.k8s.io.team")
    )
    assert "No changes" in second
    assert "1 of 3 nodes changed: 1 removed.\nweb-1 keeps set-by=hand, team=payments." in third
    assert len(result.out.splitlines()) <= 24


def test_offline_commands_import_no_client():
    script = (
        "import sys, labelprop.cli as c; c.app(['encode', 'a=b'], standalone_mode=False); print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert loaded & {"labelprop.cli", "kubernetes", "hcloud", "requests", "apscheduler"} == {"labelprop.cli"}


def test_json_logs_are_one_object_a_line(bed):
    bed.add("a", {"lp/typo": "x"})
    entries = [json.loads(line) for line in bed.sync("--log-format", "json", "-v").err.splitlines()]
    assert [(e["level"], e.get("reason"), e.get("node")) for e in entries] == [
        ("debug", None, None),
        ("warning", "UnknownAlias", "a"),
    ]


def test_a_terminal_gets_progress_and_colour_and_a_pipe_gets_neither(bed):
    bed.fleet(3, {"lp.team": "x"})
    environment = process_environment(bed.environment | {"TERM": "xterm", "NO_COLOR": None})
    piped = subprocess.run([*LABELPROP, "plan"], env=environment, capture_output=True, check=True)
    assert (piped.stderr, b"\x1b" in piped.stdout) == (b"", False)

    ours, theirs = pty.openpty()
    screen = b""
    with (
        subprocess.Popen([*LABELPROP, "sync"], env=environment, stdout=theirs, stderr=theirs),
        suppress(OSError),
    ):
        os.close(theirs)
        while chunk := os.read(ours, 4096):
            screen += chunk
    os.close(ours)
    assert b"Patching Nodes" in screen
    assert b"\x1b[32m+ team=x" in screen
