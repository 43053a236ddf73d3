"""A process that imports fanshot once, and then forks a child for each command.

Imports take nine tenths of a small command's time. A child skips them, and is otherwise like a new process: it has
its own arguments, environment, folder and output, and it leaves through the interpreter's normal exit.

`ForkServer` is the tests' end. The server is this file, run as a script with the names of the modules to import.
It reads one JSON request from each line of its standard input, and answers each with the child's exit code.
"""

import gc
import importlib
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from tempfile import TemporaryDirectory

TIMEOUT_SECONDS = 600


class ForkServer:
    """Starts a server that imports `modules`, and runs commands on it one at a time."""

    def __init__(self, modules, environment):
        command = [sys.executable, __file__, *modules]
        self._server = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self._lock = threading.Lock()

    def run(self, argv, environment, cwd):
        """Run `fanshot` with these arguments, the first of which is its own name. Return a `CompletedProcess`."""
        with self._lock, TemporaryDirectory() as folder:
            stdout = Path(folder, "stdout")
            stderr = Path(folder, "stderr")
            request = {"argv": argv, "environment": environment, "cwd": cwd, "stdout": stdout, "stderr": stderr}
            print(json.dumps(request, default=str), file=self._server.stdin, flush=True)

            answer = self._server.stdout.readline()
            assert answer, "The fork server has ended. Its error is in the output of the first test that used it."
            return subprocess.CompletedProcess(argv, int(answer), stdout.read_text(), stderr.read_text())

    def close(self):
        self._server.communicate()


def _serve():
    """Fork for each request. This returns the request in each child, and exits in the server when its input ends."""
    for line in sys.stdin:
        pid = os.fork()
        if pid == 0:
            return json.loads(line)
        _, status = os.waitpid(pid, 0)
        print(os.waitstatus_to_exitcode(status), flush=True)
    os._exit(0)


def _become_command(request):
    _redirect(0, os.devnull, os.O_RDONLY)
    _redirect(1, request["stdout"], os.O_WRONLY | os.O_CREAT)
    _redirect(2, request["stderr"], os.O_WRONLY | os.O_CREAT)
    os.environ.clear()
    os.environ.update(request["environment"])
    os.chdir(request["cwd"])
    sys.argv[:] = request["argv"]
    signal.alarm(TIMEOUT_SECONDS)


def _redirect(descriptor, path, flags):
    opened = os.open(path, flags)
    os.dup2(opened, descriptor)
    os.close(opened)


if __name__ == "__main__":
    from fanshot.cli.main import main

    for module in sys.argv[1:]:
        importlib.import_module(module)
    gc.freeze()  # Otherwise each child would copy the server's memory as it collects garbage.

    _become_command(_serve())
    main()
