"""The README's install, pasted into a shell. Only the container engine and the pods are made up."""

import json
import os
import subprocess

import pytest

from labelprop import __version__
from tests.docs.pages import ROOT, blocks
from tests.docs.scenes import set_up, uninstall, write_script
from tests.packaging.conftest import READY
from tests.testbed.replica import process_environment
from tests.testbed.waiting import until

README = ROOT / "README.md"
REGISTRY = "registry.example.com/you"
IMAGE = f"{REGISTRY}/labelprop:{__version__}"
CORE = "/api/v1/namespaces/kube-system"
APPS = "/apis/apps/v1/namespaces/kube-system"
DEPLOYMENT = f"{APPS}/deployments/labelprop"


@pytest.fixture
def paste(bed):
    """Starts the install in a shell. Its `docker` only writes down how it was called."""
    _, variables = set_up(bed, README)
    write_script(bed.folder / "bin" / "docker", f'echo "$@" >> "{bed.folder}/docker.log"')
    settings = variables | {"PATH": f"{variables['PATH']}:{os.environ['PATH']}", "ENGINE": "docker"}
    [install] = [block["body"] for block in blocks(README, "sh") if "helm" in block["body"]]
    bed.callback(uninstall, bed)
    bed.callback(bed.kube.send, "DELETE", f"{CORE}/secrets/hcloud")

    def start(**changed):
        environment = process_environment(settings | {"REGISTRY": REGISTRY} | changed)
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(["bash", "-c", install], cwd=ROOT, env=environment, **streams)

    return start


def roll_out(bed):
    """What the Deployment's controller and the kubelets would do, which Helm waits for."""
    deployment = bed.kube.call("GET", DEPLOYMENT)
    metadata, spec = deployment["metadata"], deployment["spec"]
    bed.callback(bed.plane.erase, "pods/kube-system")
    for name in ("labelprop-1", "labelprop-2"):
        pod = spec["template"] | {"metadata": spec["template"]["metadata"] | {"name": name}}
        bed.kube.call("POST", f"{CORE}/pods", pod)
        bed.kube.call("PATCH", f"{CORE}/pods/{name}/status", {"status": READY})
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "labelprop", "uid": metadata["uid"]}
    labels = spec["template"]["metadata"]["labels"]
    replica_set = {
        "metadata": {
            "name": "labelprop",
            "labels": labels,
            "ownerReferences": [owner | {"controller": True}],
        },
        "spec": {field: spec[field] for field in ("replicas", "selector", "template")},
    }
    bed.create(f"{APPS}/replicasets", replica_set)
    ready = {"replicas": 2, "readyReplicas": 2, "availableReplicas": 2, "observedGeneration": 1}
    bed.kube.call("PATCH", f"{APPS}/replicasets/labelprop/status", {"status": ready})
    conditions = [
        {"type": "Available", "status": "True"},
        {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
    ]
    status = ready | {"updatedReplicas": 2, "conditions": conditions}
    bed.kube.call("PATCH", f"{DEPLOYMENT}/status", {"status": status})


def test_it_deploys_the_image_that_it_pushed_and_doctor_passes_and_it_can_be_pasted_again(bed, paste):
    with paste() as shell:
        until(lambda: bed.kube.send("GET", DEPLOYMENT).ok or shell.poll() is not None, timeout=120)
        assert shell.returncode is None, shell.stdout.read()
        roll_out(bed)
        output = shell.stdout.read()
    assert shell.returncode == 0, output
    assert "has 2 ready pods" in output
    calls = (bed.folder / "docker.log").read_text().splitlines()
    assert calls[0] == f"build --tag {IMAGE} ."
    assert calls[-1] == f"push {IMAGE}"
    assert f'"image": "{IMAGE}"' in json.dumps(bed.kube.call("GET", DEPLOYMENT)["spec"])

    secret = bed.kube.call("GET", f"{CORE}/secrets/hcloud")
    with paste(HCLOUD_TOKEN=bed.hetzner.readonly_token) as shell:
        output = shell.stdout.read()
    assert shell.returncode == 0, output
    assert bed.kube.call("GET", f"{CORE}/secrets/hcloud") == secret


@pytest.mark.parametrize("unset", ["REGISTRY", "HCLOUD_TOKEN"])
def test_without_a_variable_it_names_it_and_installs_nothing(bed, paste, unset):
    with paste(**{unset: None}) as shell:
        output = shell.stdout.read()
    assert shell.returncode != 0
    assert unset in output
    assert not bed.kube.send("GET", f"{CORE}/secrets/hcloud").ok
    assert not bed.kube.send("GET", DEPLOYMENT).ok
