"""An operator's month, with the real scheduler and controllers: what is held, and what goes through.

The rows of `MONTH` build on each other. A mistake is undone before the next row, and an ordinary change stays.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import pytest
import yaml

from tests.soak.lock import let_the_counts_lapse
from tests.testbed.bed import Bed
from tests.testbed.control_plane import ControlPlane
from tests.testbed.kube import EXCLUDE, GATE, NODES, node_json, taints_of
from tests.testbed.printed import take_the_way_back
from tests.testbed.waiting import until
from tests.testbed.workloads import Workloads, pod_spec, template

SIZES = {"4 Nodes": {"web": 2, "db": 1, "edge": 1}, "30 Nodes": {"web": 6, "db": 12, "edge": 2, "batch": 10}}
COMMON = {"lp.vpn": "on", "lp.env": "prod", "lp.legacy": "yes"}
POOLS = {
    "web": {"lp.pool": "web"},
    "batch": {"lp.pool": "batch"},
    "db": {"lp.pool": "db", "lp-noschedule.dedicated": "db"},
    "edge": {},  # A group gives these their pool.
}
EDGE = {"selector": "role=edge", "labels": {"pool": "edge"}, "taints": ["edge=true:NoSchedule"]}
RACKS = {"selector": "role", "labels": {"rack": "a", "row": "1"}}

ANY_TAINT = {"operator": "Exists"}
ANY_NO_SCHEDULE = {"operator": "Exists", "effect": "NoSchedule"}
DAEMON_SETS = {
    "vpn": pod_spec({"vpn": "on"}, tolerations=[ANY_TAINT]),
    "csi": pod_spec(tolerations=[ANY_NO_SCHEDULE]),
    "backup": pod_spec({"backup": "here"}, tolerations=[ANY_TAINT]),
    "canary": pod_spec({"canary": "on"}, tolerations=[ANY_TAINT]),
    "scanner": pod_spec({"scan": "on"}, tolerations=[ANY_TAINT])
    | {"priorityClassName": "system-node-critical"},
}
DEPLOYMENTS = {
    "shop": (3, pod_spec({"pool": "web"})),
    "pg": (1, pod_spec({"pool": "db"}, tolerations=[{"key": "dedicated", "operator": "Exists"}])),
    "ingress": (1, pod_spec({"pool": "edge"}, tolerations=[{"key": "edge", "operator": "Exists"}])),
    "mailer": (1, pod_spec({"mailer": "here"})),
}

HARM = "HarmsWorkload"
WIPE = "Braked"


class Row(NamedTuple):
    story: str
    steps: tuple[Callable, ...]
    held: str | None
    is_mistake: bool = False
    approved_in: str | None = None
    stops: str | None = None
    """The workload that loses pods."""


def passes(story, *steps, stops=None):
    return Row(story, steps, None, stops=stops)


def needs_approval(story, *steps, held, given_in, stops=None):
    return Row(story, steps, held, approved_in=given_in, stops=stops)


def mistake(story, *steps, held):
    return Row(story, steps, held, is_mistake=True)


def servers(which, edits):
    """`which` is a pattern for names. None removes a server label."""
    return lambda cluster: cluster.edit(cluster.named(which), edits)


def slowly(which, edits):
    """With a pass after each server, until one is held."""

    def step(cluster):
        for name in cluster.named(which):
            cluster.edit([name], edits)
            if cluster.sync().code:
                return

    return step


def wipe(which):
    def step(cluster):
        for name in cluster.named(which):
            cluster.bed.servers[name].labels = {}

    return step


def group(name, body):
    return lambda cluster: cluster.configure(groups=cluster.config["groups"] | {name: body})


def config(**sections):
    return lambda cluster: cluster.configure(**sections)


def command(line):
    return lambda cluster: cluster.run(*line.split())


def join(name, *taints):
    return lambda cluster: cluster.add(name, taints)


def leave(name):
    return lambda cluster: cluster.remove(name)


def redeploy(name, **pod):
    return lambda cluster: cluster.redeploy(name, pod)


def push_web(**labels):
    """`push --prune` of a file that gives the web pool these labels, beside those that it has from the month."""

    def step(cluster):
        kept = {"vpn": "on", "owner": "retail", "tier": "front"}
        groups = {"web": {"names": ["web-*"], "labels": kept | labels}}
        groups["mailer"] = {"names": ["web-1"], "labels": {"mailer": "here"}}
        return cluster.run(
            "push", "--prune", "-f", cluster.bed.file("web.yaml", yaml.safe_dump({"groups": groups}))
        )

    return step


ALL = ".*"
HALF = r".*[02468]"

MONTH = [
    passes("a new label on every server", servers(ALL, {"lp.team": "shop"})),
    passes("its value changes everywhere", servers(ALL, {"lp.team": "retail"})),
    passes("a label that nothing selects is retired everywhere", servers(ALL, {"lp.legacy": None})),
    mistake("a typo reaches a DaemonSet's servers one at a time", slowly(ALL, {"lp.vpn": "no"}), held=HARM),
    mistake("a typo on half of the servers", servers(HALF, {"lp.vpn": "onn"}), held=HARM),
    mistake("a DaemonSet's label is dropped from one server", servers("db-0", {"lp.vpn": None}), held=HARM),
    passes("a rename, in one go", servers(ALL, {"lp.team": None, "lp.owner": "retail"})),
    passes("a rename: the new key is added", servers("web-.*", {"lp.tier": "front"})),
    passes(
        "a rename: the workload moves to it",
        redeploy("shop", nodeSelector={"pool": None, "tier": "front"}),
        stops="shop",
    ),
    passes("a rename: the old key goes", servers("web-.*", {"lp.pool": None})),
    mistake(
        "a rename that forgets the workload",
        servers("web-.*", {"lp.tier": None, "lp.layer": "front"}),
        held=HARM,
    ),
    passes("a Node moves to another pool", servers("web-1", {"lp.tier": "back"})),
    mistake("the pool's last Nodes follow it", servers("web-.*", {"lp.tier": "back"}), held=HARM),
    passes("the Node moves back", servers("web-1", {"lp.tier": "front"})),
    passes("a Node moves into the tainted pool", servers("web-1", {"lp.tier": None, **POOLS["db"]})),
    passes(
        "it leaves that pool, where no database ran",
        servers("web-1", {"lp.tier": "front", **dict.fromkeys(POOLS["db"])}),
    ),
    passes(
        "a singleton's label moves",
        servers("web-0", {"lp.mailer": None}),
        servers("web-1", {"lp.mailer": "here"}),
    ),
    mistake("a singleton's label goes and is put nowhere", servers("web-1", {"lp.mailer": None}), held=HARM),
    mistake(
        "it moves to a Node whose taint it does not tolerate",
        servers("web-1", {"lp.mailer": None}),
        servers("db-0", {"lp.mailer": "here"}),
        held=HARM,
    ),
    passes(
        "a one-Node DaemonSet moves",
        servers("web-0", {"lp.backup": None}),
        servers("db-0", {"lp.backup": "here"}),
        stops="backup",
    ),
    passes("a maintenance taint", command("taint web-0 maintenance=true:NoSchedule")),
    passes("the maintenance ends", command("taint web-0 maintenance:NoSchedule-")),
    mistake(
        "a NoSchedule taint closes a pool one server at a time",
        slowly("web-.*", {"lp-noschedule.oops": "x"}),
        held=HARM,
    ),
    mistake("a NoSchedule taint on every server", servers(ALL, {"lp-noschedule.oops": "x"}), held=HARM),
    passes("a soft taint on every server", servers(ALL, {"lp-prefernoschedule.old": "x"})),
    passes("the soft taint goes", servers(ALL, {"lp-prefernoschedule.old": None})),
    passes("a canary starts", command("label web-0 canary=on")),
    passes("the canary widens", servers("web-1", {"lp.canary": "on"})),
    needs_approval(
        "the canary is reverted on one Node",
        command("label web-1 canary-"),
        held=HARM,
        given_in="flags",
        stops="canary",
    ),
    needs_approval(
        "the canary is reverted on the rest",
        servers(ALL, {"lp.canary": None}),
        held=HARM,
        given_in="config",
        stops="canary",
    ),
    passes("a canary label that no pod requires", servers(HALF, {"lp.kernel": "next"})),
    passes("that canary is reverted", servers(HALF, {"lp.kernel": None})),
    mistake(
        "a NoExecute taint on all of a Deployment's Nodes",
        servers("web-.*", {"lp-noexecute.oops": "x"}),
        held=HARM,
    ),
    mistake(
        "a NoExecute taint that the database's CSI plugin does not tolerate",
        servers("db-0", {"lp-noexecute.dedicated": "db"}),
        held=HARM,
    ),
    mistake(
        "the database pool's taint is dropped", servers("db-.*", {"lp-noschedule.dedicated": None}), held=HARM
    ),
    mistake("a typo in the database pool's label", servers("db-.*", {"lp.pool": "bd"}), held=HARM),
    passes("a Node joins with the gate", join("web-90", GATE)),
    passes("a Node joins without the gate", join("web-91")),
    passes("a Node joins the tainted pool with the gate", join("db-90", GATE)),
    passes("a Node joins the tainted pool without the gate", join("db-91")),
    needs_approval(
        "a Node is emptied with a NoExecute taint",
        command("taint web-91 retired=true:NoExecute"),
        held=HARM,
        given_in="flags",
        stops="csi",
    ),
    needs_approval(
        "a Node is handed back, and its labels are cleared",
        wipe("db-91"),
        held=WIPE,
        given_in="flags",
        stops="vpn",
    ),
    passes("those Nodes leave", *map(leave, ("web-90", "web-91", "db-90", "db-91"))),
    passes("a server asks for the exclusion", servers("web-1", {"lp/exclude-lb": "true"})),
    mistake("every server is wiped", wipe(ALL), held=WIPE),
    mistake("one pool's servers are wiped", wipe("db-.*"), held=WIPE),
    mistake("one server is wiped", wipe("web-1"), held=WIPE),
    mistake(
        "a script keeps only the label that it sets",
        wipe("db-.*"),
        servers("db-.*", {"lp.patched": "yes"}),
        held=HARM,
    ),
    passes("the exclusion is lifted", servers("web-1", {"lp/exclude-lb": None})),
    mistake(
        "a mistyped selector on the ingress pool",
        group("edge", EDGE | {"selector": "role=egde"}),
        held="LastTarget",
    ),
    mistake(
        "the ingress pool's taint is left out of its group", group("edge", EDGE | {"taints": []}), held=HARM
    ),
    passes("a new group", group("racks", RACKS)),
    passes("a group's value changes", group("racks", RACKS | {"labels": {"rack": "b", "row": "1"}})),
    passes("a group drops one of its keys", group("racks", RACKS | {"labels": {"rack": "b"}})),
    passes("a fact is published", config(facts={"serverType": "example.com/type"})),
    passes("the fact is withdrawn", config(facts={})),
    passes("a server label is copied", config(copy={"role": "example.com/role"})),
    passes("the copy rule is deleted", config(copy={})),
    passes("a label is retired with the command", command("label --all env-")),
    passes("two labels are pushed to a pool", push_web(cost="a", trial="b")),
    passes("both are taken back", push_web()),
    passes(
        "a group gains two labels",
        group("racks", RACKS | {"labels": {"rack": "b", "row": "1", "aisle": "2"}}),
    ),
    passes("it drops both", group("racks", RACKS | {"labels": {"rack": "b"}})),
    passes(
        "a taint's rename: its pods tolerate both",
        redeploy("pg", tolerations=[{"key": key, "operator": "Exists"} for key in ("dedicated", "reserved")]),
        stops="pg",
    ),
    passes(
        "a taint's rename: the servers follow",
        servers("db-.*", {"lp-noschedule.dedicated": None, "lp-noschedule.reserved": "db"}),
    ),
    passes("a critical DaemonSet arrives where there is room", servers(ALL, {"lp.scan": "on"})),
]


class Cluster:
    def __init__(self, bed, pools):
        self.bed = bed
        self.kube = bed.kube
        self.last_command = ()
        self.workloads = Workloads(bed, f"month-{sum(pools.values())}")
        self.config = {"policy": {"noExecute": True}, "groups": {"edge": EDGE}}
        bed.environment["HCLOUD_TOKEN"] = bed.hetzner.token
        self.configure()
        for pool, size in pools.items():
            for number in range(size):
                self.add(f"{pool}-{number}")
        self.edit(["web-0"], {"lp.mailer": "here", "lp.backup": "here"})
        bed.sync()
        bed.hccm(ingress="pool=edge")
        for name, spec in DAEMON_SETS.items():
            self.kube.call("POST", f"{self.workloads.apps}/daemonsets", template(name, spec))
        for name, (replicas, spec) in DEPLOYMENTS.items():
            body = template(name, spec, replicas=replicas, strategy={"type": "Recreate"})
            self.kube.call("POST", f"{self.workloads.apps}/deployments", body)

    def add(self, name, taints=()):
        """A newcomer's server is labelled like the first of its pool."""
        pool = name.partition("-")[0]
        labels = COMMON | POOLS[pool] | {"role": pool}
        if first := self.bed.servers.get(f"{pool}-0"):
            labels = {k: v for k, v in first.labels.items() if v != "here"}
        server = self.bed.servers[name] = self.bed.hetzner.add_server(name, labels)
        node = node_json(name, f"hcloud://{server.id}", {"kubernetes.io/hostname": name}, taints)
        node["status"]["allocatable"] = {"pods": "110", "cpu": "4", "memory": "8Gi"}
        self.kube.call("POST", NODES, node)

    def remove(self, name):
        self.bed.hetzner.delete_server(self.bed.servers.pop(name))
        self.kube.delete_node(name)
        self.workloads.delete_pods(fieldSelector=f"spec.nodeName={name}")

    def named(self, pattern):
        return [name for name in self.bed.servers if re.fullmatch(pattern, name)]

    def edit(self, names, edits):
        for name in names:
            server = self.bed.servers[name]
            server.labels = {k: v for k, v in (server.labels | edits).items() if v is not None}

    def configure(self, **sections):
        self.config = self.config | sections
        self.bed.configure(yaml.safe_dump(self.config))

    def redeploy(self, name, pod):
        old = {uid for uid, (app, _) in self.pods().items() if app == name}
        patch = {"spec": {"template": {"spec": pod}}}
        self.kube.call("PATCH", f"{self.workloads.apps}/deployments/{name}", patch)
        until(lambda: old.isdisjoint(self.pods()))

    def run(self, *args):
        self.last_command = args
        return self.bed.run(*args)

    def sync(self):
        return self.run("sync", "-o", "json")

    def nodes(self):
        """Each Node's labels and taints."""
        return {
            n["metadata"]["name"]: (n["metadata"]["labels"], taints_of(n)) for n in self.kube.items(NODES)
        }

    def pods(self):
        """Each placed pod's workload and Node, by its UID."""
        return {
            pod["metadata"]["uid"]: (pod["metadata"]["labels"]["app"], pod["spec"]["nodeName"])
            for pod in self.kube.items(f"{self.workloads.core}/pods")
            if "nodeName" in pod["spec"]
        }

    def settled_pods(self):
        """Once each DaemonSet runs where it should, and each Deployment has all its replicas placed."""
        nodes = self.nodes()

        def runs_on(spec, labels, taints):
            is_evicted = ANY_TAINT not in spec["tolerations"] and any("NoExecute" in t for t in taints)
            return spec["nodeSelector"].items() <= labels.items() and not is_evicted

        def settled():
            pods = self.pods()
            places = defaultdict(list)
            for app, node in pods.values():
                places[app].append(node)
            for name, spec in DAEMON_SETS.items():
                if sorted(places[name]) != sorted(n for n in nodes if runs_on(spec, *nodes[n])):
                    return None
            return all(len(places[name]) == size for name, (size, _) in DEPLOYMENTS.items()) and pods

        return until(settled, timeout=60)

    def play(self, row):
        pods = self.settled_pods()
        (self._play_mistake if row.is_mistake else self._play_ordinary)(row)
        left = self.settled_pods()
        stopped = {app for uid, (app, node) in pods.items() if uid not in left and node in self.bed.servers}
        assert stopped == ({row.stops} if row.stops else set())
        until(lambda: let_the_counts_lapse(self.kube))  # The next change comes on another day.

    def _play_ordinary(self, row):
        before = self.nodes(), self.pods()
        result = [step(self) for step in row.steps][-1] or self.sync()
        said = _said(result)
        assert result.code == (1 if row.held else 0), said
        if row.held:
            assert row.held in result.reasons if result.out.startswith("{") else "would harm" in said, said
            assert self.nodes() == before[0]
            self._approve(said, row.approved_in)
        assert (self.nodes(), self.pods()) != before, "nothing has changed"

    def _approve(self, said, form):
        if form == "flags":
            printed = re.search(r"(?:run `labelprop|(add) `)([^`]*--approve[^`]*)`", said)
            assert printed, said
            result = self.run(*(self.last_command if printed[1] else ()), *shlex.split(printed[2]))
        else:
            printed = re.search(r"`(approve: [^`]*)`", said)
            assert printed, said
            self.configure(policy=self.config["policy"] | yaml.safe_load(printed[1]))
            result = self.sync()
        assert result.code == 0, _said(result)
        assert self.sync().json["changes"] == []

    def _play_mistake(self, row):
        nodes = self.nodes()
        good_config = self.config
        good_labels = {name: dict(server.labels) for name, server in self.bed.servers.items()}
        for step in row.steps:
            step(self)
        result = self.sync()
        assert result.code == 1, _said(result)
        assert row.held in result.reasons, _said(result)
        self._check_what_is_left(nodes)

        if self.config == good_config:
            take_the_way_back(self.bed, _said(result))
            for name, labels in good_labels.items():  # A group's selector reads it, and no Node records it.
                self.edit([name], {"role": labels["role"]})
            self.bed.sync()
        # No hold speaks of the part of a mistake that went through on other Nodes.
        self.configure(**good_config)
        for name, labels in good_labels.items():
            self.bed.servers[name].labels = labels
        self.bed.sync()
        assert self.nodes() == nodes

    def _check_what_is_left(self, before):
        """Whatever part of a mistake went through, each pool is still there, and still keeps others out."""
        now = self.nodes()
        assert any(
            labels.get("tier", labels.get("pool")) in ("web", "front") and not taints
            for labels, taints in now.values()
        )
        for app, node in self.pods().values():
            labels, taints = now[node]
            if app in ("pg", "ingress"):
                assert taints == before[node][1] or set(taints) > set(before[node][1]), node
                assert labels.get("pool") == before[node][0]["pool"], node
        assert [n for n in now if EXCLUDE in now[n][0]] == [n for n in before if EXCLUDE in before[n][0]]


def _said(result):
    if result.out.startswith("{"):
        return "\n".join(problem["message"] for problem in result.json["problems"])
    return result.out + result.err


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """Its controllers would disturb the tests that place their own pods."""
    with ControlPlane(tmp_path_factory.mktemp("month")).with_quick_tls() as plane:
        plane.start_controllers()
        yield plane


@pytest.mark.long
@pytest.mark.parametrize("size", SIZES)
def test_in_an_operators_month_only_harm_and_wipes_are_held(plane, tmp_path, size):
    with Bed(plane, tmp_path) as bed:
        cluster = Cluster(bed, SIZES[size])
        for row in MONTH:
            try:
                cluster.play(row)
            except AssertionError as failure:
                raise AssertionError(f"{row.story}: {failure}") from failure
