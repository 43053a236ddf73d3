"""Running the real `fanshot` command."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

FANSHOT = Path(sys.executable).with_name("fanshot")
SUPPORT = str(Path(__file__).parent)


def start(*arguments, env=None, **options):
    environment = {**os.environ, "PYTHONPATH": SUPPORT, "COLUMNS": "80", **(env or {})}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    return subprocess.Popen([FANSHOT, *map(str, arguments)], env=environment, **options)


def finish(process, code=0, timeout=600):
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == code, err
    return subprocess.CompletedProcess(process.args, code, out, err)


def fanshot(*arguments, code=0, **options):
    return finish(start(*arguments, **options), code)


def fanshot_json(*arguments, **options):
    return json.loads(fanshot(*arguments, "--json", **options).stdout)


def refusal(*arguments, **options):
    """The one line with which a mistake is met."""
    result = fanshot(*arguments, code=2, **options)
    [line] = result.stderr.splitlines()
    assert not result.stdout
    return line


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def write_prompts(path, prompts):
    path.write_text("".join(json.dumps({"id": f"p{n}", "prompt": prompt}) + "\n" for n, prompt in enumerate(prompts)))
    return path


def invoke(*arguments):
    """The command in this process, so that the test's patches hold. Its exit code; a mistake is raised."""
    from fanshot.cli.app import make_app

    return make_app(str(arguments[0]))(list(map(str, arguments)), standalone_mode=False) or 0
