"""No key reaches the disk, or an address that its owner did not name."""

import json

import pytest
from commands import invoke, write_prompts
from hosted import PLAIN
from scripted import rows_in

from fanshot.backends import load
from fanshot.engine import UsageError, run_prompts
from fanshot.engine.loading.consent import start_refusal
from fanshot.engine.loading.opening import model_spec_of

SECRET, THEIRS = "hunter2-hunter2", "https://theirs.example/v1"


@pytest.mark.parametrize(
    "body",
    [
        {"auth": {"token": SECRET}},
        {"api_key": SECRET},
        {"providers": [{"name": "a", "accessToken": SECRET}]},
        {"extra_headers": {"X-Custom": SECRET}},
        {"metadata": json.dumps({"password": SECRET})},
        {"metadata": {"properties": {"api_key": SECRET}}},
        {"metadata": {"api_key_2": SECRET}},
        {"db": {"pass": SECRET}},
        {"auth": {"token": 83920174655012}},
        {"vars": [{"name": "api_key", "value": SECRET}]},
        {"source": f"AccountName=a;AccountKey={SECRET}"},
        {"note": f"Bearer {SECRET}"},
        {"callback": f"https://me:{SECRET}@example.com"},
        {"anything": f"{SECRET}-from-the-environment"},
    ],
)
def test_a_credential_in_an_option_is_refused_unseen(server, tmp_path, monkeypatch, body):
    monkeypatch.setenv("OTHER_API_KEY", f"{SECRET}-from-the-environment")
    prompts = write_prompts(tmp_path / "in.jsonl", "a")
    with pytest.raises(UsageError, match="looks like a credential") as refusal:
        invoke("run", prompts, "--model", PLAIN, "--extra-body", json.dumps(body), "--out", tmp_path / "run")
    with pytest.raises(UsageError, match="looks like a credential"):
        run_prompts(load(PLAIN, extra_body=body), ["a"], out=tmp_path / "run")
    assert SECRET not in str(refusal.value)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


def test_an_option_that_only_sounds_like_one_is_taken(server, tmp_path):
    server.rules.validate = False
    schema = {"type": "object", "properties": {"password": {"type": "string"}}}
    body = {"prompt_cache_key": "mine", "stop_token_ids": [1], "thinking": {"budget_tokens": 5}, "guided_json": schema}
    body["documents"] = [{"header": "Intro", "text": "x"}]
    assert run_prompts(load(PLAIN, extra_body=body), ["a"], out=tmp_path)["status"].to_pylist() == ["ok"]


@pytest.fixture
def unfinished(server, sent_to, tmp_path, monkeypatch):
    """A run on a server of its maker's, with a batch still open."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "maker"))
    server.rules.hold = True
    command = ["run", write_prompts(tmp_path / "in.jsonl", "ab"), "--model", PLAIN, "--base-url", THEIRS]
    assert invoke(*command, "--route", "batch", "--no-wait", "--poll-seconds", 0.01, "--out", tmp_path / "run") == 3
    server.rules.hold = False
    sent_to.clear()
    return tmp_path / "run"


def test_its_maker_resumes_it_as_it_is(unfinished, sent_to):
    assert (invoke("resume", unfinished), sent_to) == (0, ["theirs.example"])


@pytest.mark.parametrize("command", ["resume", "cancel"])
def test_anyone_else_must_name_its_server(unfinished, sent_to, tmp_path, monkeypatch, command):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "reader"))
    with pytest.raises(UsageError, match=f"send OPENAI_API_KEY to https://theirs.example.* --base-url {THEIRS}"):
        invoke(command, unfinished)
    with pytest.raises(UsageError, match="only confirms"):
        invoke(command, unfinished, "--base-url", "https://mine.example/v1")
    assert not sent_to
    assert (invoke(command, unfinished, "--base-url", "https://Theirs.example:443/v1/"), sent_to) == (
        0,
        ["theirs.example"],
    )


def test_the_variable_names_it_too_and_a_finished_run_needs_nothing(unfinished, sent_to, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "reader"))
    monkeypatch.setenv("OPENAI_BASE_URL", THEIRS)
    assert invoke("resume", unfinished) == 0
    monkeypatch.delenv("OPENAI_BASE_URL")
    assert (invoke("resume", unfinished), len(sent_to)) == (0, 1)
    assert {row["status"] for row in rows_in(unfinished)} == {"ok"}


def objection_to(model, given, **options):
    backend = load(model, **options)
    return start_refusal(model_spec_of(backend), backend, given)


def test_naming_a_server_for_one_key_names_it_for_no_other(unfinished):
    assert objection_to("openai:a", {}, base_url=THEIRS) is None
    assert "DEEPSEEK_API_KEY" in objection_to("deepseek:a", {}, base_url=THEIRS)


def test_a_recorded_ray_cluster_is_not_joined_unasked():
    cluster = {"ray_address": "theirs:6379"}
    assert "--ray-address theirs:6379" in objection_to("scripted:a", {}, ray=2, **cluster)
    assert objection_to("scripted:a", cluster, ray=2, **cluster) is None
