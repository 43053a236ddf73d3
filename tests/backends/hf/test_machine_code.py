"""How the CPU kernels are compiled, kept and run. Code for other processors is only compiled and read, never run."""

import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from models import Reference, Watched, tokens

from fanshot.backends.hf import attention, cpu_kernels
from fanshot.backends.hf.cpu_kernels import machine_code, threads
from fanshot.backends.hf.cpu_kernels.target import Target
from fanshot.backends.hf.models import operators

TARGET = Target.of_this_machine("float32")


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """The targets that a stand-in for the compiler is given. The cache starts empty."""
    targets = []

    def run_compiler(target):
        targets.append(target)
        time.sleep(0.05)  # Starts at the same time then overlap.
        return target.to_json().encode()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(machine_code, "run_compiler", run_compiler)
    return targets


def test_starts_at_the_same_time_compile_once(compiled):
    with ThreadPoolExecutor(4) as pool:
        codes = list(pool.map(machine_code.machine_code, [TARGET] * 8))
    assert codes == [TARGET.to_json().encode()] * 8
    assert compiled == [TARGET]


def test_machines_that_share_a_home_folder_keep_their_own_code(compiled):
    targets = [
        TARGET,
        replace(TARGET, features="-avx2"),
        replace(TARGET, cpu="other"),
        replace(TARGET, dtype="bfloat16"),
    ]
    for target in targets * 2:
        assert machine_code.machine_code(target) == target.to_json().encode()
    assert compiled == targets


def test_an_edit_of_any_file_compiles_again(compiled, monkeypatch, tmp_path):
    source = shutil.copytree(machine_code._SOURCE_FOLDER, tmp_path / "source")
    monkeypatch.setattr(machine_code, "_SOURCE_FOLDER", source)
    files = list(source.rglob("*.py"))
    assert source / "language/tiles.py" in files
    machine_code.machine_code(TARGET)
    for file in files:
        file.write_text(file.read_text() + "\n")
        machine_code.machine_code(TARGET)
    assert len(compiled) == 1 + len(files)


@pytest.mark.parametrize("kept_bytes", [0, 20, -1])
def test_a_damaged_file_is_replaced(compiled, tmp_path, kept_bytes):
    code = machine_code.machine_code(TARGET)
    [file] = tmp_path.rglob("*.bin")
    file.write_bytes(file.read_bytes()[:kept_bytes])
    assert machine_code.machine_code(TARGET) == machine_code.machine_code(TARGET) == code
    assert len(compiled) == 2


def test_a_file_with_one_changed_byte_is_replaced(compiled, tmp_path):
    code = machine_code.machine_code(TARGET)
    [file] = tmp_path.rglob("*.bin")
    file.write_bytes(file.read_bytes().replace(b"float32", b"float33"))
    assert machine_code.machine_code(TARGET) == code
    assert len(compiled) == 2


def test_a_cache_that_cannot_be_written_costs_only_time(compiled, tmp_path, caplog):
    (tmp_path / "cache").write_text("A file is in the folder's place.")
    assert machine_code.machine_code(TARGET) == TARGET.to_json().encode()
    assert "each start compiles them" in caplog.text


@pytest.mark.parametrize("lacking", ["Numba", "OpenMP"])
async def test_without_the_kernels_the_answers_are_the_same(tiny, monkeypatch, tmp_path, caplog, lacking):
    if lacking == "Numba":
        (tmp_path / "numba.py").write_text("raise ImportError('Numba is not installed')")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    else:
        monkeypatch.setattr(threads.ctypes, "CDLL", lambda path: object())
        threads.openmp_parallel.cache_clear()
    kernels = cpu_kernels.cpu_kernels.__wrapped__(torch.float32)
    assert kernels is None
    assert re.search(f"CPU kernels are unavailable .*{lacking}", caplog.text)

    monkeypatch.undo()
    for module in (attention, operators):
        monkeypatch.setattr(module, "cpu_kernels", lambda dtype: kernels)
    async with Watched(tiny("qwen3")) as watched:
        await watched.ask([tokens(100, 0) + tokens(20, n) for n in range(3)], max_tokens=3)
    assert Reference(tiny("qwen3")).error(watched) < 1e-3


def python(code, **variables):
    return subprocess.check_output([sys.executable, "-c", code], env=os.environ | variables, text=True)


def test_a_cached_start_imports_no_numba_and_starts_no_threads_of_its_own():
    machine_code.machine_code(TARGET)
    code = """
import sys, psutil, torch
from fanshot.backends.hf.models.operators import Operators
Operators(torch.device("meta"), torch.float32)
print("llvmlite" in sys.modules)

torch.set_num_threads(3)
torch.ones(1 << 20).exp()
threads_before = psutil.Process().num_threads()
assert Operators(torch.device("cpu"), torch.float32)._cpu
print("numba" in sys.modules, psutil.Process().num_threads() - threads_before)
"""
    assert python(code).split() == ["False", "False", "0"]


@pytest.mark.exhaustive
def test_compiling_needs_no_program_but_python_and_ignores_the_users_numba_settings(tmp_path):
    code = """
import torch
from fanshot.backends.hf.models.operators import Operators
assert Operators(torch.device("cpu"), torch.float32)._cpu
"""
    python(code, XDG_CACHE_HOME=str(tmp_path), PATH="", NUMBA_DISABLE_JIT="1")
    assert len(list(tmp_path.rglob("*.bin"))) == 1


X86 = "x86_64-unknown-linux-gnu"
AVX512 = "+avx,+avx2,+fma,+avx512f,+avx512bw,+avx512vl,+avx512bf16"


def inner_loops(assembly):
    """Return the instructions of each loop that has no label or branch within it."""
    loops = []
    for label, body in re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)+)", assembly, re.MULTILINE):
        instructions, branches_back, _ = body.partition(f"{label}\n")
        if branches_back:
            loops.append(instructions)
    return loops


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("target", "instruction", "sums"),
    [
        (Target.of(X86, "znver3", "+avx,+avx2,+fma", "float32"), r"vfmadd\w+ps.*ymm", 12),
        (Target.of(X86, "znver5", AVX512, "bfloat16"), r"vdpbf16ps.*zmm", 24),
        (Target.of(X86, "sapphirerapids", AVX512, "float32"), r"vfmadd\w+ps.*zmm", 24),
        (Target.of("aarch64-unknown-linux-gnu", "neoverse-v1", "+neon", "bfloat16"), r"fmla\s+v\d+\.4s", 24),
    ],
    ids=["Zen 3", "Zen 5", "Sapphire Rapids", "Neoverse V1"],
)
def test_the_products_keep_their_sums_in_registers(target, instruction, sums):
    loops = inner_loops(machine_code.run_compiler(target, "--assembly").decode())
    widest = [loop for loop in loops if len(re.findall(instruction, loop)) == sums]
    assert len(widest) == 3  # The linear layer has one product, and attention has two.
    for loop in widest:
        assert not re.search(r"%rsp|\[sp\b", loop)
        assert len(loop.splitlines()) <= sums + 24  # The others load, count and prefetch.
