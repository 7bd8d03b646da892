"""What `push` promises, with an account of hand edits of its own. It imports nothing from labelprop.

It goes by what a user can see: the servers, the Nodes, `labelprop/owned`, and what commands say.
It never reads the hand edits in `labelprop/changes`.
"""

from collections import Counter
from typing import NamedTuple

from tests.pools.manifest import KEYS, given, is_taint, spell
from tests.testbed.kube import EXCLUDE
from tests.testbed.manifests import GROUP, KOPS


class Broken(AssertionError):
    def __init__(self, promise, detail):
        super().__init__(f"{promise}: {detail}")
        self.promise = promise


def require(holds, promise, *detail):
    if not holds:
        raise Broken(promise, detail)


class Edit(NamedTuple):
    value: str | None
    before: frozenset
    """What the server gave before the first edit. After a clash, that is either of two values."""


class State(NamedTuple):
    servers: dict
    nodes: dict


def is_refused(outcome):
    return any(said.reason == "EditRefused" for said in outcome.said)


class Oracle:
    def __init__(self, cluster):
        self.cluster = cluster
        self.edits = {}
        """By Node and key. One that its server contradicts is kept until the Node follows, since it may be restored."""
        self.excluded_by_push = set()
        """The Nodes whose present exclusion a `push` wrote."""
        self.ever_declared_excluded = set()
        self.counts = Counter()

    def look(self):
        return State(self.cluster.servers(), self.cluster.nodes())

    def node_deleted(self, name):
        self.edits = {at: edit for at, edit in self.edits.items() if at[0] != name}
        self.excluded_by_push.discard(name)

    def nodes_written(self, before):
        """Ends the edits of Nodes that have followed a server which no longer agrees."""
        after = self.look()
        self.excluded_by_push = {name for name in self.excluded_by_push if EXCLUDE in after.nodes[name].keys}
        for (name, key), edit in list(self.edits.items()):
            old, new = before.nodes[name], after.nodes[name]
            is_written = (old.keys.get(key), key in old.owned) != (new.keys.get(key), key in new.owned)
            if is_written and edit.value not in given(after.servers[name], key):
                del self.edits[name, key]
        return after

    def labelled(self, names, asked, before, is_cut_short=False):
        """`label` or `taint` has ended with exit 0. If it was cut short, it counts on the Nodes that it reached."""
        earlier = dict(self.edits)
        after = self.nodes_written(before)
        for name in names:
            node = after.nodes[name]
            is_done = all(
                (given(after.servers[name], k), node.keys.get(k)) == ({v}, v) for k, v in asked.items()
            )
            require(is_done or is_cut_short, "label takes effect", name, node)
            if is_cut_short and not (is_done and node.record != before.nodes[name].record):
                continue
            for key, value in asked.items():
                if not _is_restore(before, name, key, value):
                    self.edits.pop((name, key), None)
                    if edit := _edit_after(earlier.get((name, key)), before, name, key, value):
                        self.edits[name, key] = edit

    def count_lost_origins(self, names, asked, start, edits_at_start):
        """Counts the second runs of `label` that leave another hand edit than one whole run would have.

        This is where the promise is narrowed. A run that is cut short before its Node's patch leaves no record.
        The second run then cannot be told from a first one after `hcloud server add-label`, and is taken as that.
        """
        for name in names:
            for key, value in asked.items():
                whole = edits_at_start.get((name, key))
                if not _is_restore(start, name, key, value):
                    whole = _edit_after(whole, start, name, key, value)
                if whole != self.edits.get((name, key)):
                    kind = "an edit forgets the value before" if whole else "an extra edit is recorded"
                    self.counts[f"narrowed: {kind}"] += 1

    def standing(self, state):
        contradicted = {
            (name, key)
            for (name, key), edit in self.edits.items()
            if edit.value not in given(state.servers[name], key)
        }
        on_node = {(n, k) for n, k in contradicted if state.nodes[n].keys.get(k) == self.edits[n, k].value}
        held = on_node & self.cluster.held() if on_node else set()
        self.counts["edits that a hold keeps"] += len(held)
        return {at: edit for at, edit in self.edits.items() if at not in contradicted or at in held}

    def pushed(self, push, before, standing, outcome):
        """Checks one run of `push`, however it ended."""
        after = self.nodes_written(before)
        is_through = outcome.code is not None and not is_refused(outcome)
        for name, node in before.nodes.items():
            if push.declared_for(before.servers[name]) is None:
                is_same = (node, before.servers[name]) == (after.nodes[name], after.servers[name])
                require(is_same, "other servers are left alone", name)
            elif node.paused:
                require(after.nodes[name] == node, "a paused Node is left alone", name)
                require(not is_through or _said(outcome, name, "Paused"), "a paused Node is listed", name)
            else:
                for key in KEYS:
                    self._check_key(push, name, key, before, after, standing, outcome, is_through)
        return after

    def _check_key(self, push, name, key, before, after, standing, outcome, is_through):
        goal = push.declared_for(before.servers[name]).get(key)
        has_say = push.prune or goal is not None
        is_approved = spell(key, goal) in push.approvals
        old, new = before.nodes[name].keys.get(key), after.nodes[name].keys.get(key)
        gave, gives = given(before.servers[name], key), given(after.servers[name], key)
        edit = standing.get((name, key))
        listed = _said(outcome, name, "HandEdit", "EditOvertaken", subject=key)

        if edit and edit.value != goal and not (is_approved and has_say):
            is_kept = gives == gave and (old != edit.value or new == old)
            require(is_kept, "hand edits stay", name, key, edit, gives, new)
            if is_through and has_say:
                self.counts[f"listed as {listed}"] += 1
                require(listed in _listings(edit, goal), "hand edits are listed", name, key, edit, listed)
            return
        require(not listed, "only hand edits are listed", name, key, edit)
        earlier = self.edits.get((name, key))
        if earlier and is_through and has_say and (push.prune or earlier.value != goal):
            del self.edits[name, key]

        if key == EXCLUDE and goal:
            self.ever_declared_excluded.add(name)
            if new and not old:
                self.excluded_by_push.add(name)
        elif key == EXCLUDE and not (is_approved or edit):
            is_pools = name in self.ever_declared_excluded or KOPS + key in before.servers[name]
            require(is_pools or gives == gave, "someone's exclusion stays", name)

        is_unowned = old is not None and key not in before.nodes[name].owned and gave == {None}
        if is_taint(key) and is_unowned and goal is None and not (push.prune and is_approved):
            require(new == old, "strays stay", name, key)
            if push.prune and is_through:
                self.counts["strays"] += 1
                is_named = any(s.reason == "StrayTaint" and name in s.message for s in outcome.said)
                require(is_named and outcome.code == 1, "strays are named", name, key)

    def count_lost_holds(self, push, start, standing):
        """Counts the hand edits that a hold kept until a push was cut short, and that nothing keeps now.

        This is where the promise is narrowed. The hold is stored after the servers are written, if no pass has yet.
        """
        now = self.standing(self.look())
        for (name, key), edit in standing.items():
            goal = (push.declared_for(start.servers[name]) or {}).get(key)
            if (name, key) not in now and edit.value != goal and spell(key, goal) not in push.approvals:
                require(edit.value not in given(start.servers[name], key), "hand edits stay", name, key)
                self.counts["narrowed: a hold is lost"] += 1

    def passed_after(self, push, pushed):
        """A pass that follows exit 0 has nothing left to do, except to bring an exclusion that is not the file's."""
        for name, node in self.cluster.nodes().items():
            if (declared := push.declared_for(pushed.servers[name])) is not None:
                changed = {key for key, _ in node.keys.items() ^ pushed.nodes[name].keys.items()}
                if EXCLUDE in node.keys and EXCLUDE not in declared:
                    changed.discard(EXCLUDE)
                require(not changed, "a pass agrees", name, changed)

    def finished(self, push, start, outcome):
        """The promise itself, after exit 0. `start` is from before the first run, which may have been cut short."""
        now = self.look()
        for name, server in now.servers.items():
            declared, node = push.declared_for(server), now.nodes.get(name)
            if declared is None or (node and node.paused) or not (node or _said(outcome, "", "NotJoined")):
                continue
            for key in KEYS if push.prune else declared:
                goal = declared.get(key)
                if _said(outcome, name, "HandEdit", subject=key):
                    continue
                if key == EXCLUDE and goal is None and _said(outcome, name, "ExclusionSpared"):
                    is_pools = KOPS + key in server or name in self.excluded_by_push
                    require(not is_pools, "the pool's exclusion goes", name)
                    self.counts["exclusions spared"] += 1
                    continue
                require(given(server, key) == {goal}, "servers match the file", name, key, server)
                if node and node.keys.get(key) != goal:
                    was_ours = key in start.nodes[name].owned or given(start.servers[name], key) != {None}
                    if key == EXCLUDE:  # Someone else's exclusion is never taken over, unless kops spells it.
                        was_ours = key in start.nodes[name].owned or KOPS + key in start.servers[name]
                    is_nobodys = goal is None and not (is_taint(key) or was_ours or key in node.owned)
                    require(is_nobodys, "Nodes match the file", name, key, node.keys.get(key), goal)
                    self.counts["labels that nobody owns"] += 1


