"""What a study's command asks for, with its inputs checked and no model opened yet. A sweep gathers many."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from .options import Execution, ModelOptions

if TYPE_CHECKING:
    from ..engine.backend import Backend
    from ..engine.items.table import ItemTable
    from ..engine.jobs import Job
    from ..engine.study import Study


class Judge(NamedTuple):
    """A model that goes last, with items that recall the others' replies."""

    model: str
    make_items: "Callable[[Sequence[Job], Backend], ItemTable]"


@dataclass(frozen=True)
class Proposal:
    study: "Study"
    make_items: "Callable[[Backend], tuple[ItemTable, dict[str, Any]]]"
    """A model's items, and the random draws to record with them."""
    config: Mapping[str, Any]
    out: Path
    models: ModelOptions
    how: Execution
    judge: Judge | None = None
    items_cost_money: bool = False
    labels: Mapping[str, str] | None = None
    """The models by what the results call them, where that is not their names."""


def launched(propose: Callable[..., Proposal | None]) -> Callable[..., None]:
    """The command that carries out what this one proposes."""

    @wraps(propose)
    def command(**options: Any) -> None:
        if proposal := propose(**options):
            from .casting import Cast
            from .execute import execute

            execute(Cast([proposal], {}).assignment(), proposal.how)

    return command
