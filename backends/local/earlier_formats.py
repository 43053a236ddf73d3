"""What local models did differently in run folders of formats 1 and 2."""

from collections.abc import Sequence

from ...engine import Message, Reply, Request, RequestError
from ...engine.parsing.reasoning import TAGS
from ...engine.parsing.tool_calls import UnusableReplyError, check_tool_calls
from ...engine.request import EMBEDDINGS
from .chat_template import ChatTemplate
from .grammar import begun_json
from .sentence_folder import SentenceFolder
from .sentence_tokenizer import SentenceTokenizer
from .tokenizer import ChatTokenizer, template_variables
from .tool_markup import UnreadableCallError, read_calls
from .tools import tool_choice

_REASONING_END_TOKENS = (*TAGS.values(), "<|message|>", "<|content_text|>")


def local_reply_is_wrong_in_format_1(tokenizer: ChatTokenizer, request: Request) -> bool:
    """Return whether format 1 tokenized the request differently, or lost special tokens that end or split its reply."""
    special_tokens = tokenizer.special.values()
    if tokenizer.reasons and any(token in special_tokens for token in _REASONING_END_TOKENS):
        return True  # The reasoning and the answer were run together.
    for stop in request.stop or ():
        if any(token in stop for token in special_tokens):
            return True

    unescaped_texts = list(request.choices or ())
    if tokenizer.template is None:
        unescaped_texts += [message.text for message in request.messages]
    if any(tokenizer.control.is_in(text) for text in unescaped_texts):
        return True
    return tokenizer.template is not None and _is_rewritten_today(tokenizer.template, request.messages)


def _is_rewritten_today(template: ChatTemplate, messages: Sequence[Message]) -> bool:
    """Return whether today's prompt differs from what the template makes of these messages just as they are."""
    try:
        layout = template.layout_for(messages)
    except RequestError:
        return True
    if messages[-1].role == "assistant":
        return True
    as_given = [{"role": message.role, "content": message.text} for message in messages]
    return layout.message_format(template.turns_of(messages)) != as_given


def prompt_was_wrong_in_format_2(tokenizer: ChatTokenizer, request: Request) -> bool:
    """Return whether format 2 lost the tokenizer's first tokens, the template for tools, or a part of a message."""
    if isinstance(tokenizer, SentenceTokenizer):
        return request.endpoint == EMBEDDINGS and vector_was_wrong_in_format_2(tokenizer.folder, request)
    if request.endpoint or tokenizer.template is None:
        return tokenizer.start_tokens not in ([], [tokenizer.native.bos_token_id])

    variables = template_variables(request)
    if not variables and not any(message.extras_json for message in request.messages):
        return False
    template = tokenizer.template_with(variables)
    return template.source != tokenizer.template.source or _was_garbled(template, request.messages)


def _was_garbled(template: ChatTemplate, messages: Sequence[Message]) -> bool:
    """Return whether the template, given these messages just as they are, loses a part or mixes up tools' results."""
    try:
        template.layout_for(messages)
    except RequestError:
        return True
    return template.turns_of(messages) != [template.turn_of(message) for message in messages]


def vector_was_wrong_in_format_2(folder: SentenceFolder, request: Request) -> bool:
    """Return whether the model changes this text on its way in, or its vector on the way out. Format 2 did neither."""
    text = request.messages[0].text
    is_lowered = folder.lower_case and text != text.lower()
    return bool(folder.prompt or folder.message_format or is_lowered or folder.max_dimensions)


def output_was_wrong_in_format_2(stop_strings: Sequence[str], request: Request, reply: Reply) -> bool:
    """Return whether format 2 ignored the JSON that the request began or the model's stop strings, or misread calls."""
    if not reply.text.startswith(begun_json(request)):
        return True
    if not request.choices and any(stop in reply.text for stop in stop_strings):
        return True
    return _has_wrong_calls(request, reply)


def _has_wrong_calls(request: Request, reply: Reply) -> bool:
    """Return whether a tool call was forced or read wrongly.

    The earlier formats mixed up two tools' definitions, mistyped bare arguments, and left some markup as text. They
    also held a reply to its JSON Schema from the first token, which left the model no way to choose a call.
    """
    choice = tool_choice(request)
    if not reply.tool_calls:
        return choice == "auto" and (bool(request.json_schema) or _has_call_markup(reply.text))
    had_references = choice == "required" and '"$ref"' in (request.tools or "")
    return (choice == "auto" or had_references) and not _calls_fit(request, reply)


def _has_call_markup(text: str) -> bool:
    try:
        _, calls = read_calls(text, {})
    except UnreadableCallError:
        return True
    return bool(calls)


def _calls_fit(request: Request, reply: Reply) -> bool:
    try:
        check_tool_calls(reply, request, {})
    except UnusableReplyError:
        return False
    return True
