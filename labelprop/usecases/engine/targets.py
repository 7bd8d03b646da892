"""Compares a Service's targets with its Nodes, and prompts HCCM if they differ.

`follow` says when a command does that, and `controller.follower` when the controller does.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

from labelprop.core.balancers.compare import sharers
from labelprop.core.balancers.prompts import Verdict, judge, pending, postponed
from labelprop.core.budget import PROMPT_COST, Purpose
from labelprop.core.errors import ApiFailure
from labelprop.core.model import Balancers, Node, Service
from labelprop.core.plan import Prompt
from labelprop.core.planning.match import deleted_servers
from labelprop.core.problems import Problem, Reason
from labelprop.usecases.engine.balancers import STILL_FOR
from labelprop.usecases.engine.parts import Engine

RETRY = 30
LONGEST_WAIT = 120
"""In a cluster whose targets never stop moving, a prompt that HCCM may not need is sent after this long."""


class Prompter:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._state = engine.state
        self._confirmed: dict[str, str | None] = {}
        """The annotation under which each Service was last seen to be right."""
        self.waiting_since: dict[str, float] = {}
        """The Services whose prompt waits for HCCM to finish what it is doing."""
        self.verdicts: dict[str, Verdict] = {}

    def forget(self, name: str) -> None:
        for known in (self._confirmed, self.waiting_since, self.verdicts):
            known.pop(name, None)

    def compare(self, expected: Mapping[str, Collection[Node]], missed: Collection[str] = ()) -> None:
        """Updates `verdicts` for these Services. `missed` are those with a change that HCCM is known not to see."""
        state = self._state
        seen = state.snapshot()
        deleted = deleted_servers(seen, state.config)
        shared = sharers(seen.services or (), seen.balancers or Balancers())
        for name, nodes in expected.items():
            service = state.services.objects[name]
            nodes = [node for node in nodes if node.server_id not in deleted]
            verdict = judge(
                service,
                nodes,
                seen,
                state.config,
                state.now(),
                shared_with=shared.get(name, ()),
                was_confirmed=self._confirmed.get(name, "") == service.prompted,
            )
            if verdict.confirmed:
                self._confirmed[name] = service.prompted
            since = self.waiting_since.pop(name, None)
            if verdict.prompt and name not in missed and self._must_wait(service, since):
                verdict = replace(postponed(verdict, pending(service)), look_again=state.now() + STILL_FOR)
            elif verdict.prompt:
                verdict = self._send(verdict, verdict.prompt, nodes[0])
            self.verdicts[name] = verdict

    def _must_wait(self, service: Service, since: float | None) -> bool:
        """While HCCM works through the Services, a prompt would only double its work."""
        engine = self._engine
        now = engine.clock.steady()
        if engine.dry_run or self._state.balancers.is_still or now - (since or now) > LONGEST_WAIT:
            return False
        self.waiting_since[service.name] = since or now
        return True

    def _send(self, verdict: Verdict, prompt: Prompt, expected: Node) -> Verdict:
        """`expected` is any one of the Nodes that the Service should have as targets."""
        engine = self._engine
        state = self._state
        name = prompt.service.name

        def put_off(seconds: float, problem: Problem) -> Verdict:
            return replace(postponed(verdict, problem), look_again=state.now() + seconds)

        if engine.limiter.refusal(Purpose.SPARE, PROMPT_COST):
            message = "its targets need an update, which must wait for our share of the request limit (hetzner.budget)."
            return put_off(RETRY, Problem(Reason.BUDGET_SPENT, message, service=name))
        if engine.dry_run:
            return verdict
        try:
            # Behind a silent watch, or since our list, every Node that we still expect might have left.
            engine.applier.are_unchanged([expected.name])
            if state.nodes.objects.get(expected.name) != expected:
                return put_off(1, pending(prompt.service))
            service = engine.cluster.annotate_service(prompt.service, prompt.annotation)
        except ApiFailure as failure:
            # The Service is gone or has changed, so the verdict is out of date.
            if failure.status in (404, 409):
                return put_off(1, pending(prompt.service))
            engine.metrics.count_failure("kubernetes")
            return put_off(RETRY, Problem(Reason.WRITE_FAILED, str(failure), service=name))
        prompt = replace(prompt, service=service, applied=True)
        state.services.store(name, service, ours=True)
        engine.limiter.charge(Purpose.SPARE, PROMPT_COST)
        engine.reporter.done(prompts=[prompt])
        return replace(verdict, prompt=prompt, look_again=state.now() + 1)
