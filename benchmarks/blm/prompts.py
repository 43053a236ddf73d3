"""What a model is told: the task, a puzzle, how to answer, and the dialogue's hints."""

from collections.abc import Sequence

from .patterns import pattern_of
from .puzzle import Puzzle

REASONING, LETTER, PROBABILITY = "reasoning", "letter", "probability"
_LETTER_ONLY = "Reply with the letter of your choice and nothing else."
INSTRUCTIONS = {
    REASONING: "Work it out step by step, and say which hypotheses you try on the way. End with a line that has "
    '"Answer:" and the letter of your choice.',
    LETTER: _LETTER_ONLY,
    PROBABILITY: _LETTER_ONLY,
}
HINTS = {
    "grammar": " The rules are about grammar, so look at the form of the sentences and not for a story in them.",
    "none": "",
}
MOST_HINTS = 3
"""In a dialogue. With a fourth, trying each of five letters in turn could not fail."""
_TASK = (
    "This is a language puzzle. Seven numbered sentences form a sequence that was built by hidden rules. Exactly one "
    "of the lettered candidates can be its eighth sentence, and you are to find it."
)


def preamble(hint: str, examples: Sequence[Puzzle]) -> str:
    """What every puzzle of a kind shares."""
    solved = "".join(f"Solved example\n{layout(e, e.context)}\nAnswer: {e.gold}\n\n" for e in examples)
    return f"{_TASK}{HINTS[hint]}\n\n{solved}" + ("Your puzzle\n" if examples else "")


def layout(puzzle: Puzzle, context: Sequence[str]) -> str:
    rows = [f"{number}. {sentence}" for number, sentence in enumerate(context, start=1)]
    options = [f"{letter}. {option.text}" for letter, option in zip(puzzle.letters, puzzle.options, strict=True)]
    withheld = "(Not shown. Make your best guess from the candidates alone.)"
    return "\n".join(["Sequence:", *(rows or [withheld]), "", "Candidates:", *options, ""])


def dialogue_hints(puzzle: Puzzle) -> list[str]:
    """Each is stronger than the last, and none names a letter or quotes a candidate."""
    first = "There is a grammatical pattern inside each sentence, and another that runs across all seven. Keep both."
    if pattern := pattern_of(puzzle):
        return [first, f"Look at {pattern.topic}.", f"These are the rules. {pattern.rules}"]
    return [
        first,
        "Set the meaning aside. Write down each sentence's phrases in order, with their number and their role.",
        "Each property of those phrases stays the same, alternates or grows from row to row. Find how for each one, "
        "describe the eighth row, and only then look at the candidates.",
    ]


def follow_up(hint: str, prompt: str, *, was_readable: bool) -> str:
    verdict = "That is not the one." if was_readable else "I cannot tell which one candidate you chose."
    return f"{verdict} {hint}\n\n{INSTRUCTIONS[prompt]}"
