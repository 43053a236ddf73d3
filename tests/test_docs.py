import csv
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from commands import fanshot

from fanshot.benchmarks.flare import LANGUAGES
from fanshot.cli.sweep_file import read_sweep
from fanshot.engine.tasks.prompts.table import PromptTable

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.quick_cases(page=["README.md"])
@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("README.md", "Paris"),
        (
            "docs/python.md",
            r"Paris.*Tokyo.*\n17 printer ok .\w[^\n]*\n42 laptop ok .\w[^\n]*\n"
            r"True 2\nruns/capitals/report/index.html\n8\n.*Lima.*\nYes",
        ),
        ("docs/extending.md", r"Paris.*Tokyo.*\n\['HELLO', 'WORLD'\]"),
        ("docs/languages.md", "True"),
    ],
)
def test_the_python_examples_run(page, expected, tmp_path):
    code = "\n".join(blocks(page, "python"))
    assert re.search(
        expected, subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True), re.DOTALL
    )


@pytest.mark.exhaustive
def test_the_classification_example_beats_chance(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for command in blocks("docs/classify.md", "sh")[0].replace("\\\n", "").splitlines():
        fanshot(*shlex.split(command)[1:], cwd=tmp_path)
    with (tmp_path / "predictions.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["id"] for row in rows] == [f"{number:03}" for number in range(1, 19)]
    assert sum(row["predicted"] == row["label"] for row in rows) > 9


def test_every_language_is_listed_with_a_true_example():
    rows = re.findall(r"^\| `([\w-]+)` \|.*\| `(.*)` \|$", (ROOT / "docs/languages.md").read_text(), re.MULTILINE)
    assert [name for name, example in rows if LANGUAGES[name].accepts(example)] == list(LANGUAGES)


def test_the_example_files_read(tmp_path):
    (tmp_path / "rows").write_text(blocks("docs/prompts.md", "json")[0])
    paths = [ROOT / "examples/reviews.jsonl", ROOT / "examples/batch.jsonl", tmp_path / "rows"]
    assert [len(PromptTable(path).read()) for path in paths] == [3, 3, 2]
    (tmp_path / "sweep.toml").write_text(blocks("docs/sweeps.md", "toml")[0])
    assert [len(command.models) for command in read_sweep(tmp_path / "sweep.toml").commands.values()] == [2, 1]
