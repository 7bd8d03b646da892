"""Starts labelprop by forking a process that has imported it already, which saves a second of CPU each time.

The parent reads one JSON request a line: either a command to start, or the id of a child to poll.
"""

import gc
import json
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path


class Forker(subprocess.Popen):
    """The parent process. It ends when its stdin is closed."""

    def __init__(self, environment):
        super().__init__(
            [sys.executable, "-m", __name__],
            cwd=Path(__file__).parents[2],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._asking = threading.Lock()

    def ask(self, request):
        with self._asking:
            print(json.dumps(request), file=self.stdin, flush=True)
            return json.loads(self.stdout.readline())


class Forked:
    """A running labelprop, with the methods of Popen that tests use."""

    def __init__(self, forker, args, environment, constants, log_file):
        self._forker = forker
        self.args = list(map(str, args))
        self.returncode = None
        log_file.touch()
        request = {
            "args": self.args,
            "environment": environment,
            "constants": constants,
            "log": str(log_file),
        }
        self.pid = forker.ask(request)

    def poll(self):
        if self.returncode is None:
            self.returncode = self._forker.ask(self.pid)
        return self.returncode

    def wait(self, timeout=60):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.01)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _serve():
    import labelprop.cli.application
    import labelprop.commands.run

    gc.freeze()  # Or each child's garbage collector would copy all of the parent's memory.
    for request in map(json.loads, sys.stdin):
        if isinstance(request, int):
            ended, status = os.waitpid(request, os.WNOHANG)
            reply = os.waitstatus_to_exitcode(status) if ended else None
        elif (reply := os.fork()) == 0:
            _become(labelprop.cli.main, **request)
        print(json.dumps(reply), flush=True)


def _become(main, args, environment, constants, log):
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(os.open(log, os.O_WRONLY | os.O_TRUNC), 1)
        os.dup2(1, 2)
        os.environ.clear()
        os.environ.update(environment)
        for name, value in constants.items():
            module, _, constant = name.rpartition(".")
            setattr(sys.modules[module], constant, value)
        sys.argv[1:] = args
        main()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


if __name__ == "__main__":
    _serve()
