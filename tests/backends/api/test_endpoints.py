"""Tools, images and further settings in each provider's form, by its own SDK; and batch files on hosted models."""

import base64
import io

import numpy as np
import pytest
from batch_files import AFTER_A_CALL, CALL, NAMED, TOOLS, WEATHER, WITH_AN_IMAGE, bodies_in, chat, write_batch
from hosted import BEDROCK, GEMINI, GROQ, HAIKU, LUNA, MINI, MISTRAL, PLAIN, PRO, TOGETHER, bodies, completion, hosted
from standin import Canned, schemas

from fanshot.engine import Request, UsageError, open_run, run_prompts
from fanshot.engine.hosted.protocol import HostedCall

EMBEDDER = "openai:text-embedding-3-small"


def anthropic_flaw(body):
    from anthropic.types.message_create_params import MessageCreateParamsNonStreaming

    sampling = ("temperature", "top_p", "top_k")
    return schemas.Schema(MessageCreateParamsNonStreaming).flaw({k: v for k, v in body.items() if k not in sampling})


def gemini_flaw(body):
    from google.genai import types

    parts = {
        "contents": types.Content,
        "tools": types.Tool,
        "toolConfig": types.ToolConfig,
        "generationConfig": types.GenerationConfig,
    }
    assert body.keys() <= parts.keys()
    values = [
        (parts[name], each) for name, value in body.items() for each in (value if isinstance(value, list) else [value])
    ]
    return schemas.walk([kind.model_validate(value) for kind, value in values])


def responses_flaw(body):
    from openai.types import responses as sdk
    from openai.types.responses.response_input_param import FunctionCallOutput

    item = sdk.EasyInputMessageParam | sdk.ResponseFunctionToolCallParam | FunctionCallOutput
    choice = sdk.ToolChoiceFunctionParam | sdk.ToolChoiceOptions
    shapes = {"input": list[item], "tools": list[sdk.FunctionToolParam], "tool_choice": choice}
    return next(filter(None, (schemas.Schema(shape).flaw(body[name]) for name, shape in shapes.items())), None)


@pytest.mark.parametrize(
    ("name", "flaw_in"),
    [
        (LUNA, lambda body: schemas.openai_chat().flaw(body)),
        (PRO, responses_flaw),
        (HAIKU, anthropic_flaw),
        (GEMINI, gemini_flaw),
        (BEDROCK, lambda body: schemas.converse().flaw(body)),
        (MISTRAL, lambda body: schemas.mistral_chat().flaw(body)),
        (GROQ, lambda body: schemas.groq_chat().flaw(body)),
        (TOGETHER, lambda body: schemas.together_chat().flaw(body)),
    ],
)
def test_tools_calls_and_images_are_sent_whole_and_in_the_sdks_form(server, name, flaw_in):
    """For a named function, Together's SDK asks for the fields of a whole call."""
    for choice in ("required", "auto", *([] if name == TOGETHER else [NAMED])):
        request = Request([*AFTER_A_CALL, *WITH_AN_IMAGE], tools=TOOLS, tool_choice=choice, max_tokens=300)
        (backend := hosted(name)).vet(request)
        body, dropped = backend.remote.body(HostedCall(request, "", []))
        assert (flaw_in(body), {"tools", "tool_choice"} & dropped) == (None, set())
        assert all(
            text in str(body) for text in (WEATHER["description"], "Oslo", "24 degrees", "iVBORw0KGgo=", "What?")
        )
        assert str(body).count("'weather'") >= 2 + (choice == NAMED)


def exported(folder, name, lines, **options):
    run_prompts(hosted(name, **options), write_batch(folder / "in.jsonl", lines), out=folder / "run", progress=False)
    open_run(folder / "run").export(output := io.BytesIO())
    return bodies_in(output.getvalue())


