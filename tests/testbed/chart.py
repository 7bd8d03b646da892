"""Renders the chart. Run as `make manifests`, it writes the files that are made from other files."""

import json
import re
import subprocess
from pathlib import Path

import yaml

from labelprop import __version__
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


def generated_files():
    """Each file with its text. A later one may be made from an earlier one."""
    text = (CHART / "Chart.yaml").read_text()
    yield CHART / "Chart.yaml", re.sub(r"(?m)^(version|appVersion): .*", rf'\1: "{__version__}"', text)

    # Templates cannot read values.schema.json, and they need it to check a config that came as text.
    values = json.loads((CHART / "values.schema.json").read_text())
    schema = {
        "$comment": "Copied from values.schema.json by `make manifests`.",
        **values["properties"]["config"],
        "definitions": values["definitions"],
    }
    yield CHART / "config.schema.json", json.dumps(schema, indent=2) + "\n"

    head = "# Rendered from the chart by `make manifests`. Set the image before you apply it.\n"
    for mode in MODES:
        yield CONFIG / "manifests" / f"{mode}.yaml", head + plain_manifest(mode)


if __name__ == "__main__":
    for path, content in generated_files():
        path.write_text(content)
