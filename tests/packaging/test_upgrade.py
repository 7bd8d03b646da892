"""An installation of release 0.4.0, with what it stored, is upgraded by the commands on the changelog's page."""

import re
import shlex
import shutil
import subprocess
import textwrap

import pytest
import yaml

from labelprop import __version__
from tests.docs.pages import ROOT
from tests.packaging.conftest import Installed
from tests.test_releases import FIXTURES, FOURTH, FOURTH_HOLDS, restore, restore_fourth, stored
from tests.testbed.chart import CHART, by_kind, helm, pod_of
from tests.testbed.kube import NODES, SERVICES, Kube
from tests.testbed.replica import LABELPROP, process_environment
from tests.testbed.tools import tool
from tests.testbed.waiting import until


def steps(heading):
    """The shell blocks under one of the changelog's headings."""
    section = (ROOT / "CHANGELOG.md").read_text().partition(f"\n### {heading}\n")[2].partition("\n#")[0]
    return [textwrap.dedent(block) for block in re.findall(r"(?s)```sh\n(.*?) *```", section)]


def shell(bed):
    """A function that types a step as the cluster's administrator."""
    variables = {
        "HCLOUD_TOKEN": bed.hetzner.token,
        "KUBECONFIG": str(bed.kube.kubeconfig),
        "CHART": str(CHART),
        "VERSION": None,  # As in a clone.
        "PYTHONPATH": str(ROOT),
    }
    environment = process_environment(bed.environment | variables)
    programs = {"labelprop": bed.forker or LABELPROP, "helm": [str(tool("helm"))]}
    functions = "".join(f'{name}() {{ {shlex.join(words)} "$@"; }}\n' for name, words in programs.items())

    def type_in(step, code=0):
        command = ["bash", "-ec", functions + step]
        done = subprocess.run(
            command, cwd=bed.folder, env=environment, input="", capture_output=True, text=True
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    return type_in


def run_helm(bed, command, *args):
    arguments = [*command.split(), "labelprop", *args, "-n", "kube-system"]
    done = helm(*arguments, kubeconfig=bed.kube.kubeconfig)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Release(Installed):
    """What Helm has installed already."""

    def __init__(self, bed):
        self.bed, self.pod = bed, pod_of(by_kind(run_helm(bed, "get manifest")))
        self.namespace, self.path = "kube-system", "/api/v1/namespaces/kube-system"
        account = f"{self.path}/serviceaccounts/{self.pod['spec']['serviceAccountName']}"
        self.account = Kube(bed.plane, bed.kube.call("POST", f"{account}/token", {})["status"]["token"])
        until(lambda: self.account.send("GET", NODES).ok)


def install_the_fourth_release(bed, *values):
    """From a clone, as its install page said."""
    image = ["--set", "image.repository=example.com/labelprop", "--set-string", "image.tag=0.4.0"]
    run_helm(bed, "install", FOURTH / "chart", *image, *values)
    bed.callback(run_helm, bed, "uninstall")


def held(result):
    return {change["node"]: change["held"] for change in result.json["changes"]}


@pytest.mark.parametrize(
    ("mode", "values", "data"),
    [
        ("controller", ["--set-file", f"config={FOURTH / 'config.yaml'}"], "nodes.yaml"),
        ("cronjob", [], "nodes-without-config.yaml"),
    ],
    ids=["a controller with a config", "a CronJob without"],
)
def test_an_upgrade_changes_no_node_and_keeps_a_stored_hold(bed, mode, values, data):
    install_the_fourth_release(bed, "--set", f"mode={mode}", *values)
    restore_fourth(bed, data)
    nodes, services, latch = bed.kube.items(NODES), bed.kube.items(SERVICES), bed.kube.memory()["latch"]
    servers = server_labels(bed)

    type_in = shell(bed)
    check, upgrade = steps("Upgrade")
    assert "Braked" in type_in(check, code=1)
    type_in(upgrade)

    release = Release(bed)
    assert release.pod["spec"]["containers"][0]["image"] == f"example.com/labelprop:{__version__}"
    args, settings = release.container()
    if mode == "controller":
        assert args[0] == "run"
        replica = bed.controller(*args[1:], **settings).started()
        until(lambda: bed.kube.events("Braked"))
        assert replica.terminate() == 0
    else:
        result = bed.run(*args, "-o", "json", **settings)
        assert (result.code, held(result)) == (1, FOURTH_HOLDS), result.err
        assert set(result.reasons) == {"Braked", "HarmsWorkload"}

    assert bed.kube.items(NODES) == nodes
    assert bed.kube.items(SERVICES) == services
    assert server_labels(bed) == servers
    assert bed.kube.memory()["latch"]["since"] == latch["since"]
    assert held(bed.run("plan", "-o", "json", KUBECONFIG=bed.kube.kubeconfig)) == FOURTH_HOLDS


def test_the_chart_of_the_third_release_is_upgraded_with_its_config(bed):
    config = FIXTURES / "0.3.0" / "config.yaml"
    run_helm(bed, "install", FIXTURES / "0.3.0" / "chart", "--set-file", f"config={config}")
    bed.callback(run_helm, bed, "uninstall")
    _, upgrade = steps("Upgrade")
    shell(bed)(upgrade)
    installed = by_kind(run_helm(bed, "get manifest"))["ConfigMap"]["data"]["labelprop.yaml"]
    assert installed.strip() == config.read_text().strip()


def server_labels(bed):
    return {name: dict(server.labels) for name, server in bed.servers.items()}


@pytest.fixture
def pool(bed):
    """The manifest of a pool that 0.4.0 pushed. On db-2, someone then changed `team` and added a taint."""
    restore(bed, stored("pool.yaml"))
    return shutil.copy(FOURTH / "kops-encoded.yaml", bed.folder / "cluster.yaml")


def delete_the_tier_and_push(bed, manifest):
    cluster, group = yaml.safe_load_all(manifest.read_text())
    del group["spec"]["nodeLabels"]["tier"]
    manifest.write_text(yaml.safe_dump_all([cluster, group]))
    result = bed.run("push", "-f", manifest, "--prune", HCLOUD_TOKEN=bed.hetzner.token)
    assert result.code == 0, result.err


def test_after_the_steps_for_pools_a_push_removes_a_deleted_key_and_keeps_hand_edits(bed, pool):
    before = (server_labels(bed), bed.kube.all_labels(), bed.kube.taints("db-2"))
    type_in = shell(bed)
    encode, repeat = steps("Before your next push")
    type_in(encode)
    preview = type_in(repeat)
    assert "team=search (was payments)" in preview
    assert "- broken=disk:NoSchedule" in preview
    assert (server_labels(bed), bed.kube.all_labels(), bed.kube.taints("db-2")) == before

    delete_the_tier_and_push(bed, pool)
    assert bed.kube.all_labels() == {"db-1": {"team": "search"}, "db-2": {"team": "payments"}}
    assert bed.kube.taints("db-2") == ["broken=disk:NoSchedule", "dedicated=db:NoSchedule"]


def test_without_the_steps_for_pools_the_deleted_key_stays_and_hand_edits_are_undone(bed, pool):
    delete_the_tier_and_push(bed, pool)
    assert bed.kube.all_labels() == {name: {"team": "search", "tier": "gold"} for name in bed.servers}
    assert bed.kube.taints("db-2") == ["dedicated=db:NoSchedule"]
