"""The cluster and the Hetzner project that each page's commands start from."""

import shlex
import subprocess
import sys
from pathlib import Path

from tests.docs.pages import ROOT, commands, save_files
from tests.testbed.chart import CHART, CONFIG
from tests.testbed.kube import GATE
from tests.testbed.replica import LABELPROP, process_environment
from tests.testbed.tools import tool
from tests.testbed.waiting import until
from tests.testbed.workloads import Workloads

KOPS = "node-label.kops.k8s.io."
# No pod runs here, so after a command that changes the cluster, `sync` makes the controller's pass.
THEN_A_PASS = """\
{program} "$@" || exit
case " $* " in
*" upgrade "* | *" patch "* | *"cordon "*) labelprop sync >/dev/null 2>&1 || true ;;
esac"""


def set_up(bed, page):
    """Arranges the page's scene. Returns a folder with the page's files, and the variables for a shell."""
    SCENES.get(page.stem, two_pools)(bed)
    (folder := bed.folder / "work").mkdir()
    save_files(page, folder)
    (programs := bed.folder / "bin").mkdir()
    program = f"PYTHONPATH={shlex.quote(str(ROOT))} exec {shlex.join(bed.forker or LABELPROP)}"
    write_script(programs / "labelprop", f'{program} "$@"')
    Path(bed.environment["KUBECONFIG"]).chmod(0o600)  # Or Helm warns about it.
    if upgrades_chart(page):
        install(bed)
    for name in ("kubectl", "helm"):
        script = THEN_A_PASS if upgrades_chart(page) else 'exec {program} "$@"'
        write_script(programs / name, script.format(program=shlex.quote(tool(name))))
    path = f"{programs}:{Path(sys.executable).parent}"
    return folder, bed.environment | {"HCLOUD_TOKEN": bed.hetzner.token, "CHART": str(CHART), "PATH": path}


def upgrades_chart(page):
    return any("helm upgrade" in command.line for command in commands(page))


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def install(bed):
    command = [tool("helm"), "install", "labelprop", CHART, "-n", "kube-system"]
    subprocess.run(command, env=process_environment(bed.environment), check=True, capture_output=True)


def uninstall(bed):
    """The next test has the same control plane."""
    manifest = str(CONFIG / "manifests" / "controller.yaml")
    bed.kube.kubectl("delete", "--ignore-not-found", "--wait=false", "-f", manifest)
    bed.kube.call("DELETE", "/api/v1/namespaces/kube-system/secrets", labelSelector="owner=helm")


def add_ingress(bed):
    bed.kube.add_service("ingress", None, {"load-balancer.hetzner.cloud/name": "ingress"})
    hccm = bed.hccm()
    until(lambda: hccm.targets("ingress"), timeout=300)


def two_pools(bed):
    for name in ("web-1", "web-2", "db-1", "db-2"):
        bed.add(name, {"pool": name[:-2]})
    add_ingress(bed)


def labelled_by_hand(bed):
    def add(name, labels, taints=()):
        bed.add(name, {"pool": name[:-2]}, labels={"kubernetes.io/hostname": name, **labels}, taints=taints)

    add("web-1", {"team": "payments"})
    add("web-2", {"team": "payments", "canary": "true"})
    add("db-1", {"example.com/disk": "nvme"}, ["dedicated=db:NoSchedule"])


def kops(bed):
    role = {"node-role.kubernetes.io/node": ""}
    for name in ("db-1", "db-2"):
        own = {"kops.k8s.io/cluster": "prod.example.com", "kops.k8s.io/instance-group": "db"}
        labels = {**role, "team": "search"}
        bed.add(name, own | {KOPS + key: value for key, value in labels.items()}, labels=labels)
    bed.add("web-1", {"kops.k8s.io/cluster": "prod.example.com", "kops.k8s.io/instance-group": "web"})
    bed.sync()
    add_ingress(bed)


def hetzner_k3s(bed):
    bed.add("shop-master1", {"cluster": "shop", "role": "master"})
    bed.add("shop-pool-db-worker1", {"cluster": "shop", "role": "worker"})
    bed.add("shop-ci-5f3a9c", {"hcloud/node-group": "shop-ci"})


def terraform(bed):
    """As the guide's `terraform apply` leaves it."""
    bed.add("db-1", {"pool": "db", "lp.example.com/disk": "nvme", "lp-noschedule.dedicated": "db"})
    bed.sync()


def autoscaler(bed):
    gate = "startup-taint.cluster-autoscaler.kubernetes.io/labelprop:NoSchedule"
    bed.add("ci-5f3a9c", {"hcloud/node-group": "ci"}, taints=[gate])


def dedicated_servers(bed):
    bed.add("web-1")
    bed.add_robot("metal-1")
    add_ingress(bed)


def startup_gate(bed):
    bed.add("db-2", {"lp-noschedule.dedicated": "db"}, provider_id="", taints=[GATE])


def two_targets(bed):
    for name in ("web-1", "web-2"):
        bed.add(name)
    add_ingress(bed)


def wiped(bed):
    """Someone has changed a label of db-1. Then a script has wiped six other servers."""
    for number in range(1, 9):
        bed.add(f"web-{number}", {"lp.team": "payments"})
    bed.add("db-1", {"lp.team": "search"})
    bed.sync()
    as_admin = bed.plane.kubeconfig(bed.plane.tokens["admin"])
    edit = bed.run("label", "db-1", "team=data", HCLOUD_TOKEN=bed.hetzner.token, KUBECONFIG=as_admin)
    assert edit.code == 0, edit.err
    trip_the_brake(bed)


def trip_the_brake(bed):
    for number in range(1, 7):
        bed.servers[f"web-{number}"].labels = {"backup": "nightly"}
    bed.sync(code=1)


def selected_by_a_daemon_set(bed):
    for name in ("pci-1", "pci-2", "web-1"):
        bed.add(name)
    bed.sync(
        "--config", bed.file("before.yaml", 'groups: {pci: {names: ["pci-*"], labels: {team: payments}}}')
    )
    Workloads(bed, "pci").daemon_set("agent", ["pci-1", "pci-2"], selector={"team": "payments"})


SCENES = {
    "adopt": labelled_by_hand,
    "kops": kops,
    "hetzner-k3s": hetzner_k3s,
    "terraform": terraform,
    "autoscaler": autoscaler,
    "matching": dedicated_servers,
    "startup-gate": startup_gate,
    "maintenance": two_targets,
    "troubleshooting": wiped,
    "rename": selected_by_a_daemon_set,
}
ALTERNATIVES = {"labelprop sync --approve team-": trip_the_brake}
"""Commands that a page offers in place of earlier ones, each with what sets the scene for it again."""
