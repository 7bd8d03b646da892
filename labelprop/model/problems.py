"""What is wrong, or worth knowing, in a plan. A problem never ends a command by itself."""

from dataclasses import dataclass
from enum import StrEnum

from labelprop.model.policy import Approval

WAY_OUT = "\n  - "
"""Starts each further line of a message. A log keeps these line breaks, and escapes any other."""


class Severity(StrEnum):
    NOTICE = "notice"
    """Working as asked, and worth knowing."""
    WARNING = "warning"
    """Someone should fix this, but running again will not. It exits 0, so that a CronJob does not retry."""
    ERROR = "error"
    """The pass could not finish, or held changes back."""


class Reason(StrEnum):
    """These names are in JSON output, metrics and Events, so each is permanent."""

    severity: Severity
    topic: str
    """The check of `doctor` that shows it, if any does."""

    def __new__(cls, value: str, severity: Severity = Severity.WARNING, topic: str = "") -> "Reason":
        member = str.__new__(cls, value)
        member._value_ = value
        member.severity = severity
        member.topic = topic
        return member

    @property
    def is_hold(self) -> bool:
        """Whether it only says that a safety rule holds some changes."""
        return self in _HOLDS

    # Server labels
    UNKNOWN_ALIAS = "UnknownAlias", Severity.WARNING, "server labels"
    INVALID_LABEL = "InvalidLabel", Severity.WARNING, "server labels"
    NEAR_MISS = "NearMiss", Severity.WARNING, "server labels"
    CLASH = "Clash", Severity.WARNING, "server labels"
    REFUSED = "Refused", Severity.WARNING, "server labels"
    NOT_DECODED = "Stranded", Severity.WARNING, "server labels"  # Unrelated to `Harm.STRANDED`.
    OVERWRITTEN = "Overwritten", Severity.NOTICE
    KEPT = "Kept", Severity.NOTICE
    # Nodes
    PAUSED = "Paused", Severity.NOTICE
    SERVER_MISSING = "ServerMissing", Severity.WARNING, "servers"
    SERVER_SHARED = "ServerShared", Severity.WARNING, "servers"
    ADDRESS_MISMATCH = "AddressMismatch", Severity.WARNING, "servers"
    NO_CONFIG = "NoConfig", Severity.NOTICE
    GATE_STUCK = "GateStuck", Severity.WARNING, "gate"
    GATE_HELD = "GateHeld", Severity.ERROR, "gate"
    OWNERSHIP_UNREADABLE = "OwnershipUnreadable", Severity.WARNING, "ownership"
    CONTESTED = "Contested"
    OVERRIDDEN = "Overridden", Severity.NOTICE, "groups"
    GROUP_UNUSED = "GroupUnused", Severity.NOTICE, "groups"
    BAD_CONFIG = "BadConfig", Severity.ERROR
    KOPS_APPLIES = "KopsApplies", Severity.NOTICE
    BRAKED = "Braked", Severity.ERROR, "held changes"
    LAST_TARGET = "LastTarget", Severity.ERROR, "held changes"
    WRITE_FAILED = "WriteFailed", Severity.ERROR
    # Workloads
    AFFECTS_WORKLOAD = "AffectsWorkload", Severity.NOTICE
    HARMS_WORKLOAD = "HarmsWorkload", Severity.ERROR, "held changes"
    IMPACT_UNKNOWN = "ImpactUnknown", Severity.NOTICE
    WORKLOADS_UNREADABLE = "WorkloadsUnreadable", Severity.ERROR, "held changes"
    # The cluster
    HETZNER_FAILED = "HetznerFailed", Severity.ERROR
    KUBERNETES_FAILED = "KubernetesFailed", Severity.ERROR
    NOTHING_MATCHED = "NothingMatched", Severity.ERROR, "servers"
    MEMORY_UNREADABLE = "MemoryUnreadable", Severity.ERROR
    LOCK_BUSY = "LockBusy", Severity.ERROR
    OUT_OF_TIME = "OutOfTime", Severity.ERROR
    INTERRUPTED = "Interrupted", Severity.ERROR
    DUE_EITHER_WAY = "DueEitherWay", Severity.NOTICE
    BUDGET_SPENT = "BudgetSpent"
    # Services
    BAD_SELECTOR = "BadSelector"
    NO_TARGETS = "NoTargets"
    TOO_MANY_TARGETS = "TooManyTargets", Severity.WARNING, "targets"
    BALANCER_SHARED = "LoadBalancerShared", Severity.WARNING, "targets"
    BALANCER_MISSING = "LoadBalancerMissing", Severity.WARNING, "targets"
    BALANCER_AMBIGUOUS = "LoadBalancerAmbiguous", Severity.WARNING, "targets"
    NOT_HETZNERS = "NotHetzners", Severity.NOTICE
    STILL_TARGETED = "StillTargeted"
    STILL_SELECTED = "StillSelected", Severity.NOTICE
    PROMPT_HELD = "PromptHeld", Severity.NOTICE
    UNDOES_MANUAL_CHANGES = "UndoesManualChanges"
    TARGETS_GAP = "TargetsGap"
    TARGETS_PENDING = "TargetsPending", Severity.NOTICE
    TARGETS_STUCK = "TargetsStuck", Severity.WARNING, "targets"
    # push, drain, undrain and release
    NO_SERVERS = "NoServers", Severity.NOTICE
    STALE_CLOUD_LABELS = "StaleCloudLabels"
    BAD_FOR_NEW_SERVERS = "BadForNewServers"
    UNKNOWN_FIELD = "UnknownField"
    FROM_CLOUD_LABELS = "FromCloudLabels", Severity.NOTICE
    NO_PLACE = "NoPlace"
    NOT_JOINED = "NotJoined", Severity.NOTICE
    HAND_EDIT = "HandEdit", Severity.NOTICE
    EDIT_OVERTAKEN = "EditOvertaken", Severity.ERROR
    STRAY_TAINT = "StrayTaint", Severity.ERROR
    NEEDS_APPROVAL = "NeedsApproval", Severity.ERROR
    KEPT_BY_CONFIG = "KeptByConfig"
    NOT_RECORDED = "NotRecorded"
    EXCLUSION_SPARED = "ExclusionSpared"
    NOT_OUR_SERVERS = "NotOurServers", Severity.NOTICE
    LEFT_ALONE = "LeftAlone", Severity.ERROR
    TIMED_OUT = "TimedOut", Severity.ERROR
    UNCONFIRMED = "Unconfirmed", Severity.ERROR
    OTHER_BALANCER = "OtherLoadBalancer"
    STILL_EXCLUDED = "StillExcluded"
    STILL_RUNNING = "StillRunning", Severity.ERROR
    # export, label and taint
    NOT_EXPORTED = "NotExported", Severity.NOTICE
    EXPORT_INCOMPLETE = "ExportIncomplete", Severity.NOTICE
    NODE_SKIPPED = "NodeSkipped"
    ALIASES_NEEDED = "AliasesNeeded"
    EDIT_REFUSED = "EditRefused", Severity.ERROR
    LEFT_FOR_SYNC = "LeftForSync", Severity.NOTICE


