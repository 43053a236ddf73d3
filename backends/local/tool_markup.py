"""Read the tool calls that a model writes in the markup of its own family.

`CallMark` lists the marks that open a call, and `_READERS`, at the end of this file, has the function that reads what
follows each. Whether a call fits its request is judged by the engine, for every backend alike.

The patterns take white space with `\\s*+`, which never backtracks, since a model may write it until its tokens run out.
"""

import ast
import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ...engine.parsing.call_markup import BARE_JSON_CALL, CallMark, pattern_of
from .argument_types import PARSING_ERRORS, python_value, typed_argument

BARE_CALL = re.compile(BARE_JSON_CALL)
ADDRESSED_CALL = re.compile(CallMark.ADDRESSED.value)
_NAME = r"([\w.-]+)"
_LENIENT_JSON = json.JSONDecoder(strict=False)  # Models write line breaks inside strings.
_CLOSING_MARK = re.compile(
    r"</tool_calls?>|<tool_call\|>|<\|/tool_call\|>|<\|tool_call_end\|>|</[^<>\n]{0,20}(?:calls|:tool_call)>"
)
_GEMMA_STRING_OR_KEY = re.compile(r'<\|"\|>(.*?)<\|"\|>|(?<=[{,])\s*+([^\s{}\[\],:<"][^{}\[\],:<"]*):', re.DOTALL)


class ToolCall(NamedTuple):
    name: str
    arguments: dict[str, Any]


class UnreadableCallError(ValueError):
    """A reply opens a tool call that cannot be read. The message says why."""


class _Cursor:
    """A position in a reply, which moves on as calls are read."""

    def __init__(self, text: str, parameters: Mapping[str, Any]) -> None:
        self.text = text
        self.position = 0
        self._parameters = parameters

    def take(self, pattern: str) -> re.Match[str] | None:
        """Move past the pattern if it comes next, after any white space, and return its match."""
        match = re.compile(rf"\s*+(?:{pattern})", re.DOTALL).match(self.text, self.position)
        if match:
            self.position = match.end()
        return match

    def expect(self, pattern: str, what: str) -> re.Match[str]:
        """Move past the pattern, or raise a ValueError which says that `what` is missing."""
        match = self.take(pattern)
        if match is None:
            raise ValueError(f"it lacks {what}")
        return match

    def is_at(self, pattern: str) -> bool:
        """Return whether the pattern comes next. If so, move past the white space before it."""
        return self.take(f"(?={pattern})") is not None

    def take_json(self) -> Any:
        """Move past the JSON value that comes next, and return it."""
        self.take("")
        value, self.position = _LENIENT_JSON.raw_decode(self.text, self.position)
        return value

    def typed(self, function: str, name: str, text: str) -> Any:
        """Return the value of an argument that is written as bare text."""
        return typed_argument(name, text, self._parameters.get(function, {}))


def read_calls(text: str, parameters: Mapping[str, Any]) -> tuple[str, list[ToolCall]]:
    """Separate a reply's tool calls from its other text.

    Args:
        text: The reply, with its special tokens and without its reasoning.
        parameters: The schema of each offered function's arguments, by its name.

    Returns:
        The text around the calls, and the calls.

    Raises:
        UnreadableCallError: The reply opens a call that cannot be read.
    """
    if not BARE_CALL.match(text) and not _OPENING_MARK.search(text):
        return text, []

    try:
        texts_between, calls = _read_all(_Cursor(text, parameters))
        json.dumps(calls, allow_nan=False, ensure_ascii=False).encode()  # It raises for what JSON cannot hold.
    except PARSING_ERRORS as error:
        raise UnreadableCallError(str(error)) from None
    if not calls:
        raise UnreadableCallError("it names no function")

    without_marks = [_CLOSING_MARK.sub("", piece) for piece in texts_between]
    return "".join(piece for piece in without_marks if piece.strip()), calls


