"""The tool calls that a local model writes by itself, in its family's markup."""

import json

import pytest
import torch
from templates import function, template, tokenizer_for, with_template

from fanshot.backends import load
from fanshot.backends.hf.sampler import Sampler
from fanshot.backends.local.output import OutputReader
from fanshot.backends.local.tokenizer import ChatTokenizer
from fanshot.engine import Request, run_prompts
from fanshot.engine.backend import Call

PARAMETERS = {
    "type": "object",
    "properties": {
        "port": {"type": "string"},
        "code": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "berth": {"$ref": "#/$defs/Berth"},
        "deck": {"enum": ["1", "2"]},
        "days": {"type": "integer"},
        "metric": {"type": "boolean"},
        "hours": {"type": "array", "items": {"type": "string"}},
        "place": {"type": "object"},
    },
    "$defs": {"Berth": {"type": "string"}},
}
TOOLS = [function("tide", PARAMETERS), function("look-up", {"type": "object", "properties": {}})]
OBAN = [("tide", {"port": "Oban"})]
CALL = '{"name": "tide", "arguments": {"port": "Oban"}}'


def tagged(text):
    return f"<tool_call>{text}</tool_call>"


def xml(**arguments):
    parameters = "".join(f"<parameter={name}>\n{text}\n</parameter>\n" for name, text in arguments.items())
    return tagged(f"\n<function=tide>\n{parameters}</function>\n")


READABLE = {
    "arguments as text": (tagged(r'{"name": "tide", "arguments": "{\"port\": \"Oban\"}"}'), "", OBAN),
    "no arguments": (tagged('{"name": "look-up"}'), "", [("look-up", {})]),
    "OpenAI's form": (tagged(f'{{"type": "function", "function": {CALL}}}'), "", OBAN),
    "a fence": (tagged(f"\n```json\n{CALL}\n```\n"), "", OBAN),
    "no closing tag": (f"<tool_call>\n{CALL}", "", OBAN),
    "text around": (f"Wait. {tagged(CALL)}Use {{braces}}.", "Wait. Use {braces}.", OBAN),
    "a mark in a value": (tagged(CALL.replace("Oban", "<function=x>")), "", [("tide", {"port": "<function=x>"})]),
    "a list": (f"[TOOL_CALLS][{CALL}, {CALL}]", "", OBAN * 2),
    "with semicolons": (f"<|python_tag|>{CALL}; {CALL}", "", OBAN * 2),
    "JSON in a function": ('<function=tide>{"port": "Oban"}</function>', "", OBAN),
    "digits as text": (xml(code="7", berth="12", deck="1"), "", [("tide", {"code": "7", "berth": "12", "deck": "1"})]),
    "Python's values": (xml(code="None", hours="['a']"), "", [("tide", {"code": None, "hours": ["a"]})]),
    "an open parameter": (xml(port="Oban").replace("</parameter>\n", ""), "", OBAN),
    "a mark in quotes": ("I write `<tool_call>` first.", "I write `<tool_call>` first.", []),
    "JSON that is no call": ('{"name": "Oban", "size": 3}', '{"name": "Oban", "size": 3}', []),
}
UNREADABLE = {
    "broken JSON": tagged('{"name": "tide", "arguments": {"port": Oban}}'),
    "a broken second call": tagged(CALL) + tagged('{"name": "tide", "argu'),
    "a list of arguments": tagged('{"name": "tide", "arguments": ["Oban"]}'),
    "arguments beside the name": tagged('{"name": "tide", "port": "Oban"}'),
    "NaN": tagged('{"name": "tide", "arguments": {"days": NaN}}'),
    "nothing inside": tagged(""),
    "an unfinished function": "<tool_call><function=tide><parameter=port>Ob",
    "a broken bare call": '{"name": "tide", "parameters": {"port": "Ob',
    "Python that is no literal": "<|tool_call_start|>[tide(port=open('x'))]<|tool_call_end|>",
    "a tool that was not offered": tagged('{"name": "wind", "arguments": {}}'),
    "a word for a number": xml(days="three"),
}