_HOLDS = (Reason.BRAKED, Reason.LAST_TARGET, Reason.HARMS_WORKLOAD, Reason.WORKLOADS_UNREADABLE)
OF_ONE_PATCH = (
    Reason.OVERWRITTEN,
    Reason.AFFECTS_WORKLOAD,
    Reason.UNDOES_MANUAL_CHANGES,
    Reason.NOT_RECORDED,
)
"""These say what a patch does. Any other problem stands until its cause is gone."""


@dataclass(frozen=True, slots=True)
class Problem:
    reason: Reason
    message: str
    """What is wrong and what to do. It need not name the Node or Service."""
    subject: str = ""
    """The server label or Node key concerned."""
    node: str = ""
    server_id: int | None = None
    service: str = ""
    nodes: frozenset[str] = frozenset()
    """For a problem of the cluster: the Nodes whose changes it holds, which get it as an Event."""
    approvals: frozenset[Approval] = frozenset()
    """What would release that hold."""
    of_balancers: bool = False
    """For a failure to read Hetzner: only the load balancers could not be read."""

    @property
    def identity(self) -> tuple[str, ...]:
        """The same from pass to pass while the problem stands, even if its message has a count in it."""
        return (self.reason, self.node, self.service, self.subject)

    def __str__(self) -> str:
        if self.node and self.server_id is not None:
            return f"{self.node} (server {self.server_id}): {self.message}"
        if self.service:
            return f"Service {self.service}: {self.message}"
        return f"{self.node}: {self.message}" if self.node else self.message


def with_ways_out(message: str, *ways: str) -> str:
    return WAY_OUT.join([message, *ways])


def on_one_line(message: str) -> str:
    return message.replace(WAY_OUT, " ")
