"""Manifests applied to the real API server, with their service account's own token."""

import re
from pathlib import Path

import pytest

from tests.testbed.chart import by_kind, pod_of
from tests.testbed.kube import NODES, Kube
from tests.testbed.waiting import until

READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


class Installed:
    def __init__(self, bed, text):
        self.bed, self.objects = bed, by_kind(text)
        self.pod = pod_of(self.objects)
        self.namespace = self.objects["ConfigMap"]["metadata"]["namespace"]
        self.path = f"/api/v1/namespaces/{self.namespace}"
        bed.kube.send("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        levels = {f"pod-security.kubernetes.io/{kind}": "restricted" for kind in ("enforce", "warn")}
        bed.kube.call("PATCH", self.path, {"metadata": {"labels": levels}})
        bed.callback(bed.kube.kubectl, "delete", "--wait=false", "-f", "-", stdin=text)
        bed.kube.kubectl("create", "--validate=strict", "--warnings-as-errors", "-f", "-", stdin=text)
        account = f"{self.path}/serviceaccounts/{self.pod['spec']['serviceAccountName']}"
        self.account = Kube(bed.plane, bed.kube.call("POST", f"{account}/token", {})["status"]["token"])
        until(lambda: self.account.send("GET", NODES).ok)

    def secret(self, **data):
        self.bed.create(f"{self.path}/secrets", {"metadata": {"name": "hcloud"}, "stringData": data})

    def add_pod(self, name, status):
        """With the status that a kubelet would give it."""
        body = {
            "metadata": {"name": name, "labels": self.pod["metadata"]["labels"]},
            "spec": self.pod["spec"],
        }
        self.bed.callback(self.bed.plane.erase, f"pods/{self.namespace}")
        self.bed.kube.call("POST", f"{self.path}/pods", body)
        self.bed.kube.call("PATCH", f"{self.path}/pods/{name}/status", {"status": status})

    def add_run(self, name, failure=None):
        """A Job of the CronJob that has finished."""
        jobs = f"/apis/batch/v1/namespaces/{self.namespace}/jobs"
        owner = {"apiVersion": "batch/v1", "kind": "CronJob", "name": "labelprop", "uid": "1"}
        # Kubernetes checks less of the status of a Job that it does not manage.
        spec = {"template": self.pod, "managedBy": "example.com/tests"}
        self.bed.callback(self.bed.plane.erase, f"jobs/{self.namespace}")
        job = self.bed.kube.call(
            "POST", jobs, {"metadata": {"name": name, "ownerReferences": [owner]}, "spec": spec}
        )
        now = job["metadata"]["creationTimestamp"]
        kinds = ("FailureTarget", "Failed") if failure else ("SuccessCriteriaMet", "Complete")
        conditions = [{"type": kind, "status": "True", "reason": failure} for kind in kinds]
        status = {"startTime": now, "completionTime": None if failure else now, "conditions": conditions}
        self.bed.kube.call("PATCH", f"{jobs}/{name}/status", {"status": status})

    def running(self):
        """As a healthy cluster would leave it."""
        self.secret(token=self.bed.hetzner.readonly_token)
        if "CronJob" in self.objects:
            self.add_run("labelprop-1")
        else:
            for number in range(self.objects["Deployment"]["spec"]["replicas"]):
                self.add_pod(f"labelprop-{number}", READY)
        return self

    def container(self):
        """Its arguments and environment, with its volumes laid out in a folder."""
        [container] = self.pod["spec"]["containers"]
        volumes = {volume["name"]: volume for volume in self.pod["spec"]["volumes"]}
        secrets = {"hcloud": {"token": self.bed.hetzner.readonly_token}}
        for mount in container["volumeMounts"]:
            if secret := volumes[mount["name"]].get("secret"):
                files = {item["path"]: secrets[secret["secretName"]][item["key"]] for item in secret["items"]}
            else:
                name = volumes[mount["name"]]["configMap"]["name"]
                files = self.bed.kube.call("GET", f"{self.path}/configmaps/{name}")["data"]
            (folder := Path(f"{self.bed.folder}{mount['mountPath']}")).mkdir(parents=True)
            for name, content in files.items():
                (folder / name).write_text(content)
        fields = {"metadata.namespace": self.namespace}
        settings = {
            entry["name"]: re.sub("^/", f"{self.bed.folder}/", entry["value"])
            if "value" in entry
            else fields[entry["valueFrom"]["fieldRef"]["fieldPath"]]
            for entry in container["env"]
        }
        return container["args"], settings | {"HCLOUD_TOKEN": None, "KUBECONFIG": self.account.kubeconfig}


@pytest.fixture
def install(bed):
    return lambda text: Installed(bed, text)
