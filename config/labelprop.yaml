# labelprop's config, with every default. Every key is optional, and so is the file.
# Pass it with --config FILE or LABELPROP_CONFIG, or install it with the chart. `run` follows changes to it.

# Server labels that start with "lp." or "lp/" (or "lp-noschedule" and the like) are labelprop's.
prefix: lp

# Aliases for Node keys that are too long for a server label. "lp/exclude-lb" is built in.
mappings: {}
#  tier: workloads.platform.example.com/latency-sensitive-scheduling-tier

# Server labels that other tools write, each with the Node key that gets its value. A * stands for any text.
copy: {}
#  hcloud/node-group: example.com/node-group
#  "team-*": example.com/team-*

# Facts about the server, each with the Node key that gets its value. The facts are serverType, cpuType,
# storageType, location, networkZone, placementGroup and image.
facts: {}
#  cpuType: example.com/cpu-type

# Labels, taints and annotations for whole pools, with no server relabelled. A group finds its servers by a
# selector on their labels, by glob patterns on their names, or by a nodeSelector. With several, each must match.
groups: {}
#  db:
#    selector: hcloud/node-group=db
#    labels: {example.com/disk: nvme}
#    taints: ["dedicated=db:NoSchedule"]
#  storage:
#    names: ["prod-pool-storage-*", "metal-*"]
#    annotations: {node.longhorn.io/default-node-tags: '["ssd"]'}

# When `run` reads the servers. `sync` ignores this.
schedule:
  interval: 15s
  # cron: "*/5 * * * *"  # instead of interval: a crontab line, in UTC

hetzner:
  # Narrows a project that holds other servers too, as in "cluster=prod".
  labelSelector: ""
  # labelprop's share of the project's hourly request limit. HCCM and the CSI driver need the rest.
  budget: 20%
  # How a Node finds its server. With "name", a Node that has no providerID of Hetzner's matches the server of its name.
  match: providerID

policy:
  # A key that the Node already had: "adopt" takes it over, "keep" leaves it to whoever set it.
  existing: adopt
  # Glob patterns of protected keys that may be written after all, as in "topology.kubernetes.io/*".
  allow: []
  # Permits NoExecute taints, which evict running pods.
  noExecute: false
  # The brake: removals, or exclusions and NoExecute taints, that would reach more Nodes than this are held.
  # A percentage of the matched Nodes (always at least 5), or an exact count.
  maxDisrupted: 30%
  # A change that would harm a workload: "hold" holds it, "warn" reports it, and "ignore" reads no pod.
  workloads: hold
  # Changes that may pass the brake and harm the named workloads, each until its last day in UTC.
  approve: []
  #  - {change: team-, until: 2027-01-31, harms: [DaemonSet/pci/agent]}

loadBalancers:
  # Have HCCM follow the labels in Services' node selectors, and repair targets that drift.
  enabled: true
  # Take Nodes out of load balancers while they are cordoned, or about to be deleted.
  drainCordoned: false
