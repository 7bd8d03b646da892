"""Renders the chart. Run as `make manifests`, it writes the plain manifests."""

import json
import re
import subprocess
from pathlib import Path

from tests.testbed.replica import process_environment
from tests.testbed.tools import tool

CONFIG = Path(__file__).parents[2] / "config"
MODES = ("controller", "cronjob")


def helm(*args, values=None, kubeconfig="/nonexistent"):
    command, environment = [tool("helm"), *map(str, args)], process_environment({"KUBECONFIG": kubeconfig})
    command += [] if values is None else ["--values", "-"]
    return subprocess.run(command, input=json.dumps(values), env=environment, capture_output=True, text=True)


def render(*args, **values):
    done = helm("template", "labelprop", CONFIG / "chart", *args, values=values)
    assert done.returncode == 0, done.stderr
    return done.stdout


def plain_manifest(mode):
    text = re.sub(r"(?m)^(# Source: .*)?\n", "", render(mode=mode))
    return f"# Rendered from the chart by `make manifests`. Set the image before you apply it.\n{text}"


if __name__ == "__main__":
    for name in MODES:
        (CONFIG / "manifests" / f"{name}.yaml").write_text(plain_manifest(name))
