"""A stray is a taint that keeps pods off a group's Node, and that nothing accounts for.

The pool's kubelets may once have registered it, or someone may have quarantined the Node. `push` cannot tell, so it
asks.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from labelprop.model import kops
from labelprop.model.config import Config
from labelprop.model.installation import Installation
from labelprop.model.keepers import keeper_of
from labelprop.model.keys import NO_EXECUTE, Key
from labelprop.model.objects import Node, Taint
from labelprop.model.ownership import readable_claims
from labelprop.model.policy import approval_for, is_short_lived_taint
from labelprop.model.problems import Problem, Reason, with_ways_out
from labelprop.model.text import some


def strays_on(node: Node, accounted_for: Collection[Key], config: Config) -> list[Taint]:
    def is_kept(key: Key) -> bool:
        by_kops = kops.depends_on(key, control_plane=False)
        return bool(
            by_kops or key.name in node.listed_taints or keeper_of(key.name) or is_short_lived_taint(key)
        )

    owned = readable_claims(node.owned)
    repelling = (taint for taint in node.taints if taint.key.effect in ("NoSchedule", NO_EXECUTE))
    unknown = (taint for taint in repelling if taint.key not in owned and taint.key not in accounted_for)
    return [taint for taint in unknown if not (config.policy.protects(taint.key) or is_kept(taint.key))]


def stray_problems(
    strays: Mapping[str, Sequence[Taint]], config: Config, installation: Installation
) -> Iterator[Problem]:
    """`strays` are by Node. One problem speaks for all the Nodes that have the same taint."""
    having = defaultdict(list)
    for name, taints in sorted(strays.items()):
        for taint in taints:
            having[taint.key, taint.value].append(name)
    for (key, value), names in sorted(having.items()):
        taint_text = key.spell(value)
        first = "set policy.noExecute: true, and " if config.policy.refusal(key) else ""
        message = with_ways_out(
            f"the taint {taint_text} stays on {some(names, 20)}, though no group declares it and nobody owns it. "
            "It may be one that the pool's kubelets used to register, or someone's quarantine.",
            f"To keep it, {first}run `{installation.labelprop('taint', *names, taint_text)}`.",
            f"To remove it, add `--approve {approval_for(key, None)}`.",
        )
        yield Problem(Reason.STRAY_TAINT, message, taint_text, nodes=frozenset(names))
