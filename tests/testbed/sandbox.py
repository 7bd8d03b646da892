"""`make sandbox`: a control plane and a simulated project to try every command on by hand."""

import shlex
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.testbed.bed import Bed
from tests.testbed.control_plane import ControlPlane
from tests.testbed.kube import GATE
from tests.testbed.tools import tool

GROUPS = """\
groups:
  web:
    selector: pool=web
    labels: {team: payments, example.com/ingress: public}
  db:
    selector: pool=db
    labels: {example.com/disk: nvme}
    taints: ["dedicated=db:NoSchedule"]
"""
GUIDE = """\
The sandbox is running; Ctrl-C ends it. In another shell:

{exports}

Then try:

  labelprop doctor
  labelprop plan
  labelprop sync
  kubectl get nodes --show-labels
  labelprop push -f {groups}
  labelprop status
  labelprop drain web-1
  labelprop run --listen 127.0.0.1:8080

To replace a server's labels, as any Hetzner client would:

  curl -X PUT -H "Authorization: Bearer $HCLOUD_TOKEN" $HCLOUD_ENDPOINT/servers/1001 \\
    -d '{{"labels": {{"pool": "web", "lp/exclude-lb": "true"}}}}'
"""


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        tempfile.TemporaryDirectory() as folder,
        ControlPlane(folder) as plane,
        Bed(plane, Path(folder)) as bed,
    ):
        bed.hetzner.tell_datacenter = True  # The hcloud CLI that Debian ships needs it.
        bed.add("web-1", {"pool": "web", "lp.team": "payments"})
        bed.add("web-2", {"pool": "web", "node-label.kops.k8s.io.team": "search"})
        bed.add(
            "db-1", {"pool": "db", "lp-noschedule.dedicated": "db", "lp/exclude-lb": "true"}, taints=[GATE]
        )
        bed.hccm(ingress="")
        settings = bed.environment | {"HCLOUD_TOKEN": bed.hetzner.token}
        programs = f"{Path(sys.executable).parent}:{Path(tool('kubectl')).parent}"
        exports = [f"  export {name}={shlex.quote(value)}" for name, value in settings.items()]
        exports.append(f'  export PATH={shlex.quote(programs)}:"$PATH"')
        print(GUIDE.format(exports="\n".join(exports), groups=bed.file("groups.yaml", GROUPS)), flush=True)
        signal.pause()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
