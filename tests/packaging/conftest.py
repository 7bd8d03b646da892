"""Manifests applied to the real API server, with their service account's own token."""

import re
from pathlib import Path

import pytest

from tests.testbed.chart import by_kind, pod_of
from tests.testbed.kube import NODES, Kube
from tests.testbed.waiting import until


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
