"""One pass, for `sync`, `run` and every other command that writes to Nodes. Start here.

    state ──▶ plan ──▶ remember ──▶ apply ──▶ follow ──▶ report
      ▲         │      the latch    a batch   targets
      └─ read ◀─┘
         plan.needs

The state holds everything that has been read. A pure function makes a plan from it, and the plan lists the reads
that it still needs. Whenever the state changes, the plan is made afresh.

Each call takes one short step, so that its caller can look at other things in between. A command calls it until
the pass is over (`command`). The controller calls it for as long as it leads (`controller.leader`).
"""

from collections.abc import Callable

from labelprop.core.plan import Plan
from labelprop.usecases.engine.parts import Engine, Planner
from labelprop.usecases.engine.reader import Reader

Follow = Callable[[Plan], Plan]
"""Looks after the load balancers once the Nodes are written, and adds what it found to the plan."""


def reconcile(engine: Engine, reader: Reader, planner: Planner, follow: Follow) -> Plan | None:
    """Returns what the pass came to, or None when it should be called again at once."""
    plan = engine.plan(planner)
    # A command waits for these reads. The controller hands them to threads.
    reader.request(plan.needs, has_backlog=engine.has_backlog)
    if not engine.is_plan_current():
        return None
    if not engine.remember_latch(plan):
        return None
    if engine.has_backlog:
        engine.write_batch()
        return None
    return conclude(engine, plan, follow)


def conclude(engine: Engine, plan: Plan, follow: Follow) -> Plan:
    """The end of a pass, also of one that was cut short."""
    result = follow(engine.outcome(plan))
    engine.reporter.report(result)
    return result
