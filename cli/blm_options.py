"""The options that say what a BLM run asks."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from .options import Encoding, ModelOptions, split_lists

if TYPE_CHECKING:
    from ..benchmarks.blm.selection import Selection


@dataclass(frozen=True)
class Solvers(ModelOptions):
    """An export needs no model."""

    model: Annotated[
        list[str],
        Option(
            default_factory=list,
            show_default=False,
            metavar="NAME",
            help="Such as hf:NAME or openai:NAME. Repeat for several.",
        ),
    ]


@dataclass(frozen=True)
class Puzzles:
    problems: Annotated[
        list[str] | None, Option(metavar="A,B", help="agreement, causative, tenses, mixed. [default: all]")
    ] = None
    languages: Annotated[
        list[str] | None, Option(metavar="A,B", help="en, it. Tenses and mixed are Italian only. [default: both]")
    ] = None
    types: Annotated[list[str] | None, Option(metavar="A,B", help="Lexical types: I, II, III. [default: I,III]")] = None
    answers: Annotated[
        list[str] | None, Option(metavar="A,B", help="Answer sets: paper, or hard to foil shortcuts. [default: paper]")
    ] = None
    items: Annotated[
        int | None, Option(min=1, metavar="N", help="Puzzles of each kind. [default: 20, or all in --data]")
    ] = None
    shots: Annotated[int, Option(min=0, metavar="N", help="Solved examples before each puzzle.")] = 0
    data: Annotated[Path | None, Option(metavar="FILE", help="A public BLM file, or one from --export.")] = None
    encoding: Encoding = None

    def selection(self) -> "Selection":
        from ..benchmarks.blm.selection import Selection

        return Selection(**_with_lists_split(self))


@dataclass(frozen=True)
class Protocol:
    prompts: Annotated[
        list[str] | None, Option(metavar="A,B", help="reasoning, letter, probability. [default: reasoning]")
    ] = None
    hints: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="grammar, to say that the rules are grammatical; none. [default: grammar]"),
    ] = None
    controls: Annotated[
        list[str] | None, Option(metavar="A,B", help="Ask each puzzle again: no-context, shuffled.")
    ] = None
    dialogue: Annotated[bool, Option("--dialogue", help="After a miss, give up to three ever stronger hints.")] = False

    def arguments(self) -> dict[str, Any]:
        return _with_lists_split(self)


def _with_lists_split(options: object) -> dict[str, Any]:
    given = vars(options).items()
    return {name: split_lists(value, at_spaces=False) if isinstance(value, list) else value for name, value in given}
