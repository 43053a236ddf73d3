import json
import shutil
from pathlib import Path

import pytest
from commands import fanshot, fanshot_json, write_prompts
from hosted import statuses
from models import SMOL
from scripted import essence, rows_in

from fanshot.cli.sweep import sweep as sweep_command
from fanshot.engine import UsageError

EXAMPLES = Path(__file__).parents[2] / "examples"
TOP = 'models = ["scripted:toy"]\n'
FLARE = '[[studies]]\ncommand = "flare"\n'


def sweep(tmp_path, text, **options):
    (tmp_path / "s.toml").write_bytes(text.encode() if isinstance(text, str) else text)
    sweep_command({"file": tmp_path / "s.toml", "out": tmp_path / "out", "as_json": True, **options})


def test_studies_equal_their_commands_and_each_model_loads_once(tmp_path):
    (tmp_path / "files").mkdir()
    write_prompts(tmp_path / "files/in.jsonl", ["a", "FAIL"])
    (tmp_path / "files/s.toml").write_text(
        """
        models = ["scripted:toy", {name = "scripted:toy", label = "old", revision = "r0"}]
        seed = 3
        studies = [
            {command = "run", file = "in.jsonl", max-tokens = 1},
            {command = "blm", problems = "causative", languages = ["en"], items = 1, models = "old", judge = "old"},
        ]
        """
    )
    env = {"SCRIPTED_LOG": str(tmp_path / "log")}
    result = fanshot("sweep", "files/s.toml", cwd=tmp_path, env=env, code=3)
    assert "Incomplete: run. To carry on: fanshot sweep files/s.toml" in result.stderr
    assert [event for event in (tmp_path / "log").read_text().split() if len(event) < 9] == ["start", "close"] * 2
    assert {row["model"] for row in rows_in(tmp_path / "runs/s/blm")} == {"old", "scripted:toy (judge)"}

    (tmp_path / "log").unlink()
    assert fanshot_json("sweep", "files/s.toml", cwd=tmp_path, env=env | {"SCRIPTED_MENDED": "1"})["complete"]
    assert len((tmp_path / "log").read_text().split()) == 2 * 3
    alone = ["run", "files/in.jsonl", "--model", "scripted:toy", "--seed", 3, "--max-tokens", 1]
    fanshot(*alone, cwd=tmp_path, env={"SCRIPTED_MENDED": "1"})
    assert essence(rows_in(tmp_path / "runs/s/run"))[:2] == essence(rows_in(tmp_path / "runs/in"))


def test_the_hosted_example_plans_and_runs_within_its_budgets(server, tmp_path, capsys):
    text = (EXAMPLES / "hosted.toml").read_text().replace("rpm = 500", "poll_seconds = 0.01")
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    sweep(tmp_path, text.replace("\n", "\r\n").encode("utf-16"), dry_run=True)
    plans = json.loads(capsys.readouterr().out)["studies"]
    assert {name: [model["requests"] > 0 for model in plan["models"]] for name, plan in plans.items()} == {
        "tickets": [True] * 3,
        "flare": [True] * 2,
    }
    assert (server.calls, (tmp_path / "out").exists()) == ([], False)
    server.rules.answer = lambda turns: '{"label": "login"}' if "Classify" in turns[0][1] else "1"
    sweep(tmp_path, text)
    summaries = json.loads(capsys.readouterr().out)["studies"].values()
    assert [(summary["ok"], summary["budget_usd"]) for summary in summaries] == [(54, 0.5), (80, 1)]
    assert sum(summary["spent_usd"] for summary in summaries) == pytest.approx(server.bill_usd)


def test_the_local_example_runs(tiny, tmp_path):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    sweep(tmp_path, (EXAMPLES / "local.toml").read_text().replace(SMOL, str(tiny())), as_json=False)
    rows = {name: rows_in(tmp_path / "out" / name) for name in ("tickets", "triage", "flare", "blm")}
    assert list(map(statuses, rows.values())) == [{"ok": count} for count in (18, 18, 20, 8)]
    assert {tuple(json.loads(row["text"])) for row in rows["triage"]} == {("team", "urgent")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('modles = ["a"]\n', "line 1: unknown key 'modles'; did you mean 'models'"),
        (TOP + FLARE + 'name = "a"\n' + FLARE + "langauges = []\n", "line 7: .* did you mean 'languages'"),
        (TOP + '[[studies]]\ncomand = "flare"\n', "line 3: .* did you mean 'command'"),
        (TOP + '[[studies]]\ncommand = "flair"\n', "line 3: unknown command 'flair'; did you mean 'flare'"),
        ('[[models]]\nname = "a"\nbase_ulr = "b"\n' + FLARE, "line 3: .* did you mean 'base_url'"),
        (TOP + FLARE + 'models = ["scripted:tyo"]\n', "line 4: unknown model .* did you mean 'scripted:toy'"),
        (TOP, "line 1: studies must list one or more"),
        ('models = "big"\n[[studies]]\ncommand = "blm"\njudge = "bigg"\n', "line 4: .* did you mean 'big'"),
        (TOP + FLARE + FLARE, "line 4: 'flare' comes twice"),
        (TOP + FLARE + 'name = "../up"\n', "line 4: a study's name becomes its folder's"),
        (TOP + FLARE + 'tests = "ten"\n', "line 4: tests must be a whole number, not 'ten'"),
        (TOP + FLARE + "tests = 0\n", "line 4: tests must be 1 or more"),
        (TOP + FLARE + 'route = "batch"\n', "line 4: route is a model's setting"),
        ("budget = 5\n" + TOP + FLARE, "line 1: a budget caps one study's folder"),
        (TOP + '[[studies]]\ncommand = "run"\n', "line 2: a run study needs the key file"),
        (TOP + FLARE + 'data = "C:\\Users"\n', "line 4: not valid TOML .*single quotes"),
        (TOP + "a = [", "line 2: not valid TOML"),
        ("a = " + "[" * 5000, "is nested too deeply"),
        ("a." * 50_000 + "a = 1", "line 1: it is nested too deeply"),
        ("#" * 1_000_001, "line 1: a sweep file may have"),
        (TOP + FLARE + '[[studies]]\ncommand = "run"\nfile = "no.csv"\n', "line 4, study run: no.csv does not exist"),
        (TOP + FLARE + 'languages = "frist"\n', "line 2, study flare: Unknown language 'frist'"),
    ],
    ids=lambda value: value[-40:],
)
def test_a_mistake_is_named_with_its_line_before_anything_runs(tmp_path, text, message):
    with pytest.raises(UsageError, match=rf"s\.toml,? {message}"):
        sweep(tmp_path, text)
    assert not (tmp_path / "out").exists()


def test_a_folder_of_other_things_is_refused(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/thesis.tex").touch()
    with pytest.raises(UsageError, match="is not a fanshot sweep"):
        sweep(tmp_path, TOP + FLARE)
