"""What earlier releases left in a cluster means the same today."""

import json
import re
import time
from datetime import datetime
from pathlib import Path

import pytest
import yaml

from labelprop.balancers.record import Record, format_record, parse_record
from labelprop.model.memory import Closure, Latch, Memory, format_memory, parse_memory, short_id
from tests.testbed.kube import EXCLUDE, SERVICES, leases
from tests.testbed.waiting import until
from tests.testbed.workloads import Workloads

FIXTURES = Path(__file__).parent / "fixtures"
SECOND = yaml.safe_load((FIXTURES / "0.2.0" / "nodes.yaml").read_text())
THIRD = yaml.safe_load((FIXTURES / "0.3.0" / "nodes.yaml").read_text())
THIRD["config"] = yaml.safe_load((FIXTURES / "0.3.0" / "config.yaml").read_text())
FOURTH = FIXTURES / "0.4.0"
HELD = ["held-1", "held-2"]
FOURTH_HOLDS = dict.fromkeys(HELD, "Braked") | {"stops-pod": "HarmsWorkload"}
"""Two removals are below the brake's limit, so only the stored hold can keep them back."""


def stored(name):
    return yaml.safe_load((FOURTH / name).read_text())


def restore(bed, data, seconds_later=0):
    """The API server gives each Node a new UID, so the memory's names for them are replaced."""
    memory = re.sub(r"\b\d{10}\b", lambda at: str(int(at[0]) + seconds_later), data["memory"] or "")
    for name, node in data["nodes"].items():
        bed.add(name, node["server"], **{part: node[part] for part in ("labels", "taints", "annotations")})
        memory = memory.replace(short_id(node["uid"]), short_id(bed.kube.node(name)["metadata"]["uid"]))
    if memory:
        bed.kube.set_memory(memory)


def restore_fourth(bed, name):
    """An hour after the brake tripped, with the load balancer and the DaemonSet that the cluster had."""
    data = stored(name)
    restore(bed, data, seconds_later=int(time.time()) - 3600 - json.loads(data["memory"])["latch"]["since"])
    bed.kube.call("PATCH", f"{leases('kube-system')}/labelprop-state", {"spec": data["leaseSpec"]})
    Workloads(bed).daemon_set("agent", ["stops-pod"], selector={"agent": "on"})
    bed.kube.add_service("ingress", annotations=data["service"])
    hccm = bed.hccm()
    until(lambda: hccm.targets("ingress"))


def configure(bed, data, limit=100, **changes):
    """With a limit of 100, only the stored hold can keep a change back."""
    policy = data["config"]["policy"] | {"maxDisrupted": limit}
    bed.configure(yaml.safe_dump(data["config"] | {"policy": policy} | changes))


def held(bed):
    return {change["node"]: change["held"] for change in bed.sync(code=1).json["changes"]}


@pytest.fixture
def second(bed):
    restore(bed, SECOND)
    return bed


@pytest.fixture
def third(bed):
    """Upgraded a minute after the brake tripped, so its counts still stand."""
    tripped = json.loads(THIRD["memory"])["latch"]["since"]
    restore(bed, THIRD, seconds_later=int(time.time()) - 60 - tripped)
    agents = [name for name, node in THIRD["nodes"].items() if "agent" in node["labels"]]
    Workloads(bed).daemon_set("agent", agents, selector={"agent": "on"})
    return bed


def test_a_hold_of_the_second_release_stands_until_it_is_approved(second):
    configure(second, SECOND)
    changes = second.sync(code=1).json["changes"]
    assert [(c["node"], c["key"], c["held"]) for c in changes] == [(name, "team", "Braked") for name in HELD]
    assert second.writes("nodes") == []

    second.sync("--approve", "team-")
    assert [name for name in HELD if "team" in second.kube.labels(name)] == []
    second.sync()
    assert "latch" not in second.kube.memory()


def test_every_key_that_the_second_release_recorded_is_still_ours_to_remove(second):
    configure(second, SECOND, groups={}, copy={}, facts={})
    second.sync("--force")
    assert second.run("undrain", "drained", "--no-wait").code == 0
    assert second.kube.all_labels() == {name: {} for name in SECOND["nodes"]} | {"drained": {"team": "web"}}
    assert second.kube.taints("grouped") == []
    assert second.kube.annotations("grouped").keys() == {"labelprop/changes"}


def test_each_kind_of_hold_of_the_third_release_stands_until_it_is_approved(third):
    configure(third, THIRD)
    evicting = ["evicts-1", "evicts-2"]
    assert held(third) == dict.fromkeys([*evicting, *HELD, "stops-pod"], "Braked")
    assert third.writes("nodes") == []

    third.sync("--approve", "team-", code=1)
    assert held(third) == dict.fromkeys([*evicting, "stops-pod"], "Braked")
    third.sync("--approve", "agent=off", code=1)
    assert held(third) == dict.fromkeys(evicting, "Braked")
    third.sync("--approve", "retired=true:NoExecute")
    assert third.kube.taints("evicts-1") == ["retired=true:NoExecute"]
    third.sync()
    assert "latch" not in third.kube.memory()


