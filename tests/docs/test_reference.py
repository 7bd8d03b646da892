"""The reference lists everything that the code has, and the docs name nothing that it lacks."""

import doctest
import json
import re

import pytest
import typer
import yaml

import labelprop
from labelprop.cli.application import COMMANDS as COMMAND_MODULES
from labelprop.cli.application import build_app
from labelprop.controller.metrics import Metrics
from labelprop.files.config import parse_config
from labelprop.model.budget import Budget, pages
from labelprop.model.history import format_history, parse_history
from labelprop.model.memory import format_memory, parse_memory
from labelprop.model.objects import FACTS
from labelprop.model.ownership import parse_claims
from labelprop.model.policy import PROTECTED_LABELS, PROTECTED_TAINTS
from labelprop.model.problems import Reason
from labelprop.model.text import format_duration
from labelprop.reconcile import events
from tests.docs.pages import GUIDES, PAGES, ROOT, blocks

REFERENCE = ROOT / "docs" / "reference"
COMMANDS = typer.main.get_command(build_app(COMMAND_MODULES)).commands
DEFAULTS = yaml.safe_load((ROOT / "config" / "labelprop.yaml").read_text())


def text(name):
    return (REFERENCE / name).read_text()


def quoted(name):
    return set(re.findall(r"`([^`\n]+)`", text(name)))


def fields(value):
    if isinstance(value, list):
        return set().union(*map(fields, value))
    return set(value) | fields(list(value.values())) if isinstance(value, dict) else set()


def test_every_command_and_flag_that_a_page_names_exists():
    used = [
        found
        for page in PAGES
        for pattern in (r"`labelprop (\w+)([^|`]*)", r"(?m)(?:^|\$\()labelprop (\w+)((?: +-[^|#)\n]*)+)")
        for found in re.findall(pattern, page.read_text())
    ]
    assert len(used) > 30
    for command, rest in used:
        flags = {flag for parameter in COMMANDS[command].params for flag in parameter.opts}
        assert set(re.findall(r" (--?[a-z-]+)", rest)) <= flags, (command, rest)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_of_a_commands_flags_is_listed(name):
    [usage] = re.findall(rf"(?m)^\| `{name}\b[^`]*`", text("commands.md"))
    shared = text("commands.md").partition("| Shared option")[2].partition("\n\n")[0]
    listed = set(re.findall(r"--?[a-z][-a-z]*", usage + shared))
    options = [parameter.opts for parameter in COMMANDS[name].params if parameter.opts[0].startswith("-")]
    assert [flags for flags in options if listed.isdisjoint(flags)] == []
    assert set(re.findall(r"--[-a-z]+", usage)) <= {flag for flags in options for flag in flags}


