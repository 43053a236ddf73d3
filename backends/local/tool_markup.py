"""Reading the tool calls that a model writes in the markup of its own family.

`_FORMS` pairs the mark that opens a call with the function that reads what follows it. Whether a call fits its
request is judged by the engine, for every backend alike.

The patterns take white space with `\\s*+`, which never backtracks, since a model may write it until its tokens run out.
"""

import ast
import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .argument_types import python_value, typed_argument


class ToolCall(NamedTuple):
    name: str
    arguments: dict[str, Any]


class UnreadableCallError(ValueError):
    """A reply opens a tool call that cannot be read. The message says why."""


_NAME = r"([\w.-]+)"
_JSON = json.JSONDecoder(strict=False)  # Models write line breaks inside strings.
BARE_CALL = re.compile(
    r'\s*+\[?\s*+\{\s*+(?:"type":\s*+"function",\s*+)?"name":\s*+"([\w.-]+)",\s*+"(?:parameters|arguments)"\s*+:'
)
ADDRESSED_CALL = re.compile(
    r"(?:<\|channel\|>\w+ )?\bto=(?!user\b|self\b)(?:functions\.)?([\w.-]+)[^\n]{0,60}?<\|message\|>"
    r"|<\|content_invoke_tool_json\|>"
)
"""Where a reply is a series of messages, as gpt-oss writes it, a call is a message that is addressed to the tool."""
_CLOSING = re.compile(
    r"</tool_calls?>|<tool_call\|>|<\|/tool_call\|>|<\|tool_call_end\|>|</[^<>\n]{0,20}(?:calls|:tool_call)>"
)
_GEMMA_STRING_OR_KEY = re.compile(r'<\|"\|>(.*?)<\|"\|>|(?<=[{,])\s*+([^\s{}\[\],:<"][^{}\[\],:<"]*):', re.DOTALL)


class _Reader:
    """A position in a reply, which moves on as calls are read."""

    def __init__(self, text: str, parameters: Mapping[str, Any]) -> None:
        self.text = text
        self.position = 0
        self._parameters = parameters

    def take(self, pattern: str) -> re.Match[str] | None:
        """Move past the pattern if it comes next, after any white space."""
        match = re.compile(rf"\s*+(?:{pattern})", re.DOTALL).match(self.text, self.position)
        if match:
            self.position = match.end()
        return match

    def expect(self, pattern: str, what: str) -> re.Match[str]:
        match = self.take(pattern)
        if match is None:
            raise ValueError(f"it lacks {what}")
        return match

    def is_at(self, pattern: str) -> bool:
        return bool(self.take(f"(?={pattern})"))

    def json_value(self) -> Any:
        self.take("")
        value, self.position = _JSON.raw_decode(self.text, self.position)
        return value

    def typed(self, function: str, name: str, text: str) -> Any:
        return typed_argument(name, text, self._parameters.get(function, {}))


def read_calls(text: str, parameters: Mapping[str, Any]) -> tuple[str, list[ToolCall]]:
    """The text around the calls, and the calls. `parameters` has each offered function's schema, by its name."""
    reader = _Reader(text, parameters)
    calls: list[ToolCall] = []
    pieces = []
    try:
        if BARE_CALL.match(text):  # Llama 3 writes no mark before a call.
            calls += _json_calls(reader)
        while opening := _OPENING.search(text, reader.position):
            pieces.append(text[reader.position : opening.start()])
            reader.position = opening.end()
            calls += _calls_after(opening[0], reader)
        json.dumps(calls, allow_nan=False, ensure_ascii=False).encode()  # It raises for what JSON cannot hold.
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise UnreadableCallError(str(error)) from None
    if not pieces and not calls:
        return text, []
    if not calls:
        raise UnreadableCallError("it names no function")
    pieces.append(text[reader.position :])
    return "".join(_text_pieces(pieces)), calls