def _read_all(cursor: _Cursor) -> tuple[list[str], list[ToolCall]]:
    """Return the texts before, between and after the calls, and the calls."""
    text = cursor.text
    texts_between = []
    calls: list[ToolCall] = []
    if BARE_CALL.match(text):
        calls += _read_json_calls(cursor)

    opening = _OPENING_MARK.search(text, cursor.position)
    while opening:
        texts_between.append(text[cursor.position : opening.start()])
        cursor.position = opening.end()
        calls += _read_after_mark(opening[0], cursor)
        opening = _OPENING_MARK.search(text, cursor.position)

    texts_between.append(text[cursor.position :])
    return texts_between, calls


def _read_after_mark(opening: str, cursor: _Cursor) -> list[ToolCall]:
    """Read calls with the function for this opening mark. If the mark holds a tool's name, the function gets it."""
    for mark, read in _READERS.items():
        match = re.fullmatch(mark.value, opening)
        if match:
            return read(cursor, *match.groups(default=""))
    raise ValueError("its markup is unknown")


def _checked_call(name: Any, arguments: Any) -> ToolCall:
    """Return a call from values that the model wrote. The arguments may be JSON inside a string, as OpenAI has them."""
    if isinstance(arguments, str):
        arguments = _LENIENT_JSON.decode(arguments.strip() or "{}")
    if arguments is None:
        arguments = {}
    if not isinstance(name, str):
        raise ValueError("it names no function")
    if not isinstance(arguments, dict):
        raise ValueError("its arguments are not an object")
    return ToolCall(name, arguments)


def _read_after_shared_mark(cursor: _Cursor) -> list[ToolCall]:
    """Read what follows a mark that several families share, in whichever form it has."""
    if cursor.is_at("<"):  # The call has a mark of its own, which is read next.
        if not _OPENING_MARK.match(cursor.text, cursor.position):
            raise ValueError("its markup is unknown")
        return []
    if cursor.take("```(?:json)?"):
        calls = _read_json_calls(cursor)
        cursor.take("```")
        return calls
    if cursor.is_at(r"\[?\s*+\{"):
        return _read_json_calls(cursor)
    if cursor.is_at(rf"\[?\s*+{_NAME}\("):
        return _read_python_calls(cursor)

    name = cursor.expect(_NAME, "a function's name")[1]
    if cursor.take(r"(?:\[CALL_ID\]\w+)?\[ARGS\]") or cursor.is_at(r"\{"):  # This is Mistral's form.
        return [_checked_call(name, cursor.take_json())]
    return _read_key_value_call(cursor, name)


def _read_json_calls(cursor: _Cursor) -> list[ToolCall]:
    """Read the form of Hermes, Qwen, Llama 3, Granite and older Mistral: `{"name": "f", "arguments": {}}`.

    Several such objects may follow each other, or stand in a list.
    """
    entries: list[Any] = []
    while not entries or cursor.take(r"[;,]?\s*+(?=\{\s*+\")"):
        value = cursor.take_json()
        if isinstance(value, list) and value:
            entries += value
        else:
            entries.append(value)
    return [_call_from_json(entry) for entry in entries]


def _call_from_json(entry: Any) -> ToolCall:
    if not isinstance(entry, dict):
        raise ValueError("it is not an object")
    if isinstance(entry.get("function"), dict):
        entry = entry["function"]

    for key in ("arguments", "parameters", "args"):
        if key in entry:
            return _checked_call(entry.get("name"), entry[key])
    if entry.keys() - {"name", "id", "type"}:
        raise ValueError("it has no field for its arguments")
    return _checked_call(entry.get("name"), {})


def _read_key_value_call(cursor: _Cursor, function: str) -> list[ToolCall]:
    """Read GLM's form: `f<arg_key>port</arg_key><arg_value>Oban</arg_value></tool_call>`."""
    arguments = {}
    while pair := cursor.take(r"<arg_key>([^<]*)</arg_key>\s*+<arg_value>(.*?)</arg_value>"):
        name = pair[1].strip()
        arguments[name] = cursor.typed(function, name, pair[2])
    cursor.expect("</tool_call>", "its closing tag")
    return [ToolCall(function, arguments)]


