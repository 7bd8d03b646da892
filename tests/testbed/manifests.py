"""kops manifests for tests."""

import textwrap

CLUSTER = "kops.k8s.io/cluster"
GROUP = "kops.k8s.io/instance-group"
KOPS = "node-label.kops.k8s.io."


def cluster(spec="{}", name="prod"):
    head = f"apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\nmetadata:\n  name: {name}\n"
    return f"{head}spec:\n{_indented(spec)}\n---\n"


def instance_group(name, spec="", role="Node", of="prod"):
    labels = f"  labels:\n    {CLUSTER}: {of}\n" if of else ""
    head = f"apiVersion: kops.k8s.io/v1alpha2\nkind: InstanceGroup\nmetadata:\n  name: {name}\n{labels}"
    return f"{head}spec:\n  role: {role}\n{_indented(spec)}\n---\n"


def _indented(text):
    return textwrap.indent(textwrap.dedent(text).strip("\n"), "  ")
