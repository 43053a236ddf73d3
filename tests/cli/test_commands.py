import json
import os
import pty
import re
import shutil
from contextlib import suppress

import pytest
from commands import fanshot, fanshot_json, invoke, refusal, start, write_prompts
from scripted import rows_in
from typer.testing import CliRunner

from fanshot.cli.app import make_app
from fanshot.cli.overview import overview_app

TOY = ["--model", "scripted:toy"]
SMALL = ["--languages", "first,", "--languages", "missing-duplicate-string", "--shots", 4, "--tests", 4]


def test_a_sweep_ends_with_its_accuracy_in_80_columns(tmp_path):
    result = fanshot("flare", *TOY, *SMALL, cwd=tmp_path)
    rows = rows_in(tmp_path / "runs/flare")
    assert len(rows) == 2 * 6 * 2 * 4
    cells = [rows[start : start + 4] for start in range(48, 96, 8)]
    expected = ["missing-duplicate-string", *(f"{sum(row['correct'] for row in cell) / 4:.2f}" for cell in cells)]
    assert expected in [line.split() for line in result.stdout.splitlines()]
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert re.search(r"With no model: 5-NN [01]\.\d\d, naive Bayes", result.stdout)
    assert "96/96 done" in result.stderr
    assert "\x1b" not in result.stdout + result.stderr
    assert fanshot("status", "runs/flare", cwd=tmp_path).stdout == result.stdout
    (tmp_path / "runs/flare/results.parquet").unlink()
    assert "To write the results: fanshot resume" in fanshot("status", "runs/flare", cwd=tmp_path).stdout
    [job] = json.loads((tmp_path / "runs/flare/run.json").read_text())["jobs"]
    assert list(job["draws"]["symbol_maps"]["first"]["words"]) == ["0", "1"]


def test_a_dry_run_foretells_the_run_and_writes_nothing(tmp_path):
    command = ["flare", *TOY, *SMALL, "--max-tokens", 8, "--max-model-len", 900, "--out", tmp_path / "run"]
    [plan] = fanshot_json(*command, "--dry-run")["models"]
    assert f"{len(plan['overflow'])} items will overflow" in fanshot(*command, "--dry-run").stdout
    assert not list(tmp_path.iterdir())

    result = fanshot(*command, "--json")
    summary = json.loads(result.stdout)
    assert plan["overflow"] == [row["id"] for row in rows_in(tmp_path / "run") if row["status"] == "context_overflow"]
    assert summary["complete"]
    assert "did not fit the context" in result.stderr
    assert sum(cell["strings"] - cell["answered"] for cell in summary["cells"]) == len(plan["overflow"]) > 0
    assert fanshot_json("resume", tmp_path / "run", "--max-model-len", plan["context_needed"])["ok"] == 96


def test_failed_rows_exit_3_and_resume_needs_no_input(tmp_path):
    prompts = write_prompts(tmp_path / "in.jsonl", ["fine", "FAIL"])
    result = fanshot("run", prompts, *TOY, "--model", "scripted:other", cwd=tmp_path, code=3)
    assert "2 rows failed: ValueError: asked to fail" in result.stdout
    prompts.unlink()
    moved = shutil.move(tmp_path / "runs/in", tmp_path / "moved")
    fanshot("resume", moved, env={"SCRIPTED_MENDED": "1"})
    assert len(list((moved / "items").iterdir())) == 1
    assert [(row["model"], row["id"], row["status"]) for row in rows_in(moved)] == [
        (f"scripted:{name}", id, "ok") for name in ("toy", "other") for id in ("p0", "p1")
    ]


def test_a_dead_backend_exits_3_with_one_message(tmp_path):
    prompts = write_prompts(tmp_path / "in.jsonl", [f"{n} DIE" for n in range(50)])
    assert fanshot("run", prompts, *TOY, cwd=tmp_path, code=3).stderr.count("The backend died.") == 1


def test_a_run_keeps_its_revision_until_told_otherwise(tmp_path):
    command = ["run", write_prompts(tmp_path / "in.jsonl", ["a"]), *TOY, "--out", tmp_path / "run"]
    fanshot(*command)
    moved_on = {"SCRIPTED_HEAD": "r2", "SCRIPTED_LOG": str(tmp_path / "log")}
    fanshot(*command, env=moved_on)
    fanshot("resume", tmp_path / "run", env=moved_on)
    assert not (tmp_path / "log").exists()
    fanshot(*command, "--revision", "r2", env=moved_on)
    assert len((tmp_path / "log").read_text().split()) == 3


def test_shuffled_prompts_share_on_hf_and_a_finished_run_loads_no_weights(tiny, tmp_path):
    model = shutil.copytree(tiny(), tmp_path / "model")
    prompts = write_prompts(tmp_path / "in.jsonl", [f"{f'group {n % 4} ' * 100}{n}" for n in range(80)])
    command = ["run", prompts, "--model", "hf:model", "--max-tokens", 2, "--memory", 0.002]
    assert "Loading the model" in fanshot(*command, cwd=tmp_path).stderr
    assert sum(row["cached_tokens"] < 400 for row in rows_in(tmp_path / "runs/in")) == 4
    assert "Loading the model" not in fanshot("resume", tmp_path / "runs/in").stderr
    (model / "chat_template.jinja").write_text("{{ messages[0].content }}")
    assert "is not the model that this run began with" in refusal("resume", tmp_path / "runs/in")


