"""`labelprop run` as a real process."""

import atexit
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import requests
from prometheus_client.parser import text_string_to_metric_families

from tests.testbed.forking import Forked
from tests.testbed.waiting import free_port, until

LABELPROP = (sys.executable, "-m", "labelprop")
# The hcloud CLI's tokens, .netrc and .kube are all found through the home folder, so commands get an empty one.
_HOME = tempfile.TemporaryDirectory(prefix="labelprop-home-")
atexit.register(_HOME.cleanup)
EMPTY_HOME = {
    "HOME": _HOME.name,
    "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
    **dict.fromkeys(["XDG_CONFIG_HOME", "NETRC"]),
}
# The tests that install the package still need the developer's package index.
for _config in (Path.home() / ".pip/pip.conf", Path.home() / ".config/pip/pip.conf"):
    if _config.exists():
        EMPTY_HOME["PIP_CONFIG_FILE"] = os.environ.get("PIP_CONFIG_FILE", str(_config))


def labelprop_with(constants):
    """The program with shorter waits, for what takes too long at the real ones. Each is `module.NAME: value`."""
    modules = "".join(f"import {name.rpartition('.')[0]}; " for name in constants)
    settings = "".join(f"{name} = {value!r}; " for name, value in constants.items())
    return (sys.executable, "-c", f"{modules}{settings}from labelprop.cli import main; main()")


QUICK_HCCM = {"labelprop.balancers.landing.LANDS_WITHIN": 5}


def start_labelprop(args, environment, *, forker=None, program=None, constants=None, **streams):
    """Through the forker if there is one, unless the test has a program of its own."""
    options = {"env": process_environment(environment), "stdin": subprocess.DEVNULL, **streams}
    if forker and not program:
        return Forked([*forker, *args], constants=constants, **options)
    program = program or (labelprop_with(constants) if constants else LABELPROP)
    return subprocess.Popen([*program, *args], **options)


class Replica:
    def __init__(self, folder, environment, *args, **how):
        self.port = free_port()
        self.log_file = folder / f"replica-{self.port}.log"
        args = [*args, f"--listen=127.0.0.1:{self.port}", "--log-format=json"]
        with self.log_file.open("w") as log:
            self.process = start_labelprop(args, environment, stdout=log, stderr=log, **how)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def _get(self, path):
        """None until the replica listens."""
        try:
            with requests.Session() as http:
                http.trust_env = False
                return http.get(f"http://127.0.0.1:{self.port}{path}", timeout=10)
        except requests.ConnectionError:
            assert self.process.poll() is None, self.log_file.read_text()
            return None

    def status(self, path):
        reply = self._get(path)
        return None if reply is None else reply.status_code

    def samples(self, starting=""):
        lines = until(lambda: self._get("/metrics")).text.splitlines(keepends=True)
        text = "".join(line for line in lines if line.startswith(starting))
        return [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def metric(self, name, **labels):
        """The sum of the series that match. There must be one, or a misspelt name would read as zero."""
        named = [sample for sample in self.samples(f"labelprop_{name}") if sample.name == f"labelprop_{name}"]
        assert named, f"labelprop_{name} is not served"
        matching = [sample.value for sample in named if labels.items() <= sample.labels.items()]
        assert matching, f"labelprop_{name} has no series with {labels}"
        return sum(matching)

    def passes(self, more=1, timeout=30):
        """Waits for this many more successful passes. The first may have started already."""
        goal = self.metric("passes_total", result="success") + more
        until(lambda: self.metric("passes_total", result="success") >= goal, timeout)

    def started(self, timeout=30):
        until(lambda: self.metric("passes_total"), timeout)
        return self

    def logs(self, containing=""):
        lines = self.log_file.read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if containing in entry["message"]]

    def terminate(self):
        """Its exit code. Kubernetes' promise is five seconds, so waiting longer is a failure."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(5)


def process_environment(settings):
    """The test's settings over a copy of ours that can reach no real cluster or project."""
    inherited = {name: value for name, value in os.environ.items() if not is_setting(name)}
    return {name: value for name, value in (inherited | EMPTY_HOME | settings).items() if value is not None}


def is_setting(variable):
    return variable.startswith(
        ("HCLOUD_", "KUBE", "LABELPROP_", "POD_NAMESPACE")
    ) or variable.upper().endswith("_PROXY")