def _read_function_call(cursor: _Cursor, function: str) -> list[ToolCall]:
    """Read the form of Qwen3-Coder and Nemotron: `<function=f><parameter=port>Oban</parameter></function>`.

    Llama has JSON between the same outer tags.
    """
    arguments = {}
    if cursor.is_at(r"\{"):
        arguments = cursor.take_json()

    ending = r"\n?</parameter>|\n(?=<parameter=|</function>)"  # Models often leave a parameter's closing tag out.
    while parameter := cursor.take(rf"<parameter=([^>\n]+)>\n?(.*?)(?:{ending})"):
        name = parameter[1].strip()
        arguments[name] = cursor.typed(function, name, parameter[2])
    cursor.expect("</function>", "its closing tag")
    return [_checked_call(function, arguments)]


def _read_invoke_call(cursor: _Cursor, function: str) -> list[ToolCall]:
    """Read the form of DeepSeek and MiniMax: `<invoke name="f"><parameter name="port">Oban</parameter></invoke>`.

    The tags' names may have a prefix.
    """
    arguments = {}
    while parameter := cursor.take(r'<([^<>\n]{0,20}parameter) name="([^"]+)"([^<>]*)>(.*?)</\1>'):
        _, name, attributes, text = parameter.groups()
        if 'string="true"' in attributes:
            arguments[name] = text
        else:
            arguments[name] = cursor.typed(function, name, text)
    cursor.expect(r"</[^<>\n]{0,20}invoke>", "its closing tag")
    return [ToolCall(function, arguments)]


def _read_python_calls(cursor: _Cursor) -> list[ToolCall]:
    """Read the form of LFM2 and OLMo 3: `f(port="Oban")`, in a list or on separate lines. The text is never run."""
    source = cursor.expect(rf"(.*?)(?:{_CLOSING_MARK.pattern}|<\|eo[mt]_id\|>|\Z)", "a call")[1]
    nodes = []
    for statement in ast.parse(source.strip()).body:
        match statement:
            case ast.Expr(value=ast.List(elts=listed) | ast.Tuple(elts=listed)):
                nodes += listed
            case ast.Expr(value=node):
                nodes.append(node)
            case _:
                raise ValueError("it is not a call")
    return [_call_from_python(node) for node in nodes]


def _call_from_python(node: ast.expr) -> ToolCall:
    name_prefix = ""
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub):  # Python reads `look-up()` as a subtraction.
        name_prefix = ast.unparse(node.left).replace(" ", "") + "-"
        node = node.right

    if not isinstance(node, ast.Call) or node.args or not all(keyword.arg for keyword in node.keywords):
        raise ValueError("it is not a call with named arguments")
    arguments = {str(keyword.arg): python_value(keyword.value) for keyword in node.keywords}
    return ToolCall(name_prefix + ast.unparse(node.func), arguments)


def _read_gemma_call(cursor: _Cursor) -> list[ToolCall]:
    """Read Gemma 4's form: `call:f{port:<|"|>Oban<|"|>}`. Its keys are bare, and its quote is a token."""
    call = cursor.expect(rf"call:{_NAME}(\{{.*?\}})\s*+<tool_call\|>", "a function's name, arguments or closing tag")
    name, written_arguments = call.groups()
    source = _GEMMA_STRING_OR_KEY.sub(_quote_for_python, written_arguments)
    arguments = python_value(ast.parse(source, mode="eval").body)
    return [_checked_call(name, arguments)]


def _quote_for_python(match: re.Match[str]) -> str:
    string, key = match.groups()
    if key is None:
        return repr(string)
    return f"{key!r}:"


def _read_addressed_call(cursor: _Cursor, function: str) -> list[ToolCall]:
    """Read a message that is addressed to a tool. It has the arguments as JSON, or else a call in another form."""
    if not function or cursor.is_at("<"):
        return _read_after_shared_mark(cursor)
    return [_checked_call(function, cursor.take_json())]


_READERS: dict[CallMark, Callable[..., list[ToolCall]]] = {
    CallMark.SHARED: _read_after_shared_mark,
    CallMark.FUNCTION: _read_function_call,
    CallMark.INVOKE: _read_invoke_call,
    CallMark.GEMMA: _read_gemma_call,
    CallMark.ADDRESSED: _read_addressed_call,
}
_OPENING_MARK = pattern_of(_READERS)
