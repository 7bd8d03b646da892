"""Waits until Hetzner's load balancers show what a `drain` or an `undrain` is for."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from labelprop.balancers.compare import compare, is_full, still_targeted, too_many
from labelprop.balancers.incoming import after_look, may_arrive, to_watch
from labelprop.balancers.landing import may_be_added_as_new, unsettled_nodes
from labelprop.balancers.targets import health, hides_its_target, unexplained_ips
from labelprop.model.errors import ApiFailure, BadInput
from labelprop.model.memory import Incoming
from labelprop.model.objects import Balancers, LoadBalancer, Node, Service
from labelprop.model.plan import Plan, problem_on
from labelprop.model.problems import Problem, Reason
from labelprop.model.rotation import expected_targets
from labelprop.model.text import printable, some
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.one_pass import INTERRUPTED, looks_until
from labelprop.reconcile.world import World

_WHY_NO_PROMPT = (Reason.PROMPT_HELD, Reason.TARGETS_STUCK)


@dataclass(frozen=True)
class Look:
    """One look at the load balancers. Each method lists one kind of reason why the command is not done."""

    nodes: Sequence[Node]
    seen: Snapshot
    draining: bool

    @property
    def balancers(self) -> Balancers:
        return self.seen.balancers or Balancers()

    def undone(self) -> Iterator[Problem]:
        """The Node is no longer as we left it, so the targets prove nothing. A controller may yet repair it."""
        how = "no longer excluded" if self.draining else "excluded again"
        for node in self.nodes:
            current = self.seen.nodes.get(node.name, node)
            if node.excluded == self.draining and current.excluded != self.draining:
                message = (
                    f"it is {how}: someone else changed it, or it registered anew. Run the command again."
                )
                yield problem_on(node, Reason.TIMED_OUT, message)

    def unfinished(self) -> Iterator[Problem]:
        """HCCM has yet to act."""
        state = "still a target of" if self.draining else "not yet a target of"
        for node in self.nodes:
            if waiting := [f"{printable(b.name)} (Service {s.name})" for s, b in self._lagging(node)]:
                message = f"{state} {some(waiting, 50)}. Check HCCM's log, and run again to go on waiting."
                yield problem_on(node, Reason.TIMED_OUT, message)

    def unproven(self, incoming: Mapping[str, Incoming]) -> Iterator[Problem]:
        """The targets are right, but an earlier update of HCCM's may still change them."""
        unsettled = {
            s.name: unsettled_nodes(s, self.seen) for s in self.seen.services if self.balancers.of(s)
        }
        for node in self.nodes:
            services = {service for service, names in unsettled.items() if node.name in names}
            services.update(s.name for s in self.seen.services if may_arrive(node, s, incoming))
            if self.draining:
                services.update(s.name for s, _ in self._pairs() if may_be_added_as_new(node, s, self.seen))
            if services:
                message = (
                    f"unconfirmed: HCCM may still update the targets of Service {some(services)} from an earlier "
                    "state of this Node. Run again to go on waiting."
                )
                yield problem_on(node, Reason.TIMED_OUT, message)

    def unidentified(self) -> Iterator[Problem]:
        """A drained Robot Node does not show its address, and some IP target that is left could be its own."""
        for node, (service, balancer) in product(filter(hides_its_target, self.nodes), self._pairs()):
            ips = unexplained_ips(balancer, self.seen.nodes.values())
            if ips and service.selector.matches(node.labels):
                message = (
                    "it is excluded, but does not show its IPv4 address, so Hetzner cannot confirm it. Check that "
                    f"none of these targets of {printable(balancer.name)} is its server: {printable(some(ips))}."
                )
                yield problem_on(node, Reason.UNCONFIRMED, message, balancer.name)

    def targeted_elsewhere(self) -> Iterator[Problem]:
        for node in self.nodes:
            if names := [printable(b.name) for b in self.balancers.others if health(b, node) is not None]:
                message = (
                    f"it is also a target of {some(names, 50)}, which HCCM does not manage for this cluster."
                )
                yield problem_on(node, Reason.OTHER_BALANCER, message)

    def obstacles(self) -> list[Problem]:
        """Waiting would not help. Each of these is an error here, even if it is only a warning to a pass."""
        drained = self.nodes if self.draining else ()
        causes = list(still_targeted(drained, self.balancers.by_service, self.seen.config.codec))
        stuck = {problem.node for problem in causes}
        lagging = defaultdict(set)
        for node in self.nodes:
            for service, _ in self._lagging(node):
                lagging[service].add(node.name)
        for service, names in lagging.items():
            if len(found := self.balancers.of(service)) > 1:  # The plan has named this problem already.
                stuck |= names
            elif not self.draining and (full := self._full(service, found[0])):
                causes.append(full)
                stuck |= names
        effect = "goes on getting" if self.draining else "gets no"
        message = f"until that is fixed, it {effect} traffic from that load balancer."
        return causes + [problem_on(n, Reason.UNCONFIRMED, message) for n in self.nodes if n.name in stuck]

    def _pairs(self) -> list[tuple[Service, LoadBalancer]]:
        return [
            (service, balancer) for service in self.seen.services for balancer in self.balancers.of(service)
        ]

    def _lagging(self, node: Node) -> Iterator[tuple[Service, LoadBalancer]]:
        """The load balancers that do not show the change to this Node yet."""
        everyone = self.seen.nodes.values()
        for service, balancer in self._pairs():
            is_shown = health(balancer, node) is not None
            is_expected = bool(expected_targets(service, [node]))
            if hides_its_target(node) and not is_shown:
                # We can only compare the number of unknown IP targets with that of the Nodes that hide theirs.
                hiding = filter(hides_its_target, self.seen.expected(service))
                wanted = sum(health(balancer, other) is None for other in hiding)
                found = len(unexplained_ips(balancer, everyone))
                lags = found > wanted if self.draining else is_expected and found < wanted
            else:
                lags = is_shown if self.draining else is_expected and not is_shown
            if lags:
                yield service, balancer

    def _full(self, service: Service, balancer: LoadBalancer) -> Problem | None:
        difference = compare(self.seen.expected(service), balancer, self.seen.nodes.values())
        return too_many(service, balancer, difference) if is_full(balancer, difference) else None


