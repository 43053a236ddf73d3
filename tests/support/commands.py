"""Runs the real `fanshot` command, in one of three ways.

- `fanshot`, `fanshot_json` and `refusal` run it to its end in another process, which is forked where possible.
- `start` begins it in a new process, for a test that signals it or reads from it while it runs.
- `invoke` runs it in the test's own process, so that the test's patches apply.
"""

import atexit
import json
import os
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

from fork_server import TIMEOUT_SECONDS, ForkServer

FANSHOT = Path(sys.executable).with_name("fanshot")
SUPPORT = str(Path(__file__).parent)

# What a fork server imports. Only commands that use an `hf:` model get torch, which takes seconds to import.
COMMAND_MODULES = (
    "fanshot.cli.app",
    "fanshot.backends.api.backend",
    "fanshot.backends.api.providers",
    "fanshot.benchmarks.flare.task",
    "fanshot.engine.migrations.feature",
    "fanshot.engine.tasks.classify.task",
    "fanshot.engine.tasks.prompts.task",
    "jinja2",
    "pandas",
    "pyarrow.acero",
    "pyarrow.dataset",
    "scipy.stats",
    "sklearn.linear_model",
    "sklearn.metrics",
)
_HF_MODULES = (*COMMAND_MODULES, "fanshot.backends.hf.backend", "transformers.models.llama.modeling_llama")

# Python and the libraries read variables with these prefixes as they start, which is too early for a forked child.
_STARTUP_VARIABLES = ("PYTHON", "COLUMNS", "LANG", "LC_", "NO_COLOR", "FORCE_COLOR", "HF_", "OMP_", "TMPDIR", "VLLM_")


def _environment(added=None):
    return {**os.environ, "PYTHONPATH": SUPPORT, "COLUMNS": "80", **(added or {})}


def _startup_part(environment):
    return {name: value for name, value in environment.items() if name.startswith(_STARTUP_VARIABLES)}


_FIRST_ENVIRONMENT = _environment()


@cache
def _fork_server(modules):
    server = ForkServer(modules, _FIRST_ENVIRONMENT)
    atexit.register(server.close)
    return server


def start(*arguments, env=None, **options):
    """Start the command and return its process. `env` adds to the environment, and `options` go to `Popen`."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    return subprocess.Popen([FANSHOT, *map(str, arguments)], env=_environment(env), **options)


def finish(process, code=0, timeout=TIMEOUT_SECONDS):
    """Wait for a process, check that it exits with `code`, and return what it printed."""
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == code, stderr
    return subprocess.CompletedProcess(process.args, code, stdout, stderr)


def fanshot(*arguments, code=0, env=None, cwd=".", **options):
    """Run the command to its end, check that it exits with `code`, and return what it printed.

    It is forked, unless it needs further `options` of `Popen`, or a variable that is read at start-up.
    """
    environment = _environment(env)
    if options or _startup_part(environment) != _startup_part(_FIRST_ENVIRONMENT):
        return finish(start(*arguments, env=env, cwd=cwd, **options), code)

    argv = [str(word) for word in (FANSHOT, *arguments)]
    modules = COMMAND_MODULES
    if _uses_hf(argv, cwd):
        modules = _HF_MODULES
    result = _fork_server(modules).run(argv, environment, Path(cwd).absolute())
    assert result.returncode == code, result.stderr
    return result


def _uses_hf(argv, cwd):
    """Return whether the command names an `hf:` model, or resumes a run that has one."""
    if argv[1:2] == ["resume"]:
        manifests = [Path(cwd, word, "run.json") for word in argv[2:3]]
        return any(path.exists() and b'"hf:' in path.read_bytes() for path in manifests)
    return any(word.startswith("hf:") for word in argv)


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
