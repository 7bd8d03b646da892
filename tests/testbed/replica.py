"""`labelprop run` as a real process."""

import json
import os
import signal
import subprocess
import sys

import requests
from prometheus_client.parser import text_string_to_metric_families

from tests.testbed.waiting import free_port, until

LABELPROP = (sys.executable, "-m", "labelprop")


class Replica:
    def __init__(self, folder, environment, *args, program=LABELPROP):
        self.port = free_port()
        self.log_file = folder / f"replica-{self.port}.log"
        command = [*program, *args, f"--listen=127.0.0.1:{self.port}", "--log-format=json"]
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(
                command, env=process_environment(environment), stdout=log, stderr=log
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def status(self, path):
        try:
            return requests.get(f"http://127.0.0.1:{self.port}{path}", timeout=10).status_code
        except requests.ConnectionError:
            assert self.process.poll() is None, self.log_file.read_text()
            return None

    def samples(self):
        until(lambda: self.status("/healthz"))
        text = requests.get(f"http://127.0.0.1:{self.port}/metrics", timeout=10).text
        return [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def metric(self, name, **labels):
        matching = (
            s for s in self.samples() if s.name == f"labelprop_{name}" and labels.items() <= s.labels.items()
        )
        return sum(sample.value for sample in matching)

    def passes(self, more=1, timeout=30):
        """Waits for this many more successful passes. The first may have started already."""
        goal = self.metric("passes_total", result="success") + more
        until(lambda: self.metric("passes_total", result="success") >= goal, timeout)

    def started(self, timeout=30):
        until(lambda: self.metric("passes_total"), timeout, every=0.05)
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
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("HCLOUD_", "KUBE", "LABELPROP_"))}
    return {name: value for name, value in (inherited | settings).items() if value is not None}
