"""Get the kernels' machine code from the user's cache or from the compiler, and load it into this process.

Numba's own `cache=True` is not used, because it slows every start. To load even one empty function from it, Numba is
imported and sets up its whole compiler. On a Zen 5 that takes 0.4 s, against 0.65 s for `import torch` and 0.02 s for
all of this. It also misses an edit to any file but the kernel's own.

The compiler has a process of its own because Numba's settings and the kernels' constants are global. There Numba's
optimizer can be turned off, which cuts the compiling from 13 s to 5 s, and leaves the user's own Numba code alone.
"""

import hashlib
import logging
import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
from filelock import FileLock

from ....engine.store.disk import atomic_file, user_cache
from .target import TARGET_VARIABLE, Target

log = logging.getLogger(__name__)

_SOURCE_FOLDER = Path(__file__).parent
_COMPILER_TIMEOUT_SECONDS = 300
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def load(target: Target) -> llvm.ExecutionEngine:
    """Return an engine that holds the kernels' code for as long as it lives."""
    code = machine_code(target)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def machine_code(target: Target) -> bytes:
    """Return the kernels as an object file. If the cache cannot be written, each process compiles its own."""
    path = _cache_path(target)
    code = _read(path)
    if code:
        return code

    with ExitStack() as stack:
        # The lock only saves work when several processes start at once. Writing is safe without it.
        with suppress(OSError, NotImplementedError):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock"), timeout=_COMPILER_TIMEOUT_SECONDS))
        code = _read(path)
        if not code:
            log.info("Compiling fanshot's CPU kernels for this processor, which takes a few seconds.")
            code = run_compiler(target)
            _write(path, code)
    return code


def run_compiler(target: Target, *arguments: str) -> bytes:
    """Return what `compiler.py` prints for a target, or raise RuntimeError with its last error."""
    # Settings that are meant for the user's own Numba code, such as NUMBA_DISABLE_JIT, must not reach it.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment[TARGET_VARIABLE] = target.to_json()
    environment["PYTHONPATH"] = os.pathsep.join(map(str, sys.path))
    environment["NUMBA_OPT"] = "0"  # Numba would optimize each function again in each of its callers.
    if target.has("avx512bf16"):  # Numba also makes machine code of its own, and must know that instruction.
        environment["NUMBA_CPU_NAME"] = target.cpu
        environment["NUMBA_CPU_FEATURES"] = target.features

    command = [sys.executable, "-P", "-m", f"{__package__}.compiler", *arguments]
    try:
        result = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=_COMPILER_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired as error:
        raise RuntimeError(f"compiling them took over {_COMPILER_TIMEOUT_SECONDS} seconds") from error
    if result.returncode:
        errors = result.stderr.decode(errors="replace").strip()
        log.debug("The kernels' compiler failed:\n%s", errors)
        last_line = errors.rpartition("\n")[2]
        raise RuntimeError(last_line or f"their compiler exited with {result.returncode}")
    return result.stdout


def _cache_path(target: Target) -> Path:
    """Return a path that depends on all the source and on the processor, since machines may share a home folder."""
    digest = hashlib.sha256(f"{target.to_json()} {llvmlite.__version__}".encode())
    for source in sorted(_SOURCE_FOLDER.rglob("*.py")):
        digest.update(source.read_bytes())
    return user_cache() / "kernels" / f"{target.cpu}-{target.dtype}-{digest.hexdigest()[:32]}.bin"


def _read(path: Path) -> bytes | None:
    """Return the code in a file of the cache, or None if it is missing or damaged. Damaged code could crash."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    code = content[_CHECKSUM_BYTES:]
    if hashlib.sha256(code).digest() != content[:_CHECKSUM_BYTES]:
        return None
    return code


def _write(path: Path, code: bytes) -> None:
    try:
        with atomic_file(path, f"{path.name}.{os.urandom(8).hex()}") as file:
            file.write(hashlib.sha256(code).digest() + code)
    except OSError as error:
        log.warning(
            "The CPU kernels cannot be kept in %s (%s), so each start compiles them. XDG_CACHE_HOME moves that folder.",
            path.parent,
            error.strerror or error,
        )
