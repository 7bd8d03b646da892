"""One test's world: a cluster, a Hetzner project, and labelprop's commands pointed at both."""

import itertools
import json
from contextlib import ExitStack
from dataclasses import dataclass
from subprocess import PIPE, Popen

from typer.testing import CliRunner

from labelprop.cli import app
from tests.testbed.hccm import Hccm
from tests.testbed.hetzner import Hetzner
from tests.testbed.kube import Kube
from tests.testbed.proxy import KubeProxy
from tests.testbed.replica import LABELPROP, Replica, process_environment
from tests.testbed.waiting import until

WRITES = ("create", "update", "patch", "delete")
OFFLINE = {
    "HCLOUD_ENDPOINT": "http://127.0.0.1:9/v1",
    "KUBECONFIG": "/nonexistent/kubeconfig",
    **dict.fromkeys(["HCLOUD_TOKEN", "HCLOUD_TOKEN_FILE", "LABELPROP_CONFIG", "KUBERNETES_SERVICE_HOST"]),
}


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def reasons(self):
        return sorted(problem["reason"] for problem in self.json["problems"])


def labelprop(*args, stdin=None, **environment):
    """Runs a command in this process. An exception that would be a traceback fails the test."""
    result = CliRunner().invoke(
        app, list(map(str, args)), stdin, OFFLINE | environment, catch_exceptions=False
    )
    return Result(result.exit_code, result.stdout, result.stderr)


class Bed(ExitStack):
    def __init__(self, plane, folder, **project):
        super().__init__()
        self.plane, self.folder, self.kube = plane, folder, Kube(plane)
        self.kube.clear()
        self.hetzner = self.enter_context(Hetzner(**project))
        self.servers, self._numbers = {}, itertools.count()
        self.environment = {
            "HCLOUD_TOKEN": self.hetzner.readonly_token,
            "HCLOUD_ENDPOINT": self.hetzner.endpoint,
            "KUBECONFIG": plane.kubeconfig(plane.tokens["labelprop"]),
        }
        self.forget_requests()

    def add(self, name, server_labels=None, **node):
        """A server and its Node."""
        server = self.servers[name] = self.hetzner.add_server(name, server_labels)
        self.kube.add_node(name, f"hcloud://{server.id}", **node)
        return server

    def fleet(self, size, server_labels=None, **node):
        return [self.add(f"node-{next(self._numbers):04}", server_labels, **node) for _ in range(size)]

    def file(self, name, text):
        path = self.folder / name
        path.write_text(text)
        return str(path)

    def configure(self, text):
        self.environment["LABELPROP_CONFIG"] = self.file("config.yaml", text)

    def run(self, *args, stdin=None, **environment):
        result = labelprop(*args, stdin=stdin, **self.environment | environment)
        assert all(token not in result.out + result.err for token in self._secrets())
        return result

    def sync(self, *args, code=0, **environment):
        result = self.run("sync", "-o", "json", *args, **environment)
        assert result.code == code, result.err
        return result

    def process(self, *args, **environment):
        """A command as a real process, for signals and for what runs on the main thread."""
        settings = process_environment(self.environment | environment)
        process = self.enter_context(
            Popen([*LABELPROP, *args], env=settings, stdout=PIPE, stderr=PIPE, text=True)
        )
        self.callback(process.kill)
        return process

    def controller(self, *args, **environment):
        replica = self.enter_context(Replica(self.folder, self.environment | environment, "run", *args))
        self.callback(self._check_log, replica)
        return replica

    def hccm(self, **selectors):
        """Starts the model, with a provisioned Service for each name."""
        for name, selector in selectors.items():
            self.kube.add_service(name, selector)
        model = self.enter_context(Hccm(self.plane, self.hetzner))
        until(lambda: selectors.keys() <= model.balancers.keys(), timeout=300)
        return model

    def proxy(self):
        """From now on labelprop reaches the API server through this."""
        proxy = self.enter_context(KubeProxy(self.plane))
        self.environment["KUBECONFIG"] = proxy.kubeconfig()
        return proxy

    def forget_requests(self):
        self._audited = len(self.plane.audit())
        self.hetzner.requests.clear()

    def requests(self):
        """labelprop's requests to the API server, as (verb, resource, name)."""
        return self.plane.audit()[self._audited :]

    def writes(self, resource=None):
        return [name for verb, kind, name in self.requests() if verb in WRITES and resource in (None, kind)]

    def _secrets(self):
        return (self.hetzner.token, self.hetzner.readonly_token, *self.plane.tokens.values())

    def _check_log(self, replica):
        log = replica.log_file.read_text()
        assert all(token not in log for token in self._secrets())
        assert "Traceback" not in log, log