def test_what_the_third_release_counted_still_counts(third):
    """It had counted one removal and one exclusion, so a limit of one leaves room for no more."""
    configure(third, THIRD, limit=1)
    third.sync("--approve", "team-", "--approve", "agent=off", "--approve", "retired=true:NoExecute")
    third.servers["storage-2"].labels = {}
    third.servers["web-1"].labels = third.servers["web-1"].labels | {"lp/exclude-lb": "true"}
    assert held(third) == {"storage-2": "Braked", "web-1": "Braked"}


def test_every_key_that_the_third_release_recorded_is_still_ours_to_remove(third):
    configure(third, THIRD, groups={})
    for server in third.servers.values():
        server.labels = {}
    third.sync("--force")
    assert third.run("undrain", "drained", "--no-wait").code == 0
    left = {name: labels for name, labels in third.kube.all_labels().items() if labels}
    assert left == {"arm": {"kubernetes.io/arch": "arm64"}}
    assert third.kube.taints("arm") == []


def test_the_memory_of_the_third_release_opens_without_the_fields_that_are_no_longer_used():
    ids = {name: short_id(node["uid"]) for name, node in THIRD["nodes"].items()}
    keys = {
        **dict.fromkeys(HELD, "team"),
        **dict.fromkeys(["evicts-1", "evicts-2"], "!retired:NoExecute"),
        "stops-pod": "+agent",
    }
    tripped = 1798542793
    assert parse_memory(THIRD["memory"]) == Memory(
        removals={ids["stripped"]: tripped},
        closures={ids["excluded"]: Closure(tripped, EXCLUDE)},
        latch=Latch(tripped, {ids[name]: frozenset([key]) for name, key in keys.items()}),
        unsettled={ids["excluded"]: tripped + 25},
        config="1329253b114d",
    )


def test_a_prompt_of_the_third_release_opens_and_is_spelled_the_same():
    annotation = THIRD["service"]["labelprop/targets"]
    sent = datetime.fromisoformat("2026-12-29T11:13:13.875Z").timestamp()
    targets = frozenset(str(THIRD["serverIDs"][name]) for name in ("storage-2", "web-1", "web-2", "drained"))
    record = parse_record(annotation, now=sent + 60)
    assert record == Record("a02ea578bfe4a620", 1, sent, targets)
    assert format_record(record) == annotation


def test_the_memory_of_the_fourth_release_opens_and_is_written_back_as_version_2():
    text = (FOURTH / "memory.json").read_text()
    stripped, excluded, held, evicts = map(short_id, ("stripped", "excluded", "held", "evicts"))
    at = 1800000000
    memory = parse_memory(text)
    assert memory == Memory(
        removals={stripped: at},
        closures={excluded: Closure(at, EXCLUDE)},
        latch=Latch(at, {held: {"team", "+agent"}, evicts: {"!retired:NoExecute"}}),
        moved={excluded: at},
        unsettled={excluded: at + 25},
        next_list=at + 60,
        config="1329253b114d",
    )
    assert json.loads(format_memory(memory)) == json.loads(text) | {"version": 2}


def test_the_holds_of_the_fourth_release_can_be_approved_and_its_keys_are_still_ours_to_remove(bed):
    restore_fourth(bed, "nodes.yaml")
    bed.configure((FOURTH / "config.yaml").read_text())
    assert held(bed) == FOURTH_HOLDS
    bed.sync("--approve", "team-", "--approve", "agent=off")
    assert bed.kube.labels("held-1") == {}

    bed.configure("{}")
    bed.kube.call("DELETE", f"{SERVICES}/ingress")
    for server in bed.servers.values():
        server.labels = {}
    bed.sync("--force")
    assert bed.run("undrain", "drained", "--no-wait").code == 0
    assert bed.kube.all_labels() == {name: {} for name in bed.servers}
    assert bed.kube.taints("storage-1") == []
    assert bed.kube.annotations("storage-1").keys() == {"labelprop/changes"}


def test_a_prompt_of_the_fourth_release_opens_and_is_spelled_the_same():
    annotation = stored("nodes.yaml")["service"]["labelprop/targets"]
    sent = datetime.fromisoformat("2026-12-31T05:49:18.747Z").timestamp()
    record = parse_record(annotation, now=sent + 60)
    assert record == Record("beaf235f32dc1785", 1, sent, frozenset(["1001", "1002", "1003", "1004"]))
    assert format_record(record) == annotation
