from copy import deepcopy

import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import SMOL
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from fanshot.backends.local.prefix_encoder import PrefixEncoder
from fanshot.backends.local.tokenizer import ChatTokenizer
from fanshot.benchmarks.flare.encodings import draw_symbol_map
from fanshot.benchmarks.flare.languages import LANGUAGES
from fanshot.benchmarks.flare.prompts import TEMPLATES
from fanshot.benchmarks.flare.study import Sweep
from fanshot.engine import Message, RequestError, UsageError


@pytest.fixture(scope="module")
def smol():
    return AutoTokenizer.from_pretrained(SMOL)


def sentencepiece_like(split):
    tokenizer = Tokenizer(models.BPE(unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    tokenizer.train_from_iterator(
        [TEMPLATES.load("default").sections["header"]], trainers.BpeTrainer(special_tokens=["?"], show_progress=False)
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=split)
    return tokenizer


def own_ids(tokenizer, messages, **arguments):
    turns = [{"role": message.role, "content": message.text} for message in messages]
    return tokenizer.apply_chat_template(turns, add_generation_prompt=True, **arguments)["input_ids"]


def test_flare_prompts_get_the_templates_own_ids_from_a_fraction_of_the_text(smol, monkeypatch):
    read, method = [], PrefixEncoder._batch
    monkeypatch.setattr(PrefixEncoder, "_batch", lambda self, texts: (read.extend(texts), method(self, texts))[1])
    tokenizer, sweep = ChatTokenizer(smol), Sweep(languages=["first", "binary-addition"], tests=10)
    conversations = [item.request.messages for item in sweep.items(sweep.symbol_maps(tokenizer))]
    assert tokenizer.prompts_tokens(conversations) == [own_ids(smol, messages) for messages in conversations]
    assert sum(text.startswith("<|im_start|>") for text in read) == 12  # One whole for each set of examples.
    assert sum(map(len, read)) < sum(len(messages[0].text) for messages in conversations) / 3


pieces = st.sampled_from(
    [" ", "  ", "\n", "\n\n", "the", " line", "'s", "12", "é", "👩‍🔬", "<|im_end|>", "<|im_", "文", "."]
)
snippets = st.lists(pieces, max_size=60).map("".join)


@pytest.mark.parametrize("kind", ["byte level", "trimmed offsets", "metaspace", "one word"])
def test_reusing_a_prefix_never_changes_the_ids(smol, kind):
    tokenizer = deepcopy(smol.backend_tokenizer) if kind in ("byte level", "trimmed offsets") else None
    tokenizer = tokenizer or sentencepiece_like(split=kind == "metaspace")
    if kind == "trimmed offsets":
        tokenizer.post_processor = processors.ByteLevel(trim_offsets=True)

    @given(snippets, st.lists(snippets, min_size=2, max_size=4), st.booleans())
    def check(shared, tails, together):
        opening = TEMPLATES.load("default").sections["header"] * 3 + shared * 6  # The split falls in `shared`.
        encoder, texts = PrefixEncoder(tokenizer), [opening + tail for tail in tails]
        ids = encoder.encode(texts) if together else [encoder.encode([text])[0] for text in texts]
        assert ids == [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]

    check()


def test_a_bos_is_added_once(smol):
    tokenizer = deepcopy(smol)
    bos = [("<|im_start|>", 1)]
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing("<|im_start|> $A", special_tokens=bos)
    tokenizer.chat_template = "{{ bos_token }}{{ messages[0].content }}"
    expected = [1, *smol.encode("Hello")]
    assert ChatTokenizer(tokenizer).prompt_tokens([Message("user", "Hello")]) == expected
    tokenizer.chat_template = None
    assert ChatTokenizer(tokenizer).prompt_tokens([Message("user", "Hello")]) == expected
    with pytest.raises(RequestError, match="no chat template"):
        ChatTokenizer(tokenizer).prompt_tokens([Message("system", "a"), Message("user", "b")])


def test_truncation_in_a_tokenizer_file_trims_nothing(smol):
    tokenizer = deepcopy(smol)
    tokenizer.backend_tokenizer.enable_truncation(8)
    messages = [Message("user", TEMPLATES.load("default").sections["header"])]
    assert ChatTokenizer(tokenizer).prompt_tokens(messages) == own_ids(smol, messages)


def test_thinking_is_off_unless_asked_for(smol):
    tokenizer = deepcopy(smol)
    tokenizer.chat_template = "{{ messages[0].content }}{% if enable_thinking is false %}off{% else %}on{% endif %}"
    for options, expected in [({}, "off"), ({"thinking": True}, "on")]:
        assert smol.decode(ChatTokenizer(tokenizer, **options).prompt_tokens([Message("user", "")])) == expected


def test_sentencepiece_words_keep_their_leading_space():
    backend = sentencepiece_like(split=False)
    backend.decoder = decoders.Metaspace(prepend_scheme="first")
    tokenizer = ChatTokenizer(PreTrainedTokenizerFast(tokenizer_object=backend))
    assert " language" in tokenizer.vocabulary()
    symbols = draw_symbol_map(LANGUAGES["first"], tokenizer, (), 0)
    assert len(tokenizer.encode(symbols.encode(("0", "1", "1"), "one-many-2"))) == 6


def with_template(tokenizer, template, **options):
    tokenizer = deepcopy(tokenizer)
    tokenizer.chat_template = template
    return ChatTokenizer(tokenizer, **options)


def test_a_choice_is_tokenized_as_it_continues_the_prompt(smol):
    prompt, choices = with_template(smol, None).choice_tokens([Message("user", "The label: ")], ["yes", "0"])
    assert smol.decode(prompt) == "The label:"
    assert [smol.convert_ids_to_tokens(choice) for choice in choices] == [["Ġyes"], ["Ġ", "0"]]


@pytest.mark.parametrize("begun", [None, "The label: ", "It is un", "a" * 300])
def test_choices_are_tokenized_once_for_all_prompts_that_end_alike(smol, monkeypatch, begun):
    tokenizer, choices, texts = ChatTokenizer(smol), ["known", " two words", "\n3"], []
    batch = PrefixEncoder._batch
    monkeypatch.setattr(PrefixEncoder, "_batch", lambda self, given: texts.extend(given) or batch(self, given))
    for question in ("Which?", "And now ", "Why\n"):
        messages = [Message("user", question), *([Message("assistant", begun)] if begun else [])]
        prompt, tokens = tokenizer.choice_tokens(messages, choices)
        assert [prompt + own for own in tokens] == [tokenizer.encode(tokenizer.render(messages) + c) for c in choices]
    assert sum(text.endswith("known") for text in texts) == (3 if begun == "a" * 300 else 1)


@pytest.mark.parametrize(
    ("template", "thinking", "choices", "cause"),
    [
        ("Say:\n<think>\n", False, ["0", "1"], "begins each reply with reasoning"),
        ("Say:\n{{ enable_thinking }}\n", True, ["0", "1"], "leave --thinking out"),
    ],
)
def test_choices_whose_scores_would_mislead_are_refused(smol, template, thinking, choices, cause):
    tokenizer = with_template(smol, "{{ messages[0].content }}" + template, thinking=thinking)
    with pytest.raises(UsageError, match=cause):
        tokenizer.choice_tokens([Message("user", "Which?")], choices)
