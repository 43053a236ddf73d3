"""Every part of a request reaches a local model, or its row says which part could not."""

import json
import shutil

import pytest
from batch_files import AFTER_A_CALL, CALL, NAMED, TOOLS
from templates import template, tokenizer_for, with_template
from tokenizers import processors
from transformers import AutoTokenizer

from fanshot.backends import load
from fanshot.backends.local.tokenizer import ChatTokenizer
from fanshot.backends.migrations import history_of
from fanshot.engine import Reply, Request, RequestError, UsageError, run_prompts
from fanshot.engine.calls import prepare_call

QUESTION = [{"role": "user", "content": "Is it warm in Lima?"}]
IN_OSLO = {"id": "call00002", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
RESULTS_REVERSED = [
    *QUESTION,
    {"role": "assistant", "tool_calls": [CALL, IN_OSLO]},
    {"role": "tool", "tool_call_id": IN_OSLO["id"], "content": "3 degrees"},
    {"role": "tool", "tool_call_id": CALL["id"], "content": "24 degrees"},
]
WITH_A_NAME = [{"role": "user", "name": "Ada", "content": "Hello."}]


def prompt_of(model, request):
    return model.tokenizer.native.decode(prepare_call(model, request, "0" * 64).tokens)


def rendered(name, request):
    native = tokenizer_for(template(name))
    return native.decode(ChatTokenizer(native).for_request(request).prompt_tokens(request.messages))


def with_named_templates(model, folder, templates, **saving):
    shutil.copytree(model, folder)
    (folder / "chat_template.jinja").unlink()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = templates
    tokenizer.save_pretrained(folder, **saving)
    return folder


@pytest.mark.parametrize("as_files", [True, False])
def test_named_templates_are_picked_as_transformers_picks_them(tiny, tmp_path, as_files):
    templates = {"default": template("smollm2"), "tool_use": template("qwen2_5")}
    folder = with_named_templates(tiny(), tmp_path / "model", templates, save_jinja_files=as_files)
    model = load(f"hf:{folder}")
    reference = AutoTokenizer.from_pretrained(folder)
    for settings in ({}, {"tool_choice": NAMED, "tools": TOOLS}, {"tools": TOOLS}):
        request = Request(QUESTION, **settings)
        tools = settings.get("tools")
        expected = reference.apply_chat_template(QUESTION, tools=tools, add_generation_prompt=True, tokenize=False)
        assert prompt_of(model, request) == expected
        assert history_of(model).wrong_in_format_2(request, Reply("", "stop")) == bool(tools)


def test_an_edit_to_a_named_template_makes_another_model(tiny, tmp_path):
    folder = with_named_templates(tiny(), tmp_path / "model", {"default": "a", "tool_use": "b"})
    before = load(f"hf:{folder}")
    (folder / "additional_chat_templates/tool_use.jinja").write_text("c")
    assert load(f"hf:{folder}").identity != before.identity


def test_named_templates_with_no_default_are_refused(tiny, tmp_path):
    folder = with_named_templates(tiny(), tmp_path / "model", {"rag": "a", "tool_use": "b"})
    with pytest.raises(UsageError, match="rag, tool_use, and none named default"):
        load(f"hf:{folder}")


def test_a_template_that_only_the_processor_reads_is_applied(tiny, tmp_path):
    folder = shutil.copytree(tiny("gemma3"), tmp_path / "model")
    (folder / "chat_template.jinja").unlink()
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": "Q: {{ messages[0].content }} A:"}))
    assert prompt_of(load(f"hf:{folder}"), Request("Why?")) == "Q: Why? A:"


def test_a_plain_prompt_begins_with_all_that_the_tokenizer_puts_first():
    native = tokenizer_for("[MASK]<sop>")
    native.chat_template = None
    first = [(token, native.convert_tokens_to_ids(token)) for token in ("[MASK]", "<sop>")]
    native.backend_tokenizer.post_processor = processors.TemplateProcessing("[MASK] <sop> $A", special_tokens=first)
    assert ChatTokenizer(native).prompt_tokens(Request("Once").messages) == native.encode("Once")


@pytest.mark.parametrize("name", ["smollm2", "gemma"])
def test_tools_go_before_the_first_text_where_a_template_has_no_place_for_them(name):
    prompt = rendered(name, Request(QUESTION, tools=TOOLS, tool_choice="required"))
    assert f"Tools:\n{json.dumps(TOOLS[0])}\n\nIs it warm in Lima?" in prompt


def test_results_follow_their_calls_where_a_template_shows_no_ids():
    prompt = rendered("qwen2_5", Request(RESULTS_REVERSED, tools=TOOLS))
    assert prompt.index("24 degrees") < prompt.index("3 degrees")


@pytest.mark.parametrize(
    ("name", "messages", "settings", "cause"),
    [
        ("gptoss", RESULTS_REVERSED, {"tools": TOOLS}, "drop tool call 2 of message 2"),
        ("qwen2_5", WITH_A_NAME, {}, "drop the name in message 1"),
        ("gptoss", "Once", {"reasoning_effort": "high", "endpoint": "completions"}, "to take reasoning_effort"),
        ("qwen2_5", QUESTION, {"reasoning_effort": "high"}, "no place for reasoning_effort"),
        ("qwen2_5", QUESTION, {"chat_template_kwargs": {"documents": [{"text": "Warm."}]}}, "no place for documents"),
    ],
)
def test_a_part_that_a_template_would_lose_is_named(name, messages, settings, cause):
    with pytest.raises(RequestError, match=cause):
        rendered(name, Request(messages, **settings))


@pytest.mark.parametrize("name", ["qwen3", "gptoss", "gemma4"])
def test_reasoning_is_given_under_the_name_that_a_template_reads(name):
    question, answer, result = AFTER_A_CALL
    request = Request([question, answer | {"reasoning_content": "Ask first."}, result], tools=TOOLS)
    assert "Ask first." in rendered(name, request)


def test_each_field_is_applied_or_named_in_its_own_row(tiny, tmp_path):
    reasoned = [*QUESTION, {"role": "assistant", "content": "Yes.", "reasoning_content": "It is."}, *QUESTION]
    custom = [{"type": "custom", "custom": {"name": "shell"}}]
    model = load(f"hf:{tiny()}")
    first_byte, *_ = model.tokenizer.encode("語")
    requests = {
        "greedy": Request("Hi", max_tokens=4),
        "top_p": Request("Hi", max_tokens=4, temperature=2, top_p=0),
        "host": Request("Ho", max_tokens=4, host_fields={"user": "ada"}),
        "reasoned": Request(reasoned, max_tokens=4),
        "bytes": Request("Hi", max_tokens=1, top_logprobs=0, logit_bias={str(first_byte): 100}),
        "verbosity": Request("Hi", verbosity="low"),
        "shell": Request("Hi", tools=custom),
        "name": Request(WITH_A_NAME),
    }
    table = run_prompts(model, list(requests.values()), out=tmp_path, progress=False)
    rows = dict(zip(requests, table.to_pylist(), strict=True))
    assert rows["top_p"]["text"] == rows["greedy"]["text"]
    assert (rows["host"]["status"], rows["host"]["dropped_settings"]) == ("ok", "user")
    assert (rows["reasoned"]["status"], rows["reasoned"]["dropped_settings"]) == ("ok", "reasoning_content")
    assert json.loads(rows["bytes"]["token_logprobs"])[0]["bytes"] == [0xE8]
    for name in ("verbosity", "shell", "name"):
        assert rows[name]["status"] == "error"
        assert name in rows[name]["error"]


@pytest.mark.parametrize("family", ["qwen3", "qwen3_5_think"])
def test_a_row_s_template_variables_take_effect_or_are_named(tiny, tmp_path, family):
    model = load(f"hf:{with_template(tiny(), tmp_path / 'model', family)}")
    requests = [
        Request("Hi", json_schema={"const": 1}, chat_template_kwargs={"enable_thinking": True}),
        Request("Hi", json_schema={"const": 1}, chat_template_kwargs={"enable_thinking": False, "persona": "Ada"}),
    ]
    thinking, plain = run_prompts(model, requests, out=tmp_path / "run", progress=False).to_pylist()
    assert thinking["status"] == "error"
    assert "before any reasoning" in thinking["error"]
    assert (plain["status"], plain["text"], plain["dropped_settings"]) == ("ok", "1", "chat_template_kwargs.persona")
