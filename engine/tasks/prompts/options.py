"""The options of `fanshot run`."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypedDict

from pydantic import BeforeValidator, Field

from ...errors import UsageError
from ...options import Flag, Options
from ...request import EMBEDDINGS
from ...sampling import refuse_data_frame
from ...schemas import canonical_schema
from ...tables import Source
from ..options import Encoding, IncludeHidden, Limit, json_as_text, split_lists, takes_a_table
from .benchmark.right_options import check_form

_INLINE_REGEX_FLAGS = {"a": re.ASCII, "i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}


def _schema_as_text(value: Any) -> Any:
    """Return a pydantic model or a dict as the JSON that --json-schema takes."""
    match value:
        case type() | {"schema": type()}:
            return canonical_schema(value)
        case dict():
            return json_as_text(value)
    return value


def _pattern_as_text(value: Any) -> Any:
    """Return a compiled pattern as the text that --extract takes, with its flags written into it."""
    if not isinstance(value, re.Pattern):
        return value
    letters = "".join(letter for letter, flag in _INLINE_REGEX_FLAGS.items() if value.flags & flag)
    if letters:
        return f"(?{letters}){value.pattern}"
    return value.pattern


def _choices_as_list(value: Any) -> Any:
    if isinstance(value, Iterable) and not isinstance(value, str | Mapping):
        refuse_data_frame("choices", value)
        return list(value)
    return value


def _parse_shots(texts: list[str]) -> list[int | str]:
    """Return the numbers in the flag's texts. Any other word stays text, which the option then refuses."""
    shots: list[int | str] = []
    for word in split_lists(texts):
        if word.isdecimal():
            shots.append(int(word))
        else:
            shots.append(word)
    return shots


def _shots_as_list(value: Any) -> Any:
    if isinstance(value, int):
        return [value]
    return value


class PromptOptions(Options):
    """How the rows of a table become requests, and how the replies are scored."""

    template: Annotated[
        list[str] | None,
        Flag(
            "The prompt, with {column} for each row's cells; or a file that holds it. Repeat for a grid.",
            "TEXT",
        ),
    ] = None
    system: Annotated[
        str | None, Flag("A system message for every row, which may have a {column}; or a file that holds it.", "TEXT")
    ] = None
    prefix_file: Annotated[Path | None, Flag("A file whose text begins every prompt.", "FILE")] = None
    samples: Annotated[
        int,
        Field(ge=1, le=100_000),
        Flag("The number of replies to each row. Several are drawn at temperature 1 unless you give one.", "N"),
    ] = 1
    json_schema: Annotated[
        str | None,
        BeforeValidator(_schema_as_text),
        Flag("A JSON Schema that replies must follow: a file, or the JSON itself.", "FILE"),
    ] = None
    endpoint: Annotated[str | None, Flag("embeddings, or completions for text with no chat template.", "NAME")] = None
    encoding: Encoding = None
    include_hidden: IncludeHidden = False
    limit: Limit = None
    gold: Annotated[str | None, Flag("The column of right answers, to score the replies against.", "COLUMN")] = None
    extract: Annotated[
        str | None,
        BeforeValidator(_pattern_as_text),
        Flag("A pattern that finds the answer in a reply. If it has a group, that is the answer.", "REGEX"),
    ] = None
    choices: Annotated[
        str | list[str] | None,
        BeforeValidator(_choices_as_list),
        Flag(
            "Score these options, and write no reply: a column of lists, or texts like A,B,C,D or '{first},{second}'.",
            "COLUMN",
            must_be="a column's name or a list of texts",
        ),
    ] = None
    gold_as: Annotated[
        str | None,
        Flag("How --gold names an option: text, letter, initial, index (from 0), number (from 1) or truth.", "FORM"),
    ] = None
    score: Annotated[
        str | None, Flag("Give the log-likelihood and perplexity of this column's text after the prompt.", "COLUMN")
    ] = None
    examples: Annotated[
        Source | None, takes_a_table("examples"), Flag("A table of solved rows to put before each question.", "FILE")
    ] = None
    shots: Annotated[
        list[Annotated[int, Field(ge=0, strict=True)]] | None,
        Flag(
            "The number of examples, or several like 0,1,5,25. [default: all]",
            "N",
            parse=_parse_shots,
            repeatable=True,
            must_be="whole numbers from 0 up, like 5 or 0,1,5,25",
        ),
        BeforeValidator(_shots_as_list),
    ] = None
    group_by: Annotated[
        str | None, Flag("Give each value of this column its own examples and its own scores.", "COLUMN")
    ] = None

    @property
    def is_benchmark(self) -> bool:
        """Whether rows are asked in a way that `benchmark/` adds."""
        has_examples = self.examples is not None or self.shots
        return bool(self.choices or self.score or self.group_by or has_examples or len(self.template or ()) > 1)

    def check_combination(self) -> None:
        """Refuse options that do not go together, or that lack one which they need."""
        if self.choices is not None and not self.choices:
            raise UsageError("--choices is empty; name a column, or list the options.")
        if self.score and (self.choices or self.gold):
            raise UsageError("--score gives one text's likelihood; leave out --choices and --gold.")
        expects_writing = self.extract or self.json_schema or self.samples > 1
        if (self.choices or self.score) and (expects_writing or self.endpoint == EMBEDDINGS):
            raise UsageError(
                "With --choices or --score the model writes nothing; "
                "leave out --extract, --json-schema, --samples and --endpoint embeddings."
            )

        if self.gold_as:
            check_form(self.gold_as)
            if not (self.choices and self.gold):
                raise UsageError("--gold-as says how --gold names one of --choices; give those too.")
        if self.examples is None and any(self.shots or ()):
            raise UsageError("--shots needs --examples, the table to take them from.")
        if self.examples is not None and not (self.gold or self.score):
            raise UsageError("--examples needs --gold, the column of their answers. The input's own may be empty.")


class PromptKeywords(TypedDict, total=False):
    """`PromptOptions` as typed keywords."""

    template: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None
    system: str | os.PathLike[str] | None
    prefix_file: str | os.PathLike[str] | None
    samples: int
    json_schema: str | os.PathLike[str] | Mapping[str, Any] | type | None
    endpoint: str | None
    encoding: str | None
    include_hidden: bool
    limit: int | None
    gold: str | None
    extract: str | os.PathLike[str] | re.Pattern[str] | None
    choices: str | Iterable[str] | None
    gold_as: str | None
    score: str | None
    examples: Any
    shots: int | Iterable[int] | None
    group_by: str | None
