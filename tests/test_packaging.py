import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from scripted import rows_in

ROOT = Path(__file__).parents[1]


def call(*arguments, **options):
    return subprocess.run(list(map(str, arguments)), check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.quick_cases(source=["wheel"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_a_sweep_when_installed_elsewhere(source, tiny, tmp_path):
    checkout, site = tmp_path / "checkout", tmp_path / "site"
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns(".*", "build", "runs", "*.egg-info", "__pycache__"))
    if source == "wheel":
        call(sys.executable, "-m", "build", "--no-isolation", checkout)  # By way of an sdist.
        [target] = checkout.glob("dist/*.whl")
    else:
        for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
            call("git", "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments, cwd=checkout)
        target = f"git+{checkout.as_uri()}"
    call(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target",
        site,
        target,
    )
    shutil.rmtree(checkout)
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"bin", "fanshot"}

    # With -S, the dependencies are found but the editable install is not.
    dependencies = Path(pytest.__file__).parents[1]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(site), str(dependencies)])}
    sweep = ["--languages", "first", "--encodings", "one-one", "--shots", 4, "--tests", 2, "--max-tokens", 2]
    call(
        sys.executable,
        "-S",
        site / "bin/fanshot",
        "flare",
        "--model",
        f"hf:{tiny()}",
        *sweep,
        cwd=tmp_path,
        env=environment,
    )
    assert [row["status"] for row in rows_in(tmp_path / "runs/flare")] == ["ok"] * 4
