"""`make sandbox` serves the real hcloud CLI."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.testbed.replica import process_environment


@pytest.fixture
def sandbox(pytestconfig):
    """The variables that it tells the reader to export."""
    command = [sys.executable, "-m", "tests.testbed.sandbox"]
    with subprocess.Popen(command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE, text=True) as process:
        try:
            guide = "".join(iter(lambda: process.stdout.readline() or "Then try:\n", "Then try:\n"))
            exports = dict(
                shlex.split(pair)[0].split("=", 1) for pair in re.findall(r"export (HCLOUD.*)", guide)
            )
            assert exports["HCLOUD_ENDPOINT"].startswith("http://127.0.0.1:")
            yield exports
        finally:
            process.terminate()


@pytest.mark.skipif(not shutil.which("hcloud"), reason="the hcloud CLI is not installed (Debian: hcloud-cli)")
def test_the_hcloud_cli_edits_the_server_that_it_names(sandbox):
    def hcloud(*args):
        return subprocess.check_output(
            ["hcloud", "server", *args], env=process_environment(sandbox), text=True
        )

    def labels():
        return {server["name"]: server["labels"] for server in json.loads(hcloud("list", "-o", "json"))}

    before = labels()
    hcloud("add-label", "db-1", "lp.team=payments")
    assert labels() == before | {"db-1": before["db-1"] | {"lp.team": "payments"}}
    hcloud("remove-label", "db-1", "lp.team")
    assert labels() == before
    assert "db-1" in hcloud("list")
    assert "db-1" in hcloud("describe", "db-1")
