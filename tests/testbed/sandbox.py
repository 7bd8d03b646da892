"""`make sandbox`: a control plane and a simulated project to try every command on by hand.

They are as a guide expects them: the one that GUIDE names, or else the kops guide.
"""

import os
import shlex
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.docs.pages import GUIDES, ROOT, commands
from tests.docs.scenes import ALTERNATIVES, set_up
from tests.testbed.bed import Bed
from tests.testbed.control_plane import ControlPlane

WELCOME = """\
The sandbox is running; Ctrl-C ends it. In another shell:

{setup}

Then try:

{commands}

These are the commands of {page}, and the files that it shows are in that folder.
The sandbox has no kubelet, so no controller runs. One pass follows the guide's `helm upgrade`, `kubectl patch`
or `kubectl cordon`. After a change of your own, run `labelprop sync`.
To follow another guide, start again with `make sandbox GUIDE=NAME`. The guides are:
{guides}
"""


def listed(line):
    return f"  # Or, in place of the command above:\n  {line}" if line in ALTERNATIVES else f"  {line}"


def main(guide):
    if guide not in GUIDES:
        sys.exit(f"There is no guide {guide!r}. Choose one of: {', '.join(GUIDES)}")
    page = GUIDES[guide]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        tempfile.TemporaryDirectory() as temporary,
        ControlPlane(temporary) as plane,
        Bed(plane, Path(temporary)) as bed,
    ):
        bed.hetzner.tell_datacenter = True  # The hcloud CLI that Debian ships needs it.
        folder, variables = set_up(bed, page)
        path = f'  export PATH={shlex.quote(variables.pop("PATH"))}:"$PATH"'
        exports = [f"  export {name}={shlex.quote(value)}" for name, value in variables.items()]
        welcome = WELCOME.format(
            setup="\n".join([*exports, path, f"  cd {shlex.quote(str(folder))}"]),
            commands="\n".join(listed(command.line) for command in commands(page)),
            page=page.relative_to(ROOT),
            guides=", ".join(GUIDES),
        )
        print(welcome, flush=True)
        signal.pause()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main(os.environ.get("GUIDE") or "kops")