def calls_of(tool_calls):
    functions = [call["function"] for call in json.loads(tool_calls or "[]")]
    return [(each["name"], json.loads(each["arguments"])) for each in functions]


@pytest.fixture(scope="module")
def rows(tiny, tmp_path_factory):
    """The row for each reply above, from a model that is made to write it."""
    folder = tmp_path_factory.mktemp("calls")
    model = load(f"hf:{with_template(tiny(), folder / 'model', 'qwen2_5')}")
    replies = {name: case[0] for name, case in READABLE.items()} | UNREADABLE
    scripts = {name: [*model.tokenizer.encode(text), model.tokenizer.eos_id] for name, text in replies.items()}

    def choose(sampler, sequences, logits):
        return torch.tensor([scripts[each.call.request.messages[0].text][len(each.output)] for each in sequences])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Sampler, "choose", choose)
        table = run_prompts(model, list(replies), tools=TOOLS, max_tokens=300, out=folder / "run", progress=False)
    return dict(zip(replies, table.to_pylist(), strict=True))


@pytest.mark.parametrize("name", READABLE)
def test_a_call_is_read_with_its_declared_types(rows, name):
    _, text, calls = READABLE[name]
    row = rows[name]
    assert (row["status"], row["text"], calls_of(row["tool_calls"])) == ("ok", text, calls)


@pytest.mark.parametrize("name", UNREADABLE)
def test_markup_that_gives_no_sound_call_is_unusable(rows, name):
    assert rows[name]["status"] == "unusable"
    assert "call" in rows[name]["error"]


@pytest.mark.parametrize("runaway", [" " * 300_000, "f(a=" + "-" * 100_000 + "1)"], ids=["spaces", "signs"])
def test_a_reply_that_runs_away_inside_a_call_is_unusable(runaway):
    tokenizer = ChatTokenizer(tokenizer_for(template("qwen2_5")))
    call = Call(Request("When?", tools=TOOLS), "0" * 64, tokenizer.encode("When?"))
    output = tokenizer.encode(f"<tool_call>{runaway}")
    assert "was cut off" in OutputReader(tokenizer, frozenset()).reply(call, output, 0).error


FAMILIES = (
    "deepseekv4_1_flash gemma4 glm4moe glm5 gptoss inkling lfm2_2_5 llama3_1 mistral_large_4 muse_glimmer "
    "olmo3_instruct qwen3 qwen3_coder_v2"
)
ARGUMENTS = {
    "port": 'Oban, "west": {1}',
    "code": "7",
    "berth": "true",
    "days": 3,
    "metric": True,
    "hours": ["6", "語"],
    "place": {"north": 56.4, "name": None},
}


@pytest.mark.parametrize("family", FAMILIES.split())
def test_the_calls_that_a_real_template_writes_are_read_back(family):
    calls = [("tide", ARGUMENTS), ("look-up", {})]
    if family in ("gptoss", "llama3_1"):  # These make one call in a turn.
        calls.pop()
    native = tokenizer_for(template(family))
    question = {"role": "user", "content": "When?"}
    written = [{"id": "123456789", "type": "function", "function": {"name": n, "arguments": a}} for n, a in calls]
    answer = {"role": "assistant", "content": "", "tool_calls": written}
    options = {"tools": TOOLS, "tokenize": False, "enable_thinking": False}
    prompt = native.apply_chat_template([question], add_generation_prompt=True, **options)
    whole = native.apply_chat_template([question, answer], **options)
    assert whole.startswith(prompt)

    tokenizer = ChatTokenizer(native)
    call = Call(Request([question], tools=TOOLS), "0" * 64, tokenizer.encode(prompt))
    output = [*tokenizer.encode(whole[len(prompt) :]), native.eos_token_id]
    reply = OutputReader(tokenizer, frozenset([native.eos_token_id])).reply(call, output, 0)
    assert (calls_of(reply.tool_calls), reply.text, reply.error) == (calls, "", None)
    assert tokenizer.writes_known_calls
