"""A preview of a pool with no Node names the workloads that would have no place."""

import pytest

from tests.testbed.bed import labelprop
from tests.testbed.manifests import CLUSTER, GROUP, cluster, instance_group
from tests.testbed.workloads import Workloads, pod_spec

TOLERATES = [{"key": "gpu", "operator": "Exists"}]


def config(labels, more=""):
    return f"groups: {{gpu: {{selector: group=gpu, labels: {labels}, taints: ['gpu:NoSchedule']}}}}\n{more}"


def placeless(result):
    assert result.code == 0, result.err
    return [problem["subject"] for problem in result.json["problems"] if problem["reason"] == "NoPlace"]


@pytest.fixture
def shop(bed):
    bed.add("web", {CLUSTER: "prod", GROUP: "web"})
    workloads = Workloads(bed)
    selector = {"pool": "gpu", "kubernetes.io/arch": "arm64"}
    workloads.owner("CronJob", "train", pod_spec(selector, tolerations=TOLERATES))
    workloads.owner("Deployment", "site", pod_spec())
    workloads.daemon_set("driver", [], selector={"pool": "none"})
    return workloads


def test_a_plan_names_the_workloads_that_fit_no_node_and_no_empty_pool(bed, shop):
    train = ["CronJob/shop/train"]
    for text, expected in [
        (config("{pool: gpu}"), []),
        (config("{pool: gup}"), train),
        (config("{pool: gpu}").replace("gpu:NoSchedule", "gup:NoSchedule"), train),
        (config("{}", "copy: {group: pool}"), []),
        (config("{}", "facts: {serverType: pool}"), []),
        (config("{pool: gup}", "policy: {workloads: ignore}"), []),
        ("groups: {web: {names: [web]}}", []),
    ]:
        bed.configure(text)
        assert placeless(bed.run("plan", "-o", "json")) == expected, text


def test_a_pass_reads_no_pods_for_an_empty_pool(bed, shop):
    bed.configure(config("{pool: gup}"))
    assert placeless(bed.sync()) == []


def test_a_review_shows_it_and_keeps_its_verdict(bed, shop):
    bed.install(config("{pool: gpu}"))
    bed.configure(config("{pool: gup}"))
    result = bed.run("plan", "--check", "-o", "markdown")
    assert (result.code, result.out.splitlines()[0]) == (0, "**labelprop: no Node would change.**")
    assert 'CronJob shop/train fits no Node, and no group that has no Node yet ("gpu")' in result.out


@pytest.mark.parametrize("installed", ["{}", "groups: {spare: {selector: group=spare}}"])
def test_a_preview_of_a_manifest_names_them_too(bed, shop, installed):
    bed.configure(installed)
    worker = {"node-role.kubernetes.io/node": "", "kind": "gpu"}
    shop.owner("Deployment", "render", pod_spec(worker, tolerations=TOLERATES), replicas=0)
    for pool, expected in [("gpu", []), ("gup", ["CronJob/shop/train"])]:
        spec = f"nodeLabels: {{pool: {pool}, kind: gpu}}\nkubelet: {{taints: ['gpu:NoSchedule']}}"
        text = cluster() + instance_group("web") + instance_group("gpu", spec)
        assert placeless(bed.run("plan", "-f", "-", "--check", "-o", "json", stdin=text)) == expected
    assert "Warning `NoPlace`" in bed.run("plan", "-f", "-", "-o", "markdown", stdin=text).out


def test_without_the_pods_it_is_a_notice(save):
    servers = '[{"id": 1, "name": "web", "labels": {}}]'
    node = '{"kind": "Node", "metadata": {"name": "web"}, "spec": {"providerID": "hcloud://1"}}'
    files = ("--servers", save(servers, "servers.json"), "--nodes", save(node, "nodes.json"))
    result = labelprop("plan", *files, "--config", save(config("{pool: gup}")), "-o", "json")
    assert (result.code, sorted(result.reasons)) == (0, ["GroupUnused", "ImpactUnknown"]), result.err
