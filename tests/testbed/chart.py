"""Renders the chart. Run as `make manifests`, it writes the files that are made from other files."""

import json
import re
import subprocess
import textwrap
from collections import defaultdict
from pathlib import Path

import yaml
from pydantic.json_schema import GenerateJsonSchema

from labelprop import __version__
from labelprop.files.config import ConfigFile
from labelprop.model.other_kinds import OTHER_KINDS
from tests.testbed.replica import process_environment
from tests.testbed.tools import tool

ROOT = Path(__file__).parents[2]
CONFIG = ROOT / "config"
CHART = CONFIG / "chart"
MODES = ("controller", "cronjob")


def helm(*args, values=None, kubeconfig="/nonexistent"):
    command, environment = [tool("helm"), *map(str, args)], process_environment({"KUBECONFIG": kubeconfig})
    command += [] if values is None else ["--values", "-"]
    return subprocess.run(command, input=json.dumps(values), env=environment, capture_output=True, text=True)


def render(*args, chart=CHART, **values):
    done = helm("template", "labelprop", chart, *args, values=values)
    assert done.returncode == 0, done.stderr
    return done.stdout


def by_kind(text):
    """Each kind's object. Of the two admission policies, that is the one for labelprop's own account."""
    documents = filter(None, yaml.load_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    return {d["kind"]: d for d in documents if not d["metadata"]["name"].endswith("-kubelets")}


def pod_of(objects):
    return (objects.get("Deployment") or objects["CronJob"]["spec"]["jobTemplate"])["spec"]["template"]


def plain_manifest(mode, chart=CHART):
    """The chart with its defaults, less the lines that speak of Helm."""
    helms = r"# Source: |\s+helm\.sh/chart: |\s+app\.kubernetes\.io/managed-by: |\s*$"
    lines = render(chart=chart, mode=mode).splitlines(keepends=True)
    return "".join(line for line in lines if not re.match(helms, line))


class _WithoutDefaults(GenerateJsonSchema):
    def default_schema(self, schema):
        return self.generate_inner(schema["schema"])


def config_schema():
    """The config model's schema, in the part of JSON Schema that the chart's templates can walk."""
    root = ConfigFile.model_json_schema(schema_generator=_WithoutDefaults)
    models = root.pop("$defs")

    def plain(schema):
        if not isinstance(schema, dict):
            return schema
        schema = models.get(schema.get("$ref", "").rpartition("/")[2], {}) | schema
        schema = {
            key: plain(value) for key, value in schema.items() if key not in ("$ref", "title", "examples")
        }
        if schema.get("type") in ("object", "array"):  # A section with no value keeps its defaults.
            schema["type"] = [schema["type"], "null"]
        return schema

    return plain(root) | {"type": ["object", "string", "null"]}


def with_lines(path, after, before, lines):
    """The file with these lines in place of those between two marks: the end of a line, and the start of another."""
    head, first, rest = path.read_text().partition(f"{after}\n")
    _, last, tail = f"\n{rest}".partition(f"\n{before}")
    assert first, f"{path.name} lacks {after}"
    assert last, f"{path.name} lacks {before}"
    return path, head + first + "\n".join(lines) + last + tail


def files_with_other_kinds():
    """The rights and the docs for each row of OTHER_KINDS."""
    plurals, kinds = defaultdict(list), defaultdict(list)
    for kind in OTHER_KINDS:
        plurals[kind.group].append(kind.plural)
        kinds[kind.program, kind.harmed_when].append(f"`{kind.kind}`")
    rules = [
        (f"apiGroups: [{group}]", f"resources: [{', '.join(p)}]", "verbs: [list]")
        for group, p in plurals.items()
    ]

    of_chart = ["  - " + "\n    ".join(rule) for rule in rules]
    yield with_lines(CHART / "templates" / "rbac.yaml", "other_kinds.py. */}}", "  {{- end }}", of_chart)
    of_ci = ["  - {" + ", ".join(rule) + "}" for rule in rules]
    yield with_lines(ROOT / "docs" / "guides" / "gitops.md", "that you do not run.", "---", of_ci)
    rows = [f"| {program} | {', '.join(names)} | {when.value} |" for (program, when), names in kinds.items()]
    heading = "| Program | Kinds | Harmed when |\n|---|---|---|"
    yield with_lines(ROOT / "docs" / "reference" / "holds.md", heading, "\n", rows)


def generated_files():
    """Each file with its text. A later one may be made from an earlier one."""
    text = (CHART / "Chart.yaml").read_text()
    yield CHART / "Chart.yaml", re.sub(r"(?m)^(version|appVersion): .*", rf'\1: "{__version__}"', text)

    # The rest of values.schema.json is written by hand, and keeps its layout.
    config = textwrap.indent(f'"config": {json.dumps(config_schema(), indent=2)}', "    ")
    text = (CHART / "values.schema.json").read_text()
    yield CHART / "values.schema.json", re.sub(r'(?ms)^    "config": \{$.*?^    \}', lambda _: config, text)

    # Templates cannot read values.schema.json, and they need the schema to check a config that came as text.
    schema = {"$comment": "Generated from the config's model by `make manifests`.", **config_schema()}
    yield CHART / "config.schema.json", json.dumps(schema, indent=2) + "\n"

    yield from files_with_other_kinds()

    head = "# Rendered from the chart by `make manifests`. Set the image before you apply it.\n"
    for mode in MODES:
        yield CONFIG / "manifests" / f"{mode}.yaml", head + plain_manifest(mode)


if __name__ == "__main__":
    for path, content in generated_files():
        if not path.exists() or path.read_text() != content:
            path.write_text(content)
