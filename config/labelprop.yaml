# labelprop's config, with every default. Every key is optional, and so is the file.
# Pass it with --config FILE or LABELPROP_CONFIG. It is read once, at start.

# Server labels that start with "lp." or "lp/" (or "lp-noschedule" and the like) are ours.
prefix: lp

# Aliases for Node keys that are too long for a server label. "lp/exclude-lb" is built in.
mappings: {}
#  tier: workloads.platform.example.com/latency-sensitive-scheduling-tier

# Server labels that other tools write, each with the Node key that gets its value.
copy: {}
#  hcloud/node-group: example.com/node-group

# When `run` reads the servers. `sync` ignores this.
schedule:
  interval: 15s
  # cron: "*/5 * * * *"  # instead of interval: a crontab line, in UTC

hetzner:
  # Narrows a project that holds other servers too, as in "cluster=prod".
  labelSelector: ""
  # Our share of the project's hourly request limit. HCCM and the CSI driver need the rest.
  budget: 20%

policy:
  # A key that the Node already had: "adopt" takes it over, "keep" leaves it to whoever set it.
  existing: adopt
  # Glob patterns of protected keys that may be written after all, as in "topology.kubernetes.io/*".
  allow: []
  # Permits NoExecute taints, which evict running pods.
  noExecute: false
  # The brake: removals, or take-outs, that would reach more Nodes than this are held.
  # A percentage of the matched Nodes (always at least 5), or an exact count.
  maxDisrupted: 30%

loadBalancers:
  # Have HCCM follow the labels in Services' node selectors, and repair targets that drift.
  enabled: false
  # Take cordoned and departing Nodes out of load balancers.
  drainCordoned: false