def _calls_after(opening: str, reader: _Reader) -> list[ToolCall]:
    """Read them with the function for this opening mark, which also gets the name that the mark holds."""
    for pattern, read in _FORMS:
        match = re.fullmatch(pattern, opening)
        if match:
            return read(reader, *match.groups(default=""))
    raise ValueError("its markup is unknown")


def _text_pieces(pieces: list[str]) -> list[str]:
    """Those that hold more than closing marks and white space."""
    bare = [_CLOSING.sub("", piece) for piece in pieces]
    return [piece for piece in bare if piece.strip()]


def _call(name: Any, arguments: Any) -> ToolCall:
    """The arguments may be JSON inside a string, as in OpenAI's own form."""
    if isinstance(arguments, str):
        arguments = _JSON.decode(arguments.strip() or "{}")
    if arguments is None:
        arguments = {}
    if not isinstance(name, str):
        raise ValueError("it names no function")
    if not isinstance(arguments, dict):
        raise ValueError("its arguments are not an object")
    return ToolCall(name, arguments)


def _json_calls(reader: _Reader) -> list[ToolCall]:
    """Hermes, Qwen, Llama 3, Granite and older Mistral: objects like `{"name": "f", "arguments": {}}`, or a list."""
    entries: list[Any] = []
    while not entries or reader.take(r"[;,]?\s*+(?=\{\s*+\")"):
        value = reader.json_value()
        if isinstance(value, list) and value:
            entries += value
        else:
            entries.append(value)
    return [_json_call(entry) for entry in entries]


def _json_call(entry: Any) -> ToolCall:
    if not isinstance(entry, dict):
        raise ValueError("it is not an object")
    if isinstance(entry.get("function"), dict):
        entry = entry["function"]
    for key in ("arguments", "parameters", "args"):
        if key in entry:
            return _call(entry.get("name"), entry[key])
    if entry.keys() - {"name", "id", "type"}:
        raise ValueError("it has no field for its arguments")
    return _call(entry.get("name"), {})


def _wrapped_calls(reader: _Reader) -> list[ToolCall]:
    """What follows a mark that several families share."""
    if reader.is_at("<"):  # The call has a mark of its own.
        if not _OPENING.match(reader.text, reader.position):
            raise ValueError("its markup is unknown")
        return []
    if reader.take("```(?:json)?"):
        calls = _json_calls(reader)
        reader.take("```")
        return calls
    if reader.is_at(r"\[?\s*+\{"):
        return _json_calls(reader)
    if reader.is_at(rf"\[?\s*+{_NAME}\("):
        return _python_calls(reader)
    name = reader.expect(_NAME, "a function's name")[1]
    if reader.take(r"(?:\[CALL_ID\]\w+)?\[ARGS\]") or reader.is_at(r"\{"):  # Mistral
        return [_call(name, reader.json_value())]
    return _key_value_call(reader, name)


def _key_value_call(reader: _Reader, function: str) -> list[ToolCall]:
    """GLM: `f<arg_key>port</arg_key><arg_value>Oban</arg_value></tool_call>`."""
    arguments = {}
    while pair := reader.take(r"<arg_key>([^<]*)</arg_key>\s*+<arg_value>(.*?)</arg_value>"):
        name = pair[1].strip()
        arguments[name] = reader.typed(function, name, pair[2])
    reader.expect("</tool_call>", "its closing tag")
    return [ToolCall(function, arguments)]


def _function_call(reader: _Reader, function: str) -> list[ToolCall]:
    """Qwen3-Coder and Nemotron: `<function=f><parameter=port>Oban</parameter></function>`. Llama has JSON inside."""
    arguments = {}
    if reader.is_at(r"\{"):
        arguments = reader.json_value()
    # Models often leave a parameter's closing tag out.
    ending = r"\n?</parameter>|\n(?=<parameter=|</function>)"
    while parameter := reader.take(rf"<parameter=([^>\n]+)>\n?(.*?)(?:{ending})"):
        name = parameter[1].strip()
        arguments[name] = reader.typed(function, name, parameter[2])
    reader.expect("</function>", "its closing tag")
    return [_call(function, arguments)]


