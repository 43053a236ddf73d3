"""The typed keywords match the options models, and a type checker uses them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fanshot
import fanshot.engine
from fanshot.backends import LoadKeywords
from fanshot.backends.api.options import ApiKeywords, ApiOptions
from fanshot.backends.hf.options import HfKeywords, HfOptions
from fanshot.backends.ray.options import RayKeywords, RayOptions
from fanshot.backends.vllm.options import VllmKeywords, VllmOptions
from fanshot.engine.api.run import ResumeKeywords
from fanshot.engine.loading.registry import model_options
from fanshot.engine.options import RunKeywords, RunOptions
from fanshot.engine.tasks.classify.options import ClassifyKeywords, ClassifyOptions
from fanshot.engine.tasks.prompts.options import PromptKeywords, PromptOptions

ROOT = Path(__file__).parents[2]
PROGRAM = """\
from pathlib import Path

import fanshot
from fanshot import Request, classify, load, run_prompts, run_prompts_async, stream_prompts

model = load("hf:a", dtype="float32", adapter=Path("lora"))
run_prompts(model, ["Hi"], out="runs", max_tokens=3, temperature=0.5, system="Be brief.", budget_usd=1)
run_prompts([model], Path("rows.csv"), out=Path("runs"), template="{text}")
plan: dict[str, object] = run_prompts(model, [Request("Hi", max_tokens=3)], out="runs", dry_run=True)
classify(model, "a.csv", "b.csv", out="runs", shots=4, seed=1)

run_prompts(model, ["Hi"], out="runs", max_token=3)  # wrong
run_prompts(model, ["Hi"], out="runs", temperature="hot")  # wrong
coroutine = run_prompts_async(model, ["Hi"], out="runs", max_token=3)  # wrong
stream_prompts(model, ["Hi"], out="runs", temperature="hot")  # wrong
classify(model, "a.csv", "b.csv", out="runs", shot=4)  # wrong
load("hf:a", dtyp="float32")  # wrong
Request("Hi", temperature="hot")  # wrong
fanshot.run_prompt  # wrong
"""


@pytest.mark.parametrize(
    ("keywords", "options"),
    [
        (ApiKeywords, ApiOptions),
        (ClassifyKeywords, ClassifyOptions),
        (HfKeywords, HfOptions),
        (PromptKeywords, PromptOptions),
        (RayKeywords, RayOptions),
        (VllmKeywords, VllmOptions),
    ],
)
def test_every_option_has_its_keyword(keywords, options):
    assert keywords.__optional_keys__ == options.declared().keys()


def test_the_runs_options_and_all_of_loads_have_theirs():
    assert RunKeywords.__optional_keys__ | {"dry_run"} == RunOptions.declared().keys()
    assert LoadKeywords.__optional_keys__ == model_options().keys()

    flags = {name: option.flag for name, option in model_options().items()}
    resumable = {name for name, flag in flags.items() if not (flag.hidden or flag.changes_answers)}
    assert ResumeKeywords.__optional_keys__ == {*RunKeywords.__optional_keys__, *resumable, "base_url"}


def test_the_package_has_every_public_name_and_imports_none_until_it_is_used():
    assert set(fanshot.__all__) == {*fanshot.engine.__all__, "load"}
    assert all(getattr(fanshot, name).__doc__ for name in fanshot.__all__)
    code = "import fanshot, sys; print(fanshot.__version__, [n for n in sys.modules if n.startswith('fanshot.')])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "0.3.0 []\n"


@pytest.mark.exhaustive
def test_mypy_flags_a_wrong_keyword_and_no_right_one(tmp_path):
    """The folders are laid out as they install, as for `make lint`, whose cache this shares."""
    package = ROOT / "build/types/fanshot"
    package.mkdir(parents=True, exist_ok=True)
    for source in ("backends", "benchmarks", "cli", "engine", "fanshot/__init__.py"):
        link = package / Path(source).name
        if not link.exists():
            link.symlink_to(Path("../../..", source))

    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", tmp_path / "program.py"]
    report = subprocess.run(
        command, cwd=ROOT, env=os.environ | {"MYPYPATH": "build/types"}, capture_output=True, text=True
    )
    flagged = {int(number) for number in re.findall(r"program.py:(\d+): error", report.stdout)}
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), start=1) if line.endswith("# wrong")}
    assert flagged == wrong, report.stdout
