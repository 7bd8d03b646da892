"""One test's world: a cluster, a Hetzner project, and labelprop's commands pointed at both."""

import itertools
import json
import os
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from subprocess import PIPE

from typer.testing import CliRunner

from labelprop.cli.application import run_command
from tests.testbed.hccm import Hccm
from tests.testbed.hetzner import Hetzner
from tests.testbed.kube import RBAC, Kube
from tests.testbed.proxy import KubeProxy
from tests.testbed.replica import (
    EMPTY_HOME,
    Replica,
    is_setting,
    start_labelprop,
)
from tests.testbed.waiting import until

WRITES = ("create", "update", "patch", "delete")
OFFLINE = {"HCLOUD_ENDPOINT": "http://127.0.0.1:9/v1", "KUBECONFIG": "/nonexistent/kubeconfig"}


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
    unset = dict.fromkeys(name for name in os.environ if is_setting(name) and name != "KUBEBUILDER_ASSETS")
    settings = unset | EMPTY_HOME | OFFLINE | environment
    with CliRunner().isolation(stdin, settings) as streams:
        code = run_command(list(map(str, args)))
        sys.stderr.flush()
        out, err = (stream.getvalue().decode(errors="replace") for stream in streams[:2])
    return Result(code, out, err)


class Bed(ExitStack):
    def __init__(self, plane, folder, clear=True, forker=None, **project):
        super().__init__()
        self.forker = forker
        self.plane, self.folder, self.kube = plane, folder, Kube(plane)
        if clear:
            self.kube.clear()
        self.hetzner = self.enter_context(Hetzner(**project))
        self.servers, self._numbers, self._robots = {}, itertools.count(), itertools.count(1)
        self.environment = {
            "HCLOUD_TOKEN": self.hetzner.readonly_token,
            "HCLOUD_ENDPOINT": self.hetzner.endpoint,
            "KUBECONFIG": plane.kubeconfig(plane.tokens["labelprop"]),
            "no_proxy": "127.0.0.1",  # This saves `requests` from searching the environment before each request.
        }
        self.forget_requests()

    def add(self, name, server_labels=None, facts=None, provider_id=None, **node):
        """A server and its Node."""
        server = self.servers[name] = self.hetzner.add_server(name, server_labels, **facts or {})
        self.kube.add_node(name, f"hcloud://{server.id}" if provider_id is None else provider_id, **node)
        return server

    def add_robot(self, name, **node):
        """A dedicated server's Node. Returns its public address, which is what a load balancer targets."""
        number = next(self._robots)
        addresses = {"ExternalIP": f"203.0.113.{number}", "InternalIP": f"10.1.0.{number}"}
        self.kube.add_node(name, f"hrobot://{number}", addresses=addresses, **node)
        return addresses["ExternalIP"]

    def fleet(self, size, server_labels=None, **node):
        return [self.add(f"node-{next(self._numbers):04}", server_labels, **node) for _ in range(size)]

    def file(self, name, text):
        path = self.folder / name
        path.write_text(text)
        return str(path)

    def configure(self, text, name="config.yaml"):
        self.environment["LABELPROP_CONFIG"] = self.file(name, text)

    def install(self, config_text, namespace="kube-system", name="labelprop"):
        """What a command finds an installation by: its labelled binding and, unless None, its config."""
        metadata = {"name": name, "labels": {"app.kubernetes.io/name": "labelprop"}}
        binding = {
            "roleRef": {"kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
        }
        self.kube.add_namespace(namespace)
        self.create(f"{RBAC}/clusterrolebindings", {"metadata": metadata, **binding})
        if config_text is not None:
            config = {"metadata": metadata, "data": {"labelprop.yaml": config_text}}
            self.create(f"/api/v1/namespaces/{namespace}/configmaps", config)

    def create(self, collection, body):
        """Creates or replaces an object, until the test ends."""
        path = f"{collection}/{body['metadata']['name']}"
        self.kube.send("DELETE", path)
        self.callback(self.kube.send, "DELETE", path)
        return self.kube.call("POST", collection, body)

    def run(self, *args, stdin=None, **environment):
        result = labelprop(*args, stdin=stdin, **self.environment | environment)
        assert all(token not in result.out + result.err for token in self._secrets())
        return result

    def sync(self, *args, code=0, **environment):
        result = self.run("sync", "-o", "json", *args, **environment)
        assert result.code == code, f"exit code {result.code}: {result.err}"
        return result

    def process(self, *args, **environment):
        """A command as a real process, for signals and for what runs on the main thread."""
        settings = self.environment | environment
        process = self.enter_context(
            start_labelprop(args, settings, forker=self.forker, stdout=PIPE, stderr=PIPE, text=True)
        )
        self.callback(process.kill)
        return process

    def controller(self, *args, constants=None, **environment):
        settings = self.environment | environment
        replica = self.enter_context(
            Replica(self.folder, settings, "run", *args, constants=constants, forker=self.forker)
        )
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