class Push(NamedTuple):
    manifests: list
    prune: bool
    approvals: tuple = ()

    def declared_for(self, server_labels):
        """None if no group of the file selects the server."""
        return next((m.keys for m in self.manifests if m.name == server_labels.get(GROUP)), None)


def _said(outcome, name, *reasons, subject=None):
    found = (s.reason for s in outcome.said if s.node == name and subject in (None, s.subject))
    return next((reason for reason in found if reason in reasons), None)


def _listings(edit, goal):
    """An edit is overtaken if it changed the server, and the file has neither its value nor the one before."""
    return {"HandEdit" if was in (edit.value, goal) else "EditOvertaken" for was in edit.before}


def _is_restore(before, name, key, value):
    node = before.nodes[name]
    if given(before.servers[name], key) == {value}:
        return False
    return node.keys.get(key) == value == node.owned.get(key)


def _edit_after(edit, before, name, key, value):
    """The hand edit that `label` leaves, where `edit` is the one that was there. None if it is taken back."""
    gave = given(before.servers[name], key)
    is_half_made = edit and gave == {value} and before.nodes[name].keys.get(key) == edit.value
    if not edit or not (edit.value in gave or is_half_made):
        return Edit(value, frozenset(gave - {value} or gave))
    return None if value != edit.value and value in edit.before else Edit(value, edit.before)
