"""Other programs' kinds on the real API server, read with the chart's own rights."""

import pytest

from labelprop.model.other_kinds import OTHER_KINDS
from tests.testbed.chart import by_kind, render
from tests.testbed.kube import RBAC
from tests.testbed.other_programs import EXAMPLES, install_programs
from tests.testbed.waiting import until


@pytest.mark.parametrize("mode", ["hold", "ignore"])
def test_the_chart_names_each_kind_unless_workloads_are_ignored(mode):
    rules = by_kind(render(config={"policy": {"workloads": mode}}))["ClusterRole"]["rules"]
    rights = {
        (g, r, v)
        for rule in rules
        for g in rule["apiGroups"]
        for r in rule["resources"]
        for v in rule["verbs"]
    }
    assert [right for right in rights if "*" in right] == []
    wanted = {(kind.group, kind.plural, "list") for kind in OTHER_KINDS}
    of_programs = {right for right in rights if right[0] in {kind.group for kind in OTHER_KINDS}}
    assert of_programs == (wanted if mode == "hold" else set())


def test_the_kinds_that_are_served_are_read_and_one_that_cannot_be_is_a_notice(bed, install):
    server = bed.add("a", {"lp.edge": "yes"})
    bed.sync()
    examples = dict(EXAMPLES)
    absent = examples.pop("peering")
    too_new = examples.pop("flavor")._replace(api_version="kueue.x-k8s.io/v9")
    install_programs(bed, [*examples.values(), too_new])
    installed = install(render()).running()
    _, as_pod = installed.container()
    server.labels = {"lp.edge": "no"}
    bed.forget_requests()

    result = bed.sync(code=1, **as_pod)
    listed = {f"{i['kind']}/{i['namespace']}/{i['name']}" for i in result.json["impact"]}
    assert listed == {example.path for example in examples.values()}
    assert "resourceflavors.kueue.x-k8s.io (we do not know its version v9)" in result.err
    assert absent.plural not in [resource for _, resource, _ in bed.requests()]
    assert bed.kube.labels("a") == {"edge": "yes"}

    # As with a role from before these kinds were read.
    groups = {kind.group for kind in OTHER_KINDS}
    rules = [rule for rule in installed.objects["ClusterRole"]["rules"] if rule["apiGroups"][0] not in groups]
    bed.kube.call("PATCH", f"{RBAC}/clusterroles/labelprop", {"rules": rules})
    until(lambda: installed.account.send("GET", "/apis/keda.sh/v1alpha1/scaledjobs").status_code == 403)
    result = bed.sync(**as_pod)
    assert result.reasons == ["ImpactUnknown"]
    assert [e.plural for e in examples.values() if f"{e.plural}.{e.group}" not in result.err] == []
    assert bed.kube.labels("a") == {"edge": "no"}

    doctor = bed.run("doctor")
    assert doctor.code == 0, doctor.out
    for words in (
        "plans also look at autoscalingrunnersets.actions.github.com, bgp",
        "kube-system/labelprop may not list autoscalingrunnersets.actions.github.com, bgp",
        "version v9",
    ):
        assert words in doctor.out
    assert absent.plural not in doctor.out
