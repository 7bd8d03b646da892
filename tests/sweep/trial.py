"""One trial: the command is interrupted, and then run again. This is the oracle, with the checks in `run.py`."""

from contextlib import ExitStack

from tests.sweep.run import PATIENCE, Run
from tests.testbed.waiting import until

BYSTANDERS = ("server a owner=ops", "server b owner=ops", "node a batch=1")


class Trial:
    def __init__(self, cluster, scene):
        self.cluster = cluster
        self.scene = scene
        self.faults = []
        self.runs = {}
        cluster.restore()

    def uninterrupted(self, who, command):
        with Run(self.cluster, command) as run:
            self.runs[who] = run
            run.finish()
        self._judge(who)
        return run

    def interrupted(self, way):
        """False if the command ended without making that request."""
        with ExitStack() as stack:

            def start_rival():
                self.runs["the rival"] = stack.enter_context(Run(self.cluster, self.scene.rival))
                return self.runs["the rival"]

            run = self.runs["the command"] = stack.enter_context(
                Run(self.cluster, self.scene.command, way.meddle)
            )
            stack.callback(way.go_on.set)
            until(lambda: way.reached.is_set() or run.process.poll() is not None, PATIENCE, every=0.005)
            if not way.reached.is_set():
                return False
            way.act(run, start_rival)
            way.go_on.set()
            run.finish()
        for who in self.runs:
            self._judge(who)

        rival = self.runs.get("the rival")
        if rival and rival.code and self.scene.both_can_win:
            self.faults.append(f"the rival exits {rival.code}")
        is_beaten = rival and rival.code == 0 and not self.scene.both_can_win
        if rival and not is_beaten:  # Nothing is in its way any more, so it has to plan again and go on.
            self._expect("the command stops short", run.command.gives, run.command.takes)

        self.cluster.expire_the_lease()
        again = self.uninterrupted("the second run", self.scene.command)
        if again.code != (1 if is_beaten else 0):
            self.faults.append(f"the second run exits {again.code}")
        self._expect("after the second run", (*BYSTANDERS, *self.scene.at_last))
        if rival and rival.code == 0:
            self._expect("the rival's edit is lost", rival.command.gives, rival.command.takes)
        return True

    def transcript(self):
        return "\n".join(
            f"--- {who}: labelprop {run.command.line} (exit {run.code})\n"
            + ", ".join(f"{request.name} ({request.status})" for request in run.requests)
            + f"\n{run.output}"
            for who, run in self.runs.items()
        )

    def _judge(self, who):
        run = self.runs[who]
        self.faults += [f"{who}: {fault}" for fault in dict.fromkeys(run.faults)]
        if "Traceback" in run.output:
            self.faults.append(f"{who} ends in a traceback: {run.output.splitlines()[-1]}")
        wrote_a_server = any(r.kind.startswith("PUT servers") and r.status == 200 for r in run.requests)
        if wrote_a_server and "nothing was written" in run.output.lower():
            self.faults.append(f"{who} writes a server, and says that nothing was written")
        if run.code == 0:
            self._expect(f"{who} exits 0", run.command.gives, run.command.takes)

    def _has_the_rival_made_a_new_lease(self):
        """A command that was waiting for the lock creates the Lease again once `release` has deleted it."""

        def did(who, method):
            requests = self.runs[who].requests if who in self.runs else ()
            return any(r.is_for_the_lease and r.method == method and r.status in (200, 201) for r in requests)

        return did("the command", "DELETE") and did("the rival", "POST") and "the second run" not in self.runs

    def _expect(self, otherwise, present, absent=()):
        facts = self.cluster.facts()
        if self._has_the_rival_made_a_new_lease():
            facts -= {"lease exists"}
        wrong = {f'no "{fact}"' for fact in present if fact not in facts}
        wrong |= {f'still "{fact}"' for fact in absent if fact in facts}
        if "node spare exists" not in facts:
            wrong = {words for words in wrong if " spare " not in words}
        if wrong:
            self.faults.append(f"{otherwise}: {', '.join(sorted(wrong))}")
