"""The docs say what the code does."""

import re
import shlex
from pathlib import Path

import pytest
import typer
import yaml

from labelprop.cli import app
from labelprop.core.budget import Budget, Quota, pages
from labelprop.core.policy import PROTECTED_LABELS, PROTECTED_TAINTS
from labelprop.core.problems import Reason
from labelprop.core.reports import events
from labelprop.core.reports.gauges import Gauges
from labelprop.core.schedule import format_duration
from labelprop.edges.metrics import Metrics
from tests.testbed.bed import labelprop

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))}


def text(name):
    return PAGES[name].read_text()


def blocks(name):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text(name))


@pytest.mark.parametrize("name", sorted(name for name in PAGES if "```console" in text(name)))
def test_console_examples_print_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for language, body in blocks(name):
        if language == "yaml":
            assert isinstance(yaml.safe_load(body), dict)
        if file := re.match(r"# (\S+\.yaml)\n", body):
            Path(file[1]).write_text(body)
        elif language == "console":
            command, _, shown = body.partition("\n")
            result = labelprop(*shlex.split(command.removeprefix("$ labelprop ")))
            assert (result.err + result.out).strip() == shown.strip()


def test_every_command_and_flag_in_a_shell_example_exists():
    commands = typer.main.get_command(app).commands
    lines = [
        line
        for name in PAGES
        for language, body in blocks(name)
        if language == "sh"
        for line in body.splitlines()
    ]
    used = [
        found for line in lines for found in re.findall(r"(?:^|\(|-- |\| )labelprop (\w+)([^|#)]*)", line)
    ]
    assert len(used) > 10
    for command, rest in used:
        flags = {flag for parameter in commands[command].params for flag in parameter.opts}
        assert set(re.findall(r" (--?[a-z-]+)", rest)) <= flags
    assert all(f"`{command}" in text("reference.md") for command in commands)


def test_links_lead_somewhere():
    for path in PAGES.values():
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", path.read_text()):
            content = (path.parent / target if target else path).read_text()
            headings = [heading.lower().replace(" ", "-") for heading in re.findall(r"(?m)^#+ (.*)", content)]
            assert not anchor or anchor in headings, (path.name, target, anchor)


def test_every_metric_reason_and_protected_key_is_listed():
    metrics = Metrics()
    metrics.show(Gauges(quota=Quota(1, 1, 0)))
    served = set(re.findall(r"# TYPE (labelprop_(?!process_)\w+)", metrics.render().decode()))
    assert served == set(re.findall(r"`(labelprop_(?!process_)\w+)", text("operating.md")))
    assert all(
        f"`{r}`" in text("operating.md")
        for r in (events.NODE_CHANGED, events.NODES_CHANGED, events.TARGETS_PROMPTED)
    )
    listed = re.findall(r"\| `(\w+)` \| (notice|warning|error) \|", text("troubleshooting.md"))
    assert listed == [(reason, reason.severity) for reason in Reason]
    assert all(f"`{key}`" in text("safety.md") for key in (*PROTECTED_LABELS, *PROTECTED_TAINTS))


@pytest.mark.parametrize("servers", [100, 500, 1000, 5000])
def test_the_intervals_by_fleet_size(servers):
    intervals = [
        format_duration(Budget(share, 3600).shortest_interval(pages(servers))) for share in (0.2, 0.5)
    ]
    assert f"| {servers:,} | {' | '.join(intervals)} |" in text("operating.md")
