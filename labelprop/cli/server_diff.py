"""Changes to server labels, as a diff and as JSON."""

from collections.abc import Iterator, Sequence

from labelprop.cli.render import block
from labelprop.core.plan import ServerPlan, Written


def server_diff(
    plans: Sequence[ServerPlan], written: Written | None, why_removed: str = "", heading: str = "server"
) -> Iterator[str]:
    """`written` is None for a dry run."""
    for planned in plans:
        applied = written.done.get(planned.server.id) if written else None
        plan = applied or planned
        notes = [
            f"{heading} {plan.server.id}",
            f"group {', '.join(plan.groups)}" if plan.groups else "",
            "not applied" if written and not applied else "",
        ]
        rows = [(str(change), why_removed if change.new is None else "") for change in plan.changes]
        yield from block(plan.server.name, ", ".join(filter(None, notes)), rows)


def server_changes_json(plans: Sequence[ServerPlan], written: Written | None) -> Iterator[dict[str, object]]:
    for planned in plans:
        applied = written.done.get(planned.server.id) if written else None
        plan = applied or planned
        for change in plan.changes:
            yield {
                "kind": "server-label",
                "action": change.action,
                "server": plan.server.id,
                "name": plan.server.name,
                "groups": plan.groups,
                "key": change.key.name,
                "old": change.old,
                "new": change.new,
                "applied": applied is not None,
            }
