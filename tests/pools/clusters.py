"""Two places to play a history: on the pure planner, and through the real commands. They have the same methods."""

import json
from dataclasses import replace
from typing import NamedTuple

from labelprop.cli.render import exit_code
from labelprop.commands.edit.groups import Pusher
from labelprop.commands.edit.label import label_job
from labelprop.commands.edit.pool import push_job
from labelprop.commands.edit.refusals import Refused, judged
from labelprop.model.config import Config
from labelprop.model.groups import Entry, Group, KopsGroup
from labelprop.model.history import Author
from labelprop.model.keys import Key
from labelprop.model.memory import format_memory, parse_memory
from labelprop.model.objects import Balancers, Fleet, Node, Server, Taint
from labelprop.model.policy import MaxDisrupted, Policy, parse_approvals
from labelprop.model.selector import equal_to
from labelprop.model.workloads import Workloads
from labelprop.planning.manifests import with_cloud_labels
from labelprop.planning.recording import after_with_record
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.brake import remembered
from labelprop.safety.planner import make_plan
from tests.pools.manifest import BY_HAND, file_of, is_taint, parse, spell
from tests.testbed.kube import taint, taints_of
from tests.testbed.manifests import CLUSTER, GROUP


class Said(NamedTuple):
    reason: str
    node: str
    subject: str
    message: str


class Outcome(NamedTuple):
    code: int | None
    """None if the command was cut short."""
    said: tuple = ()


class NodeState(NamedTuple):
    keys: dict
    owned: dict
    """The value that labelprop last gave each key of its own."""
    paused: bool
    record: str | None


class CutShort(Exception):
    pass


def _owned(annotation):
    return (
        {key: entry["value"] for key, entry in json.loads(annotation)["keys"].items()} if annotation else {}
    )


def _key(text):
    return Key(*text.split(":"))


def _outcome(plan):
    said = (Said(str(p.reason), p.node, p.subject, p.message) for p in plan.all_problems())
    return Outcome(exit_code(plan), tuple(said))


class Planned:
    """Runs the pure planner in the order of the real commands. `cut` ends a command after that many writes."""

    def __init__(self):
        self.now = 1_800_000_000
        self._servers, self._nodes, self._memory = {}, {}, None
        self._serial = 0
        self._writes_left = None
        self.config = Config()

    def limit(self, nodes):
        self.config = Config(policy=Policy(max_disrupted=MaxDisrupted(nodes, percent=False)))

    def servers(self):
        return {name: server.labels for name, server in self._servers.items()}

    def nodes(self):
        return {
            name: NodeState(
                {**node.labels, **{str(t.key): t.value for t in node.taints}},
                _owned(node.owned),
                node.paused,
                node.history,
            )
            for name, node in self._nodes.items()
        }

    def add_server(self, name, labels):
        self._serial += 1
        self._servers[name] = Server(self._serial, name, labels)

    def relabel_server(self, name, labels):
        self._servers[name] = replace(self._servers[name], labels=labels)

    def delete_server(self, name):
        del self._servers[name]

    def register(self, name, labels, taints):
        self._serial += 1
        registered = tuple(Taint(_key(key), value) for key, value in taints.items())
        provider_id = f"hcloud://{self._servers[name].id}"
        self._nodes[name] = Node(
            name, provider_id, labels, registered, created=self.now, uid=str(self._serial)
        )

    def delete_node(self, name):
        del self._nodes[name]

    def kubectl_taint(self, name, key, value):
        others = tuple(t for t in self._nodes[name].taints if t.key != _key(key))
        self._change(name, taints=others if value is None else (*others, Taint(_key(key), value)))

    def pause(self, name, paused):
        self._change(name, paused=paused)

    def erase_record(self, name):
        self._change(name, history=None)

    def held(self):
        plan = make_plan(self._seen())
        return {(p.node.name, str(c.key)) for p in plan.nodes for c in p.changes if c.held}

    def sync(self):
        self._writes_left = None
        return _outcome(self._write(make_plan, "pass"))

    def label(self, names, edits, cut=None):
        edits = {_key(key): value for key, value in edits.items()}
        return self._edit(label_job([self._nodes[n] for n in names], edits, self._seen()), "label", (), cut)

    def push(self, manifests, prune, approvals=(), cut=None):
        codec = self.config.codec
        pusher = Pusher([with_cloud_labels(_group(m), codec) for m in manifests], [], codec, prune=prune)
        return self._edit(push_job(pusher, self._seen(approvals)), "push", approvals, cut)

    def _edit(self, job, command, approvals, cut):
        self._writes_left = cut
        try:
            plan = self._work(job, command, approvals)
        except Refused as refusal:
            outcome = _outcome(refusal.plan.amend(problems=job.notes))
            return Outcome(1, (*outcome.said, Said("EditRefused", "", "", "")))
        except CutShort:
            return Outcome(None)
        return _outcome(plan.amend(problems=job.notes))

    def _work(self, job, command, approvals):
        """The same steps as `_Edit.work`."""
        todo = [plan for plan in map(job.edit, job.all_servers) if plan.changes]
        if not todo:
            return self._write(lambda seen: judged(job, seen), command, approvals)
        seen = self._seen(approvals)
        judged(job, seen)
        if adoptions := job.adopted(seen):
            self._patch(adoptions, command)
            judged(job, self._seen(approvals))
        for plan in todo:
            self._count_write()
            self.relabel_server(plan.server.name, dict(plan.labels))
        return self._write(lambda seen: job.update(seen, job.servers), command, approvals)

    def _write(self, planner, command, approvals=()):
        seen = self._seen(approvals)
        plan = planner(seen)
        self._memory = format_memory(remembered(plan, seen))
        self._patch(plan.writes, command)
        return plan

    def _patch(self, node_plans, command):
        for node_plan in node_plans:
            self._count_write()
            self._nodes[node_plan.node.name] = after_with_record(node_plan, Author(command), self.now)

    def _count_write(self):
        if self._writes_left == 0:
            raise CutShort
        if self._writes_left:
            self._writes_left -= 1

    def _seen(self, approvals=()):
        return Snapshot(
            self.config.approving(parse_approvals(approvals)) if approvals else self.config,
            self.now,
            dict(self._nodes),
            Fleet({server.id: server for server in self._servers.values()}),
            balancers=Balancers(),
            workloads=Workloads(),
            memory=parse_memory(self._memory).at(self.now),
        )

    def _change(self, name, **fields):
        self._nodes[name] = replace(self._nodes[name], **fields)