def test_a_cache_that_does_not_hit_is_warned_of(tmp_path):
    prompts = write_prompts(tmp_path / "in.jsonl", [f"{'word ' * 999}{n}" for n in range(10)])
    assert (
        "Only 0% of prompt tokens came from the cache, where 78% or more should have"
        in fanshot("run", prompts, *TOY, cwd=tmp_path).stderr
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["flare", *TOY, "--languages", "frist"], "Unknown language 'frist'; did you mean 'first'?"),
        (["flare", *TOY, "--encodings", "bytes"], "choose from many-one, one-one"),
        (["flare", *TOY, "--prompts", ","], "No prompt is named"),
        (["flare", *TOY, "--data", "nowhere"], "nowhere is not a folder"),
        (["flare", *TOY, "--top-p", 2], "--top-p must be from 0 to 1"),
        (["flare", *TOY, *SMALL, "--memory", 2], "--memory does not apply to scripted models"),
        (["flare", *SMALL, "--model", "nope:x"], "Unknown backend 'nope'"),
        (["flare", *SMALL, "--model", "hf:./nowhere"], "Unknown model './nowhere'"),
        (["run", "[red]\x1b[2J.jsonl", *TOY], r"[red]\x1b[2J.jsonl does not exist"),
        (["flare", *TOY, *SMALL, "--out", "x" * 300], "File name too long"),
        (["run", "caf\udce9.jsonl", *TOY], "is not UTF-8"),
        (["resume", "nowhere"], "No run is recorded"),
        (["status", "."], "No run is recorded"),
    ],
)
def test_a_mistake_gets_one_sentence_and_leaves_nothing(tmp_path, arguments, cause):
    assert cause in refusal(*arguments, cwd=tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_terminal_gets_a_live_display(tmp_path):
    screen, terminal = pty.openpty()
    process = start(
        "flare", *TOY, *SMALL, cwd=tmp_path, stderr=terminal, env={"SCRIPTED_DELAY": "0.1", "TERM": "xterm"}
    )
    os.close(terminal)
    drawn = b""
    with suppress(OSError):  # How a terminal says that the program has left.
        while chunk := os.read(screen, 4096):
            drawn += chunk
    os.close(screen)
    process.communicate()
    text = re.sub(r"\x1b\[[0-9;?]*\w", "", drawn.decode())
    assert re.search(r"━.* \d+/96 0:00:\d\d left\s+[\d,]+ tokens/s · prefix hits 0% · accuracy \d\.\d\d", text)


def test_a_label_outside_the_terminals_encoding_is_escaped(tmp_path):
    (tmp_path / "t.csv").write_text("text,label\na,négatif\nb,bénin\n")
    command = ["classify", "--examples", "t.csv", "--inputs", "t.csv", *TOY]
    assert r"\xe9" in fanshot(*command, cwd=tmp_path, env={"PYTHONIOENCODING": "ascii"}).stdout


def imported_by(*words, **options):
    imports = fanshot(*words, env={"PYTHONPROFILEIMPORTTIME": "1"}, **options).stderr
    return {line.rpartition("|")[2].strip() for line in imports.splitlines()}


def test_help_imports_no_library_of_a_model_or_a_figure():
    imported = imported_by("run", "--help")
    assert "typer" in imported
    assert not imported & {"torch", "transformers", "vllm", "ray", "matplotlib", "genai_prices", "openpyxl"}


def test_the_list_of_commands_needs_no_engine():
    imported = imported_by("--help")
    assert "typer" in imported
    assert not imported & {"fanshot.engine", "pyarrow", "pydantic"}


def test_the_list_of_commands_is_what_their_own_help_says():
    listed = [(command.name, command.help) for command in overview_app().registered_commands]
    assert listed == [(command.name, command.help.split("\n")[0]) for command in make_app().registered_commands]


def test_status_does_not_import_pandas(tmp_path):
    fanshot("run", write_prompts(tmp_path / "in.jsonl", ["Hello"]), *TOY, "--out", tmp_path / "run")
    imported = imported_by("status", tmp_path / "run")
    assert "pyarrow" in imported
    assert "pandas.core" not in imported


def test_every_command_has_an_example_in_its_help():
    for name in (command.name for command in make_app().registered_commands):
        assert re.search(rf"Examples?:\s+fanshot {name}\b", CliRunner().invoke(make_app(), [name, "--help"]).stdout)


def test_a_branch_and_a_model_that_sat_out_keep_their_commit(tmp_path):
    command = ["run", write_prompts(tmp_path / "in.jsonl", ["a"]), "--out", "run-12:30", "--revision", "main"]
    fanshot(*command, *TOY, cwd=tmp_path)
    fanshot(*command, "--model", "scripted:other", cwd=tmp_path)
    fanshot(*command, *TOY, cwd=tmp_path, env={"SCRIPTED_HEAD": "r2", "SCRIPTED_LOG": str(tmp_path / "log")})
    assert not (tmp_path / "log").exists()


def test_a_run_outlives_the_reader_of_its_progress(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    assert fanshot_json("flare", *TOY, *SMALL, cwd=tmp_path, stderr=writer)["ok"] == 96
    os.close(writer)


def test_generated_strings_are_named_in_the_plan_the_summary_and_the_report(tmp_path, capsys):
    command = ["flare", "--model", "scripted:toy", "--languages", "first", "--encodings", "many-one", "--tests", 2]
    for extra in (["--dry-run"], ["--dry-run", "--json"], []):
        assert invoke(*command, "--shots", 2, "--out", tmp_path, *extra) == 0
        assert "The strings are generated" in capsys.readouterr().out
    assert "The strings are generated" in (tmp_path / "report/index.html").read_text()
