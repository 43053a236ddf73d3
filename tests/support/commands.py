"""Runs the real `fanshot` command, either in a process of its own or in the test's."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

FANSHOT = Path(sys.executable).with_name("fanshot")
SUPPORT = str(Path(__file__).parent)


def start(*arguments, env=None, **options):
    """Start the command and return its process. `env` adds to the environment, and `options` go to `Popen`."""
    environment = {**os.environ, "PYTHONPATH": SUPPORT, "COLUMNS": "80", **(env or {})}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    return subprocess.Popen([FANSHOT, *map(str, arguments)], env=environment, **options)


def finish(process, code=0, timeout=600):
    """Wait for a process, check that it exits with `code`, and return what it printed."""
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == code, stderr
    return subprocess.CompletedProcess(process.args, code, stdout, stderr)


def fanshot(*arguments, code=0, **options):
    """Run the command to its end, check that it exits with `code`, and return what it printed."""
    process = start(*arguments, **options)
    return finish(process, code)


def fanshot_json(*arguments, **options):
    """Run the command with `--json`, and return its parsed output."""
    result = fanshot(*arguments, "--json", **options)
    return json.loads(result.stdout)


def refusal(*arguments, **options):
    """Check that the command exits with code 2 and prints one line of error and nothing else. Return that line."""
    result = fanshot(*arguments, code=2, **options)
    [line] = result.stderr.splitlines()
    assert not result.stdout
    return line


def invoke(*arguments):
    """Run the command in this process, so that the test's patches apply, and return its exit code.

    A usage error is raised instead of being printed.
    """
    from fanshot.cli.app import make_app

    words = [str(argument) for argument in arguments]
    app = make_app(words[0])
    return app(words, standalone_mode=False) or 0


def wait_until(condition, seconds=120):
    """Call `condition` until it returns a true value, and fail if that takes longer than `seconds`."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"The condition was still false after {seconds} s."
        time.sleep(0.005)


def write_prompts(path, prompts):
    """Write the prompts as JSON Lines, with the ids p0, p1 and so on, and return the path."""
    rows = [{"id": f"p{number}", "prompt": prompt} for number, prompt in enumerate(prompts)]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
