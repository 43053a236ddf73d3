"""The study of docs/extending.md, installed as another package would install it."""

import re
import tomllib
from pathlib import Path

import pytest
from commands import SUPPORT, fanshot, fanshot_json, refusal
from scripted import rows_in

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text()
TOY = ["--model", "scripted:toy"]


@pytest.fixture
def installed(tmp_path):
    """The options with which a command finds the package."""
    [code] = [block for block in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL) if "Task(" in block]
    [entry] = [block for block in re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL) if "fanshot.studies" in block]
    [(name, target)] = tomllib.loads(entry)["project"]["entry-points"]["fanshot.studies"].items()
    (info := tmp_path / "site/mine-0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 0\n")
    (info / "entry_points.txt").write_text(f"[fanshot.studies]\n{name} = {target}\n")
    (tmp_path / "site/my_package.py").write_text(code)
    return {"cwd": tmp_path, "env": {"PYTHONPATH": f"{SUPPORT}:{tmp_path / 'site'}"}}


def test_it_gets_its_command_resume_summary_and_report(installed, tmp_path):
    assert re.search(r"sums +Ask for the sums", fanshot("--help", **installed).stdout)
    dying = installed | {"env": installed["env"] | {"SCRIPTED_LIFE": "2"}}
    fanshot("sums", *TOY, "--count", 5, "--max-tokens", 4, "--concurrency", 1, code=3, **dying)
    assert fanshot_json("status", "runs/sums", **installed)["pending"] == 3
    assert re.search(r"\d of 5 are right", fanshot("resume", "runs/sums", **installed).stdout)
    assert [row["status"] for row in rows_in(tmp_path / "runs/sums")] == ["ok"] * 5
    assert "Right sums" in (tmp_path / "runs/sums/report/index.html").read_text()
    assert "install the package" in refusal("status", tmp_path / "runs/sums")


def test_a_sweep_takes_its_options_as_keys(installed, tmp_path):
    (tmp_path / "s.toml").write_text('models = ["scripted:toy"]\n[[studies]]\ncommand = "sums"\ncount = 2\n')
    assert fanshot_json("sweep", "s.toml", **installed)["studies"]["sums"]["ok"] == 2


@pytest.mark.quick_cases(cause=["no_such_module"])
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("import pyarrow as pa", "import no_such_module", "no_such_module"),
        ("command: Command", "command: 'Missing'", "Missing"),
        ("count", "seed", "option 'seed'"),
        ("= 10)", "= Option(10))", "Annotated"),
        ("return Dataset", "Dataset", "must return a Dataset"),
    ],
)
def test_a_broken_one_is_named_and_stops_no_other(installed, tmp_path, old, new, cause):
    module = tmp_path / "site/my_package.py"
    module.write_text(module.read_text().replace(old, new))
    assert cause in refusal("sums", *TOY, **installed)
    assert "flare" in fanshot("--help", **installed).stdout
