"""How often HCCM is prompted, and what is said of it. Each command is a new process, as a CronJob's runs are."""

import json
import re
from datetime import datetime, timedelta

import pytest

from tests.testbed.kube import TARGETS


@pytest.fixture
def hccm(bed):
    for name in "abc":
        bed.add(name, {"lp.pool": "web", "group": name})
    bed.sync()
    return bed.hccm(web="pool=web", other="")


@pytest.fixture
def no_wait(monkeypatch):
    monkeypatch.setattr("labelprop.reconcile.one_pass.CONFIRM_FOR", 0, raising=False)
    monkeypatch.setattr("labelprop.reconcile.one_pass._FIRST_PAUSE", 0)


def let_pass(bed, seconds):
    """Moves every stored time back."""
    memory = json.dumps(bed.kube.memory())
    bed.kube.set_memory(re.sub(r"\b\d{10}\b", lambda at: str(int(at[0]) - seconds), memory))
    if record := bed.kube.prompt("web"):
        record["time"] = (datetime.fromisoformat(record["time"]) - timedelta(seconds=seconds)).isoformat()
        bed.kube.annotate_service("web", {TARGETS: json.dumps(record)})


def attempts(result):
    return [change["attempt"] for change in result.json["changes"] if change.get("service") == "default/web"]


@pytest.mark.parametrize("reverts_to", ["nothing", "our first prompt"])
def test_prompts_are_bounded_although_the_annotation_is_reverted(bed, hccm, no_wait, reverts_to):
    hccm.refused = {bed.servers["c"].id}
    hccm.balancers["web"].targets -= hccm.refused
    pinned = None
    for attempt in range(1, 6):
        assert attempts(bed.sync()) == [attempt]
        if attempt <= 2:
            bed.kube.annotate_service("web", {TARGETS: pinned} if pinned or reverts_to == "nothing" else {})
            assert attempts(bed.sync()) == []
        let_pass(bed, 200)
        if reverts_to != "nothing":
            pinned = pinned or json.dumps(bed.kube.prompt("web"))
        bed.kube.annotate_service("web", {TARGETS: pinned})
    stuck = bed.sync()
    assert (attempts(stuck), stuck.reasons) == ([], ["TargetsStuck"])


def test_the_count_starts_again_with_other_nodes_or_after_a_day(bed, hccm, no_wait):
    hccm.deaf = True
    hccm.balancers["web"].targets.discard(bed.servers["c"].id)
    assert attempts(bed.sync()) == [1]
    let_pass(bed, 23 * 3600)
    assert attempts(bed.sync()) == [2]
    let_pass(bed, 24 * 3600)
    assert attempts(bed.sync()) == [1]
    let_pass(bed, 200)
    bed.servers["b"].labels["lp.pool"] = "db"
    assert attempts(bed.sync()) == [1]


@pytest.mark.parametrize("others", ["come to rest", "never rest"])
def test_no_new_attempt_is_made_while_other_load_balancers_change(bed, hccm, no_wait, others):
    hccm.deaf = True
    hccm.balancers["web"].targets.discard(bed.servers["c"].id)
    assert attempts(bed.sync()) == [1]
    for name in "bc":
        let_pass(bed, 20)
        hccm.balancers["other"].targets.discard(bed.servers[name].id)
        assert attempts(bed.sync()) == []
    if others == "never rest":
        hccm.balancers["other"].targets.add(bed.servers["b"].id)
    let_pass(bed, 300 if others == "never rest" else 12)
    assert attempts(bed.sync()) == [2]


@pytest.mark.parametrize("command", ["sync", "push", "label"])
@pytest.mark.parametrize("lands", [True, False])
def test_a_command_waits_for_its_prompt_and_says_updated_only_if_it_landed(
    bed, hccm, request, command, lands
):
    groups = "groups: {g: {selector: group=c, labels: {pool: db}}}"
    words = {"sync": [], "push": ["-f", bed.file("groups.yaml", groups)], "label": ["c", "pool=db"]}[command]
    if command == "sync":
        bed.servers["c"].labels["lp.pool"] = "db"
    hccm.port_seconds, hccm.deaf = 0.7, not lands
    if not lands:
        request.getfixturevalue("no_wait")
    result = bed.run(command, *words, HCLOUD_TOKEN=bed.hetzner.token)
    assert (result.code, hccm.targets("web")) == (0, ["a", "b"] if lands else ["a", "b", "c"]), result.err
    assert ("HCCM has not updated" in result.err) != lands
    assert result.out.endswith(" 1 Service updated.\n" if lands else " 1 Service waiting for HCCM.\n"), (
        result.out
    )