def test_links_lead_somewhere_and_the_readme_links_to_every_page():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            headings = re.findall(r"(?m)^#+ (.*)", (page.parent / target if target else page).read_text())
            anchors = [re.sub(r"[^-\w ]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, (page.name, target, anchor)
    readme = ROOT / "README.md"
    assert [p for p in PAGES if p != readme and f"({p.relative_to(ROOT)})" not in readme.read_text()] == []


def test_the_files_that_contributing_names_exist():
    guide = (ROOT / "CONTRIBUTING.md").read_text()
    rows = re.findall(r"(?m)^\| `(\S+)` \|.*\| (`.*`) \|$", guide)
    paths = [ROOT / folder / name for folder, names in rows for name in re.findall(r"`(\S+)`", names)]
    paths += [ROOT / name for name in re.findall(r"`((?:labelprop|tests|config|docs)/[\w/]+\.\w+)`", guide)]
    paths += [ROOT / name for name in re.findall(r"`(tests/\w+)`", guide)]
    assert len(paths) > 20
    assert [path for path in paths if not path.exists()] == []


def test_the_functions_that_contributing_names_exist():
    places = re.findall(r"\| `(\S+\.py)`: `(?:\w+\.)?(\w+)` \|", (ROOT / "CONTRIBUTING.md").read_text())
    assert len(places) > 5
    for path, name in places:
        assert re.search(rf"(?m)def {name}\(|^{name} =", (ROOT / "labelprop" / path).read_text()), (
            path,
            name,
        )


def test_yaml_examples_parse_and_those_that_are_configs_are_valid():
    configs = []
    for block in (block for page in PAGES for block in blocks(page, "yaml")):
        documents = list(yaml.safe_load_all(block["body"]))
        assert all(isinstance(document, dict) for document in documents)
        configs += [block["body"]] if documents[0].keys() <= DEFAULTS.keys() else []
    assert len([parse_config(config, "example") for config in configs]) > 10


def test_the_stored_formats_are_shown_as_they_are():
    [owned, changes], [memory] = (
        blocks(REFERENCE / name, "json") for name in ("safety.md", "installation.md")
    )
    assert parse_claims(owned["body"])
    assert json.loads(format_history(parse_history(changes["body"]))) == json.loads(changes["body"])
    remembered = parse_memory(memory["body"])
    assert remembered.latch.held
    assert fields(yaml.safe_load(format_memory(remembered))) == fields(yaml.safe_load(memory["body"]))


def test_every_setting_fact_and_protected_key_is_listed():
    settings = {
        f"{key}.{inner}" if inner else key
        for key, value in DEFAULTS.items()
        for inner in (value if isinstance(value, dict) and value else [""])
    }
    assert settings <= quoted("config.md")
    assert set(FACTS) <= quoted("config.md")
    assert {*PROTECTED_LABELS, *PROTECTED_TAINTS} <= quoted("safety.md")


def test_every_metric_event_reason_and_alert_is_listed():
    metrics = Metrics()
    metrics.gauges = lambda: {"hetzner_limit": 1, "hetzner_remaining": 1}
    served = set(re.findall(r"# TYPE (labelprop_(?!process_)\w+)", metrics.render().decode()))
    assert served == set(re.findall(r"`(labelprop_(?!process_)\w+)", text("controller.md")))
    assert {events.NODE_CHANGED, events.NODES_CHANGED, events.TARGETS_PROMPTED} <= quoted("controller.md")
    listed = re.findall(r"\| `(\w+)` \| (notice|warning|error) \|", text("problems.md"))
    assert sorted(listed) == sorted((reason, reason.severity) for reason in Reason)
    alerts = set(re.findall(r"alert: (\w+)", (ROOT / "config" / "chart" / "alerts.yaml").read_text()))
    assert set(re.findall(r"`(Labelprop\w+)`", GUIDES["troubleshooting"].read_text())) == alerts


def test_every_json_field_is_listed(bed):
    bed.fleet(2, {"lp.team": "payments", "lp/unknown": "x"})
    bed.hccm(ingress="")
    printed = [
        bed.run(*command.split(), "-o", "json", HCLOUD_TOKEN=bed.hetzner.token).json
        for command in ("sync", "status", "doctor", "label --all team=search --dry-run", "release --dry-run")
    ]
    assert fields(printed) - quoted("json.md") == set()


@pytest.mark.parametrize("servers", [100, 500, 1000, 5000])
def test_the_pace_by_fleet_size(servers):
    default, generous = (Budget(share, 3600).pace(pages(servers), 15) for share in (0.2, 0.5))
    times = (default.interval, default.poll_interval or default.interval, generous.interval)
    assert f"| {servers:,} | {' | '.join(map(format_duration, times))} |" in text("controller.md")


def test_the_python_examples_print_what_they_show():
    result = doctest.testfile(str(REFERENCE / "python.md"), module_relative=False)
    assert (result.failed, result.attempted > 0) == (0, True)
    assert set(re.findall(r"(?m)^\| `(\w+)", text("python.md"))) == set(labelprop.__all__)


def test_examples_show_the_current_version():
    shown = re.findall(r"(?:targetRevision|tag): ([\d.]+)", GUIDES["gitops"].read_text())
    shown += re.findall(r"NAME@v(\S+)", GUIDES["gitops"].read_text())
    assert shown == [labelprop.__version__] * 3
