"""Finding an order of a prompt's parts under which the prompts would share longer prefixes.

The result is only advice for the plan: no prompt is changed. Of each cell, only a checksum and a length are held.
"""

import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile, islice, takewhile

import numpy as np

from ...items.prefixes import MIN_PREFIX_CHARS, common_length
from ...items.sample import Level, Numbers, Reordering, Subset, sample_subsets, split_groups, unshared_chars
from ...items.table import ItemTable
from ...message import Message
from ...request import Request
from ...tables.cells import text_of
from ...tables.template import Template
from .table import PromptTable

_LONG_CHARS = 80
"""A part that would save less in each prompt stays where it is."""
_PROMISING_SHARE = 0.9
"""An order that leaves more of the unshared text than this is not planned."""
_PROBED_ITEMS = 64
_QUOTED_CHARS = 40

# For prompts with no template, these stand in for columns: the earlier messages, the start of the last message that is
# marked as shared, and the rest of the last message before its ending.
_EARLIER = "earlier"
_START = "start"
_OWN = "own"


def better_template(table: PromptTable, template: Template) -> Reordering | None:
    """Return a better order for a template's parts, or None if none promises to save much.

    Constant text goes first, then the columns whose cells repeat, and then the rest as it stood.
    """
    parts = template.parts()
    after_opening = dropwhile(lambda part: not part.names, parts)
    if len(template.names) == 1 and not any(map(_is_long_text, after_opening)):
        return None

    samples = table.settings.get("samples", 1)
    keys = list(dict.fromkeys(template.keys))
    cells = _CellDigests(keys, _cell_texts(table, keys), items_per_row=samples)
    order = cells.best_order(parts)
    levels_before = cells.levels(parts)
    levels_after = cells.levels([parts[number] for number in order])
    if not _is_promising(levels_before, levels_after):
        return None

    reordered = Template.joined(parts, order)
    subsets = sample_subsets(levels_after)
    messages = _messages_from_template(table, reordered, _positions(subsets), samples)
    return Reordering(_describe_move(parts, order), reordered.source, sample_subsets(levels_before), subsets, messages)