def confirm(world: World, plan: Plan, look: Look, timeout: float) -> Plan:
    """The plan, with the prompts that the waiting took, and with whatever is still wrong when it ends."""
    if (problems := look.obstacles()) or world.dry_run:
        return plan.amend(problems=problems)
    plan = replace(plan, prompts=())
    held: list[Problem] = []
    remembered = look.seen.memory.incoming
    incoming = to_watch(look.nodes, look.seen) if look.draining else {}
    try:
        for result in looks_until(world, look.seen.fleet, timeout):
            followed = result.plan
            look = replace(look, seen=result.seen)
            plan = replace(plan, prompts=plan.prompts + followed.prompts)
            held = [problem for problem in followed.problems if problem.reason in _WHY_NO_PROMPT]
            if look.balancers.failure:
                problems = [Problem(Reason.HETZNER_FAILED, look.balancers.failure)]
                continue
            incoming = after_look(incoming, look.seen)
            problems = list(look.undone()) or list(look.unfinished())
            if problems and (obstacles := look.obstacles()):
                return plan.amend(problems=obstacles)
            world.progress("Waiting for Hetzner", len(look.nodes) - len(problems), len(look.nodes))
            problems = problems or list(look.unproven(incoming))
            if not problems:
                break
    except ApiFailure as failure:
        problems = [Problem(Reason.KUBERNETES_FAILED, str(failure))]
    except BadInput as error:  # Another config was installed. What has been written must still be reported.
        problems = [Problem(Reason.BAD_CONFIG, f"stopped waiting: {error}")]
    if incoming:
        _hand_on(world, remembered, incoming)
    if problems:
        problems += [*held, INTERRUPTED] if world.stop.is_set() else held
    if look.draining:
        problems = [*(problems or look.unidentified()), *look.targeted_elsewhere()]
    return plan.amend(problems=problems)


def _hand_on(world: World, before: Mapping[str, Incoming], after: Mapping[str, Incoming]) -> None:
    """Stores what this `drain` has seen, for the next `drain`. If storing fails, the next one just waits longer."""
    stored = world.lock.memory.incoming
    untouched = {
        service: entry for service, entry in after.items() if stored.get(service) == before.get(service)
    }
    world.lock.note(incoming={**stored, **untouched})
