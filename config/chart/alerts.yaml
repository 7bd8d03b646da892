groups:
  - name: labelprop
    rules:
      - alert: LabelpropNoLeader
        expr: (sum(labelprop_leader) or vector(0)) < 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No labelprop replica leads, so joining Nodes stay gated and labels go stale.
          runbook_url: docs/guides/troubleshooting.md
      - alert: LabelpropPassesFail
        expr: max(labelprop_pass_overdue_seconds) > 600
        labels: {severity: warning}
        annotations:
          summary: A pass of labelprop has been due for ten minutes, and none has succeeded. Its log says why.
          runbook_url: docs/guides/troubleshooting.md
      - alert: LabelpropChangesHeld
        expr: max by (reason) (labelprop_held_changes{reason!="HarmsWorkload"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "labelprop holds {{ $value }} changes back ({{ $labels.reason }}). Run `labelprop plan`."
          runbook_url: docs/guides/troubleshooting.md
      - alert: LabelpropHarmHeld
        expr: max(labelprop_held_changes{reason="HarmsWorkload"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "labelprop holds {{ $value }} changes that would harm a workload. `labelprop plan` names it."
          runbook_url: docs/guides/troubleshooting.md
      - alert: LabelpropProblem
        expr: max by (reason) (labelprop_problems{severity!="notice", reason!~"Braked|GateHeld|LastTarget|Contested|MemoryUnreadable|LockBusy|HarmsWorkload|WorkloadsUnreadable"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "labelprop has {{ $value }} standing problems ({{ $labels.reason }}). Run `labelprop status`."
          runbook_url: docs/guides/troubleshooting.md
      - alert: LabelpropRequestLimitLow
        expr: min(labelprop_hetzner_remaining / labelprop_hetzner_limit) < 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Under a quarter of the Hetzner project's request limit is left. At zero, volumes stop attaching.
          runbook_url: docs/guides/troubleshooting.md