def _invoked_call(reader: _Reader, function: str) -> list[ToolCall]:
    """DeepSeek and MiniMax: `<invoke name="f"><parameter name="port">Oban</parameter></invoke>`, with a prefix."""
    arguments = {}
    while parameter := reader.take(r'<([^<>\n]{0,20}parameter) name="([^"]+)"([^<>]*)>(.*?)</\1>'):
        _, name, attributes, text = parameter.groups()
        if 'string="true"' in attributes:
            arguments[name] = text
        else:
            arguments[name] = reader.typed(function, name, text)
    reader.expect(r"</[^<>\n]{0,20}invoke>", "its closing tag")
    return [ToolCall(function, arguments)]


def _python_calls(reader: _Reader) -> list[ToolCall]:
    """LFM2 and OLMo 3: `f(port="Oban")`, in a list or on separate lines. The text is parsed, and never run."""
    source = reader.expect(rf"(.*?)(?:{_CLOSING.pattern}|<\|eo[mt]_id\|>|\Z)", "a call")[1]
    nodes = []
    for statement in ast.parse(source.strip()).body:
        match statement:
            case ast.Expr(value=ast.List(elts=listed) | ast.Tuple(elts=listed)):
                nodes += listed
            case ast.Expr(value=node):
                nodes.append(node)
            case _:
                raise ValueError("it is not a call")
    return [_python_call(node) for node in nodes]


def _python_call(node: ast.expr) -> ToolCall:
    prefix = ""
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub):  # Python reads `look-up()` as a subtraction.
        prefix = ast.unparse(node.left).replace(" ", "") + "-"
        node = node.right
    if not isinstance(node, ast.Call) or node.args or not all(keyword.arg for keyword in node.keywords):
        raise ValueError("it is not a call with named arguments")
    arguments = {str(keyword.arg): python_value(keyword.value) for keyword in node.keywords}
    return ToolCall(prefix + ast.unparse(node.func), arguments)


def _gemma_call(reader: _Reader) -> list[ToolCall]:
    """Gemma 4: `call:f{port:<|"|>Oban<|"|>}`, whose keys are bare and whose strings have a token for a quote."""

    def quoted(match: re.Match[str]) -> str:
        text, key = match.groups()
        if key is None:
            return repr(text)
        return f"{key!r}:"

    call = reader.expect(rf"call:{_NAME}(\{{.*?\}})\s*+<tool_call\|>", "a function's name, arguments or closing tag")
    source = _GEMMA_STRING_OR_KEY.sub(quoted, call[2])
    return [_call(call[1], python_value(ast.parse(source, mode="eval").body))]


def _addressed_call(reader: _Reader, function: str) -> list[ToolCall]:
    if not function or reader.is_at("<"):
        return _wrapped_calls(reader)
    return [_call(function, reader.json_value())]


_FORMS: list[tuple[str, Callable[..., list[ToolCall]]]] = [
    (r"<tool_calls?>|\[TOOL_CALLS\]|<\|(?:python_tag|tool_call|tool_call_start)\|>", _wrapped_calls),
    (r"<[^<>/\n]{0,20}(?:function_calls|\uff5c ?calls|:tool_call)>", _wrapped_calls),
    (r"<function=([^>\n]+)>", _function_call),
    (r'<[^<>/\n]{0,20}invoke name="([^"\n]+)">', _invoked_call),
    (r"<\|tool_call>", _gemma_call),
    (ADDRESSED_CALL.pattern, _addressed_call),
]
_ANY_MARK = "|".join(pattern for pattern, _ in _FORMS)
_OPENING = re.compile(f"(?<![`\"'])(?:{_ANY_MARK})")
"""A mark in quotes is only being talked about."""