def _group(manifest):
    """As the file would be read. Reading it each time would make the search several times slower."""
    entries = tuple(Entry(_key(key), value) for key, value in manifest.keys.items() if key != BY_HAND)
    kops = KopsGroup(True, cloud_labels=manifest.cloud_labels, encoded=frozenset(manifest.encoded))
    return Group(manifest.name, entries, "", equal_to({CLUSTER: "prod", GROUP: manifest.name}), kops)


class Real:
    """The commands themselves, on a real API server. None is cut short, and the clock is the real one."""

    def __init__(self, bed):
        self._bed, self._kube = bed, bed.kube
        bed.configure("{}")

    def limit(self, nodes):
        self._bed.configure(f"policy: {{maxDisrupted: {nodes}}}")

    def servers(self):
        return {name: dict(server.labels) for name, server in self._bed.servers.items()}

    def nodes(self):
        states = {}
        for node in self._kube.items("/api/v1/nodes"):
            metadata = node["metadata"]
            notes = metadata.get("annotations", {})
            states[metadata["name"]] = NodeState(
                metadata.get("labels", {}) | dict(map(parse, taints_of(node))),
                _owned(notes.get("labelprop/owned")),
                "labelprop/paused" in notes,
                notes.get("labelprop/changes"),
            )
        return states

    def add_server(self, name, labels):
        self._bed.servers[name] = self._bed.hetzner.add_server(name, labels)

    def relabel_server(self, name, labels):
        self._bed.servers[name].labels = dict(labels)

    def delete_server(self, name):
        self._bed.hetzner.delete_server(self._bed.servers.pop(name))

    def register(self, name, labels, taints):
        provider_id = f"hcloud://{self._bed.servers[name].id}"
        self._kube.add_node(name, provider_id, labels=labels, taints=[spell(*t) for t in taints.items()])

    def delete_node(self, name):
        self._kube.delete_node(name)

    def kubectl_taint(self, name, key, value):
        taints = dict(map(parse, self._kube.taints(name))) | {key: value}
        self._kube.patch(
            name, spec={"taints": [taint(spell(k, v)) for k, v in taints.items() if v is not None]}
        )

    def pause(self, name, paused):
        self._kube.annotate(name, {"labelprop/paused": "true" if paused else None})

    def erase_record(self, name):
        self._kube.annotate(name, {"labelprop/changes": None})

    def held(self):
        changes = self._bed.run("plan", "-o", "json").json["changes"]
        return {
            (c["node"], ":".join(filter(None, (c["key"], c.get("effect"))))) for c in changes if c["held"]
        }

    def sync(self):
        return self._run("sync")

    def label(self, names, edits, cut=None):
        labels = [spell(key, value) for key, value in edits.items() if not is_taint(key)]
        taints = [spell(key, value) for key, value in edits.items() if is_taint(key)]
        if not labels:
            return self._run("taint", *names, *taints)
        return self._run("label", *names, *labels, *(f"--taint={change}" for change in taints))

    def push(self, manifests, prune, approvals=(), cut=None):
        options = [*(["--prune"] if prune else []), *(f"--approve={change}" for change in approvals)]
        return self._run("push", "-f", "-", *options, stdin=file_of(manifests))

    def _run(self, *args, stdin=None):
        result = self._bed.run(*args, "-o", "json", stdin=stdin, HCLOUD_TOKEN=self._bed.hetzner.token)
        assert result.code in (0, 1), result.err
        problems = result.json["problems"]
        said = (Said(p["reason"], p["node"] or "", p["subject"] or "", p["message"]) for p in problems)
        return Outcome(result.code, tuple(said))
