"""Runs each study under a seeded series of faults, and compares its rows with those of an unbroken run.

`make endurance` runs this file as a script, for several seeds.
"""

import itertools
import os
import resource
import signal
import sys
from collections import Counter
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from hosted import GEMINI, HAIKU, LUNA, hurry
from scripted import essence, rows_in

from fanshot.cli import execute
from fanshot.cli.main import main
from fanshot.engine.hosted.batch import stages as batch_job
from fanshot.engine.store import compaction
from fanshot.engine.store.frames import scan_frames
from fanshot.engine.store.journal import Journal, Kind

EXAMPLES = Path(__file__).parents[2] / "examples"
STUDIES = {
    "flare": ["--languages", "first,parity", "--encodings", "many-one", "--shots", 4, "--tests", 15],
    "equivalence": ["--conditions", "random", "--instances", 2, "--test-non-learners"],
    "blm": ["--problems", "causative", "--languages", "en", "--items", 5, "--prompts", "letter", "--dialogue"],
    "classify": ["--examples", EXAMPLES / "labelled.csv", "--inputs", "inputs.csv", "--shots", 6],
}
HOSTED = {
    "flare": (LUNA, "batch"),
    "equivalence": (LUNA, "live"),
    "blm": (GEMINI, "live"),
    "classify": (HAIKU, "batch"),
}
# The exit code of a command that each fault stops.
CODES = {"SIGKILL": -signal.SIGKILL, "SIGTERM": 143, "full disk": 3, "dying backend": 3}
BROKEN_RESPONSES = ["reset", "cut", 502]
DAMAGE = "damaged journal"
PROVIDER = "provider fault"


def endure(study, seed, server, scratch, rounds=1):
    """Check that a study gives the same rows under faults as without. Return how many faults of each kind struck.

    A round has one fault of each kind, while the provider fails one call in ten.
    """
    rng = Random(f"{study} {seed}")
    model, route = HOSTED[study]
    (scratch / "inputs.csv").write_text("text\n" + "".join(f"Order {number} is late.\n" for number in range(60)))
    command = [study, *STUDIES[study], "--model", "scripted:toy", "--model", model, "--route", route, "--seed", seed]
    command += ["--poll-seconds", 0.01, "--timeout", 0.5]

    unbroken = scratch / "whole"
    _set_fault_rate(server, 0)
    _attempt(scratch, command, unbroken, rng)

    out = scratch / "run"
    struck = Counter()
    _set_fault_rate(server, 0.1)
    earlier_provider_faults = server.faults.total()
    for _ in range(rounds):
        if route == "live":
            server.inject("complete", rng.choice(BROKEN_RESPONSES), after=True)
        else:
            server.inject("create", rng.choice(BROKEN_RESPONSES), after=True)

        for fault in rng.sample(list(CODES), len(CODES)):
            code = _attempt(scratch, [*command, "--concurrency", 2], out, rng, fault)
            struck[fault] += int(code != 0)
        struck[DAMAGE] += int(_damage_journal(out, rng))

    _attempt(scratch, command, out, rng)
    struck[PROVIDER] = server.faults.total() - earlier_provider_faults
    assert essence(rows_in(out)) == essence(rows_in(unbroken))
    assert {row["status"] for row in rows_in(out)} <= {"ok", "unusable"}
    return struck


def _set_fault_rate(server, rate):
    server.rules.fault_rate = rate
    server.rules.line_fault_rate = rate


def _attempt(scratch, command, folder, rng, fault=None):
    """Run the command once, with the fault at a random step. Check how it behaved, and return its exit code."""
    from victim import exit_code

    stored = Journal(folder / "journal")
    log = scratch / "asked"
    log.write_text("")
    code = exit_code(_run_with_fault, scratch, [*command, "--out", folder], fault, rng.randint(1, 12))

    asked_keys = [bytes.fromhex(event) for event in log.read_text().split() if len(event) == 64]
    assert not any(stored.has(Kind.REPLY, key) for key in asked_keys), "a stored reply was asked for again"
    output = (scratch / "output").read_text()
    assert "Traceback" not in output, output
    assert code in (0, CODES.get(fault, 0)), output
    return code


def _damage_journal(folder, rng):
    """Flip a bit of a journal segment, zero a stretch of it, or cut its end off. Return whether a frame was lost."""
    segments = [path for path in sorted(folder.glob("journal/*.journal")) if any(scan_frames(path))]
    if not segments:
        return False

    path = rng.choice(segments)
    content = path.read_bytes()
    frames = list(scan_frames(path))
    offset = rng.choice(frames)[0] + rng.randrange(64)

    bit = 1 << rng.randrange(8)
    flipped_tail = bytes([content[offset] ^ bit]) + content[offset + 1 :]
    zeroed_tail = bytes(4096) + content[offset + 4096 :]
    path.write_bytes(content[:offset] + rng.choice([flipped_tail, zeroed_tail, b""]))
    return len(list(scan_frames(path))) < len(frames)


def _run_with_fault(environment, scratch, arguments, fault, step):
    """Run the real command, without its report. `step` counts syncs of the disk, or calls to a dying backend."""
    os.environ.update(environment, SCRIPTED_LOG=str(scratch / "asked"), SCRIPTED_DELAY="0.002")
    os.chdir(scratch)
    hurry(setattr)
    batch_job.MISSING_SECONDS = 1  # Two faults in a row must not pass for a batch that is gone.
    compaction.MAX_SEGMENTS = 2
    execute.refresh_report = lambda *arguments: None

    if fault == "dying backend":
        os.environ["SCRIPTED_LIFE"] = str(step)
    elif fault is not None:
        _strike_at_sync(fault, step)

    sys.argv[1:] = map(str, arguments)
    with (scratch / "output").open("w") as output:
        sys.stdout = sys.stderr = output
        main()


def _strike_at_sync(fault, step):
    """Make the disk fill up, or a signal arrive, just before the given call of `os.fsync`."""
    syncs = itertools.count(1)
    real_fsync = os.fsync

    def fsync(descriptor):
        if next(syncs) == step:
            if fault == "full disk":
                resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
            else:
                os.kill(os.getpid(), getattr(signal, fault))
        real_fsync(descriptor)

    os.fsync = fsync


if __name__ == "__main__":
    from endurance import endure  # A child finds its function by the module's name, which cannot be __main__.
    from standin import StandIn

    total = Counter()
    for seed, study in itertools.product(range(int(sys.argv[1])), STUDIES):
        with StandIn(seed=seed, validate=False) as server, TemporaryDirectory() as scratch:
            os.environ.update(server.env)
            total += endure(study, seed, server, Path(scratch), rounds=3)
        print(f"{study}, seed {seed}: the same rows. Faults so far: {dict(total)}", flush=True)