@pytest.mark.parametrize("route", ["live", "batch"])
def test_every_kind_of_line_comes_back_in_its_own_shape_and_a_bad_one_costs_itself(server, tmp_path, route):
    lines = {
        "chat": chat(n=2, logprobs=True, top_logprobs=2, presence_penalty=0.5, logit_bias={"7": -5}),
        "text": ("completions", {"prompt": ["One", "Two"], "n": 2, "logprobs": 1}),
        "response": (
            "responses",
            {"input": "Hello", "instructions": "Be brief.", "text": {"format": {"type": "text"}}},
        ),
        "again": chat("Hello"),
        "vector": ("embeddings", {"input": "Hello"}),
        "picture": ("images/generations", {"prompt": "A cat"}),
        "strange": chat(flavour=1),
        "stateful": ("responses", {"input": "Go on.", "previous_response_id": "resp_1"}),
    }
    found = exported(tmp_path, PLAIN, lines, route=route)
    assert [len(choice.logprobs.content[0].top_logprobs) for choice in found["chat"].choices] == [2, 2]
    assert [(choice.index, bool(choice.logprobs.tokens)) for choice in found["text"].choices] == [
        (n, True) for n in range(4)
    ]
    assert found["response"].output_text
    assert "gives no embeddings" in found["vector"]["message"]
    assert [found[name]["code"] for name in ("picture", "strange", "stateful")] == ["invalid_request"] * 3
    assert any((body.get("presence_penalty"), body.get("logit_bias")) == (0.5, {"7": -5}) for body in bodies(server))
    assert len(server.batches) == (3 if route == "batch" else 0)


@pytest.mark.parametrize("route", ["live", "batch"])
def test_embeddings_are_priced_and_may_be_base64(server, tmp_path, route):
    lines = {"two": ("embeddings", {"input": ["a", "b c d"], "dimensions": 2}), "chat": chat()}
    found = exported(tmp_path, EMBEDDER, lines, route=route)
    first, second = (entry.embedding for entry in found["two"].data)
    assert (len(first), first[0] < second[0], "only embeddings" in found["chat"]["message"]) == (2, True, True)
    assert open_run(tmp_path / "run").status()["spent_usd"] == pytest.approx(server.bill_usd)

    write_batch(
        tmp_path / "in.jsonl", {"one": ("embeddings", {"input": "a", "dimensions": 2, "encoding_format": "base64"})}
    )
    table = run_prompts(hosted(EMBEDDER, route=route), tmp_path / "in.jsonl", out=tmp_path / "run", progress=False)
    open_run(tmp_path / "run").export(output := io.BytesIO())
    assert base64.b64encode(np.array(first, "<f4").tobytes()) in output.getvalue()
    assert table["embedding"].to_pylist() == [first]


def test_a_tool_call_is_exported_in_the_shape_that_its_line_asked_for(server, tmp_path):
    server.inject("complete", completion(None, "tool_calls", tool_calls=[CALL]), times=2)
    lines = {
        "chat": chat(tools=TOOLS),
        "response": ("responses", {"input": "Lima?", "tools": [{"type": "function", **WEATHER}]}),
    }
    found = exported(tmp_path, MINI, lines, route="live")
    assert found["chat"].choices[0].message.tool_calls[0].model_dump() == CALL
    assert [(item.call_id, item.arguments) for item in found["response"].output] == [(CALL["id"], '{"city": "Lima"}')]
    assert [body["tools"] for body in bodies(server)] == [TOOLS, TOOLS]


def test_a_setting_that_the_model_lacks_costs_its_line_and_stops_a_run_in_which_all_have_it(server, tmp_path):
    file = write_batch(tmp_path / "in.jsonl", {"plain": chat(), "narrow": chat(temperature=1, min_p=0.1)})
    [plan] = run_prompts(hosted(MINI), file, out=tmp_path / "run", dry_run=True)["models"]
    assert (plan["requests"], "takes no min_p" in plan["errors"]["narrow"]) == (1, True)
    with pytest.raises(UsageError, match="takes no min_p"):
        run_prompts(hosted(MINI), ["a", "b"], out=tmp_path / "all", temperature=1, min_p=0.1, progress=False)
    assert server.calls == []


def test_a_lines_own_effort_replaces_the_default_and_its_rejection_teaches_nothing(server, tmp_path):
    rejection = {"error": {"message": "Unsupported value: 'reasoning_effort' does not support 'huge'."}}
    server.inject("complete", Canned(400, rejection))
    lines = {
        name: chat(name, temperature=1, max_tokens=300, reasoning_effort=effort)
        for name, effort in (("a", "huge"), ("b", "high"), ("c", None))
    }
    found = exported(tmp_path, LUNA, lines, route="live")
    assert "does not support" in found["a"]["message"]
    assert sorted(body["reasoning_effort"] for body in bodies(server)) == ["high", "huge", "none"]