def better_ending(items: ItemTable) -> Reordering | None:
    """Return the advice to move a long ending that the prompts' last messages share to the start of those messages.

    The result is None if there is no such ending, or if moving it promises to save little.
    """
    probed = items.read(range(0, len(items), len(items) // _PROBED_ITEMS + 1))
    ending = _common_ending(item.request.messages[-1] for item in probed)
    own, *ending_parts = Template(["", ending], [_OWN]).parts()
    if len(ending) < MIN_PREFIX_CHARS or not ending_parts or not _is_long_text(ending_parts[0]):
        return None
    moved, *cue = ending_parts  # A cue such as "Answer:" stays at the end.

    rows = (_pieces_before_ending(item.request, ending) for item in items.read(range(len(items))))
    cells = _CellDigests([_EARLIER, _START, _OWN], rows)
    earlier = Template.of_column(_EARLIER)
    start = Template.of_column(_START)
    levels_before = cells.levels([earlier, start, own, moved, *cue])
    levels_after = cells.levels([earlier, moved, start, own, *cue])
    if not _is_promising(levels_before, levels_after):
        return None

    parts = [own, moved, *cue]
    reordered = Template.joined(parts, [1, 0, *range(2, len(parts))])
    subsets = sample_subsets(levels_after)
    positions = _positions(subsets)
    messages = {}
    for position, item in zip(positions, items.read(positions), strict=True):
        messages[position] = _with_ending_moved(item.request, ending, reordered)

    move = f"move the text that ends the prompts, {_quoted(moved.fill({}))}, to the start of its message"
    return Reordering(move, None, sample_subsets(levels_before), subsets, messages)


class _CellDigests:
    """The checksum and the length of each cell, which show how much the rows would share in any order of the parts."""

    def __init__(self, keys: Sequence[str], rows: Iterable[Sequence[str]], items_per_row: int = 1) -> None:
        """Read the rows, each of which has one text for each of the columns that `keys` names."""
        digests = array("I")
        for row in rows:
            for text in row:
                digests.extend((zlib.crc32(text.encode()), len(text)))
        by_cell = np.asarray(digests).reshape(-1, len(keys), 2)  # (rows, columns, checksum and length)

        self._checksums = {key: by_cell[:, column, 0] for column, key in enumerate(keys)}
        self._lengths = {key: by_cell[:, column, 1] for column, key in enumerate(keys)}
        self._zeros = np.zeros(len(by_cell), np.int64)
        self._items_per_row = items_per_row

    def best_order(self, parts: Sequence[Template]) -> list[int]:
        """Return the parts' numbers in the order that promises to share the most.

        Constant parts that open the template stay there, and the long constant ones join them. The long parts that
        repeat come next, led by the one that would cost most if it came after all the others. The rest stay in order.
        """
        distinct_counts = []
        mean_chars_of_repeating = {}
        joint_groups = self._zeros
        for number, part in enumerate(parts):
            chars = self._chars(part)
            _, first_rows = np.unique(self._split(self._zeros, part), return_index=True)
            distinct_counts.append(len(first_rows))

            repeated_chars = chars.sum() - chars[first_rows].sum()
            if repeated_chars >= _LONG_CHARS * len(chars):
                mean_chars_of_repeating[number] = float(chars.mean())
                joint_groups = self._split(joint_groups, part)
        joint_count = int(joint_groups.max()) + 1

        def chars_saved_by_leading(number: int) -> float:
            return mean_chars_of_repeating[number] * (joint_count - distinct_counts[number])

        numbers = range(len(parts))
        opening = takewhile(lambda number: distinct_counts[number] == 1, numbers)
        constant = [number for number in mean_chars_of_repeating if distinct_counts[number] == 1]
        repeating = sorted(mean_chars_of_repeating, key=chars_saved_by_leading, reverse=True)
        return list(dict.fromkeys([*opening, *constant, *repeating, *numbers]))

    def levels(self, parts: Sequence[Template]) -> list[Level]:
        """Divide the prompts, with their parts in this order, into the stretches that groups of items share.

        The first level is what all prompts begin with. Each other one ends with a long part, or with the last part.
        """
        levels = [Level(self._zeros, self._zeros)]
        groups = self._zeros
        pending_chars = self._zeros
        for number, part in enumerate(parts, start=1):
            groups = self._split(groups, part)
            pending_chars = pending_chars + self._chars(part)
            splits_no_group = groups.max() == levels[-1].groups.max()
            if splits_no_group:
                levels[-1] = Level(groups, levels[-1].chars + pending_chars)
                pending_chars = self._zeros
            elif pending_chars.mean() >= _LONG_CHARS or number == len(parts):
                levels.append(Level(groups, pending_chars))
                pending_chars = self._zeros

        repeats = self._items_per_row
        return [Level(level.groups.repeat(repeats), level.chars.repeat(repeats)) for level in levels]

    def _split(self, groups: Numbers, part: Template) -> Numbers:
        """Divide each group of rows by their cells in this part's columns."""
        for key in part.keys:
            groups = split_groups(groups, self._checksums[key].astype(np.int64))
        return groups

    def _chars(self, part: Template) -> Numbers:
        """Return the length of this part in each row."""
        chars = self._zeros + part.own_chars
        for key in part.keys:
            chars += self._lengths[key]
        return chars


def _cell_texts(table: PromptTable, keys: Sequence[str]) -> Iterator[list[str]]:
    for cells in table.cells():
        yield [text_of(cells[key]) for key in keys]


def _messages_from_template(
    table: PromptTable, template: Template, positions: Sequence[int], items_per_row: int
) -> dict[int, Sequence[Message]]:
    """Return the messages that the items at these positions would have under this template."""
    wanted_rows = {position // items_per_row for position in positions}
    messages_by_row = {}
    for row, cells in enumerate(islice(table.cells(), max(wanted_rows) + 1)):
        if row not in wanted_rows:
            continue
        text = ""
        if any(text_of(cells[key]).strip() for key in template.keys):
            text = template.fill(cells)
        messages_by_row[row] = table.shared.before([Message("user", text)])
    return {position: messages_by_row[position // items_per_row] for position in positions}


def _common_ending(messages: Iterable[Message]) -> str:
    """Return the text that all the messages end with.

    It is empty if one is not the user's, since an assistant's last message is the start of the reply.
    """
    reversed_ending = None
    for message in messages:
        if message.role != "user":
            return ""
        reversed_text = message.text[::-1]
        if reversed_ending is None:
            reversed_ending = reversed_text
        reversed_ending = reversed_ending[: common_length(reversed_ending, reversed_text)]
    return (reversed_ending or "")[::-1]


def _pieces_before_ending(request: Request, ending: str) -> list[str]:
    """Return a prompt's texts for the columns `_EARLIER`, `_START` and `_OWN`."""
    *earlier_messages, last = request.messages
    earlier = "".join(message.text for message in earlier_messages)
    start = "".join(last.parts[:-1])
    own = last.text.removesuffix(ending)[len(start) :]
    return [earlier, start, own]


def _with_ending_moved(request: Request, ending: str, reordered: Template) -> Sequence[Message]:
    """Return the request's messages with the last one reordered, if it has the ending and some text before that."""
    *earlier_messages, last = request.messages
    own = last.text.removesuffix(ending)
    if own == last.text or not own.strip():
        return request.messages
    return [*earlier_messages, replace(last, content=reordered.fill({_OWN: own}))]


def _is_long_text(part: Template) -> bool:
    return not part.names and part.own_chars >= _LONG_CHARS


def _is_promising(before: Sequence[Level], after: Sequence[Level]) -> bool:
    return bool(unshared_chars(after).sum() <= _PROMISING_SHARE * unshared_chars(before).sum())


def _positions(subsets: Sequence[Subset]) -> list[int]:
    """Return the positions of the items that are in any of the subsets, in order."""
    positions: set[int] = set()
    for subset in subsets:
        positions.update(subset.positions)
    return sorted(positions)


def _describe_move(parts: Sequence[Template], order: Sequence[int]) -> str:
    """Say in words which parts go before which. The new order must differ from the old."""
    start = 0
    while order[start] == start:
        start += 1
    end = start
    while list(order[end:]) != sorted(order[end:]):
        end += 1

    moved = [_quoted(parts[number].source) for number in order[start:end]]
    overtaken = _quoted(parts[order[end]].source)
    return f"move {' and then '.join(moved)} before {overtaken}"


def _quoted(text: str) -> str:
    """Return the text in quotes, on one line, and without its middle if it is long."""
    text = " ".join(text.split())
    if len(text) <= 2 * _QUOTED_CHARS:
        return f'"{text}"'

    start = text[:_QUOTED_CHARS]
    end = text[-_QUOTED_CHARS // 2 :]
    whole_words_of_start = start.rpartition(" ")[0] or start
    whole_words_of_end = end.partition(" ")[2] or end
    return f'"{whole_words_of_start} ... {whole_words_of_end}"'
