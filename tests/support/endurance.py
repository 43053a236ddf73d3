"""Each study is run under a seeded series of faults, and then compared with an unbroken run. `make endurance`."""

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
CODES = {"SIGKILL": -signal.SIGKILL, "SIGTERM": 143, "full disk": 3, "dying backend": 3}
BREAKS = ["reset", "cut", 502]
DAMAGE, PROVIDER = "damaged journal", "provider fault"


def endure(study, seed, server, scratch, rounds=1):
    """Return how many faults of each kind struck. A round has one of each, while the provider fails one call in ten."""
    from victim import exit_code

    rng, struck, out, (model, route) = Random(f"{study} {seed}"), Counter(), scratch / "run", HOSTED[study]
    (scratch / "inputs.csv").write_text("text\n" + "".join(f"Order {number} is late.\n" for number in range(60)))
    command = [study, *STUDIES[study], "--model", "scripted:toy", "--model", model, "--route", route, "--seed", seed]
    command += ["--poll-seconds", 0.01, "--timeout", 0.5]

    def attempt(folder, fault=None, *more):
        stored, log = Journal(folder / "journal"), scratch / "asked"
        log.write_text("")
        code = exit_code(_run, scratch, [*command, "--out", folder, *more], fault, rng.randint(1, 12))
        asked = [bytes.fromhex(key) for key in log.read_text().split() if len(key) == 64]
        assert not any(stored.has(Kind.REPLY, key) for key in asked), "a stored reply was asked for again"
        assert "Traceback" not in (output := (scratch / "output").read_text()), output
        assert code in (0, CODES.get(fault, 0)), output
        return code

    server.rules.fault_rate = server.rules.line_fault_rate = 0
    attempt(scratch / "whole")
    server.rules.fault_rate = server.rules.line_fault_rate = 0.1
    before = server.faults.total()
    for _ in range(rounds):
        server.inject("complete" if route == "live" else "create", rng.choice(BREAKS), after=True)
        for fault in rng.sample(list(CODES), len(CODES)):
            struck[fault] += attempt(out, fault, "--concurrency", 2) != 0
        struck[DAMAGE] += _damage(out, rng)
    attempt(out)
    struck[PROVIDER] = server.faults.total() - before
    assert essence(rows_in(out)) == essence(rows_in(scratch / "whole"))
    assert {row["status"] for row in rows_in(out)} <= {"ok", "unusable"}
    return struck


def _damage(folder, rng):
    """Flip a bit, zero a stretch or cut the end off. Return whether that cost a frame."""
    if not (segments := [path for path in sorted(folder.glob("journal/*.journal")) if any(scan_frames(path))]):
        return False
    path = rng.choice(segments)
    sound, frames = path.read_bytes(), list(scan_frames(path))
    at = rng.choice(frames)[0] + rng.randrange(64)
    flipped = bytes([sound[at] ^ 1 << rng.randrange(8)])
    path.write_bytes(sound[:at] + rng.choice([flipped + sound[at + 1 :], bytes(4096) + sound[at + 4096 :], b""]))
    return len(list(scan_frames(path))) < len(frames)


def _run(environment, scratch, arguments, fault, step):
    """The real command, less its report. The fault comes at that sync of the disk, or that call to the backend."""
    os.environ.update(environment, SCRIPTED_LOG=str(scratch / "asked"), SCRIPTED_DELAY="0.002")
    os.chdir(scratch)
    hurry(setattr)
    batch_job.MISSING_SECONDS = 1  # Two faults in a row must not pass for a batch that is gone.
    execute.refresh_report, compaction.MAX_SEGMENTS = lambda *arguments: None, 2
    steps, sync = itertools.count(1), os.fsync

    def syncing(descriptor):
        if next(steps) == step:
            if fault == "full disk":
                resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
            elif fault in ("SIGKILL", "SIGTERM"):
                os.kill(os.getpid(), getattr(signal, fault))
        sync(descriptor)

    os.fsync = syncing
    if fault == "dying backend":
        os.environ["SCRIPTED_LIFE"] = str(step)
    sys.argv[1:] = map(str, arguments)
    with (scratch / "output").open("w") as output:
        sys.stdout = sys.stderr = output
        main()


if __name__ == "__main__":
    from endurance import endure  # The victims must find their work by a module's name.
    from standin import StandIn

    total = Counter()
    for seed, study in itertools.product(range(int(sys.argv[1])), STUDIES):
        with StandIn(seed=seed, validate=False) as server, TemporaryDirectory() as scratch:
            os.environ.update(server.env)
            total += endure(study, seed, server, Path(scratch), rounds=3)
        print(f"{study}, seed {seed}: the same rows. Faults so far: {dict(total)}", flush=True)
